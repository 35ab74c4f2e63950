"""Attributes that a kernel does not read, or takes for one another."""

from collections.abc import Iterator
from itertools import combinations

from normcheck._diagnose.mistakes.scene import Scene
from normcheck._formula.evaluation import Mistake


def mistakes(scene: Scene) -> Iterator[Mistake]:
    op, attrs = scene.op, scene.case.attrs
    known = {a.name: (a, a.fault_code) for a in op.attributes if a.fault_code}
    for name, (attribute, code) in known.items():
        for other in (choice for choice in attribute.choices if choice != attrs[name]):
            compute = scene.with_attrs(**{name: other})
            yield Mistake(code, f"{name} acts as '{other}'", f"Read {name}.", compute)
        default = op.complete({**attrs, name: attribute.default}, scene.case.shape)[name]
        if default != attrs[name] and not attribute.choices:
            yield Mistake(
                code,
                f"{name} is ignored in favour of its default",
                f"Read {name}.",
                scene.with_attrs(**{name: default}),
                f"behaves as {name} = {default:g} where the case says {attrs[name]:g}",
            )
        if attribute.kind == "float" and attrs[name] % 1 and attribute.default % 1 == 0:
            cut, fix = scene.with_attrs(**{name: attrs[name] // 1}), f"Keep {name} in a float."
            yield Mistake(code, f"{name} is cut to an integer", fix, cut)
    reals = (name for name, (attribute, _) in known.items() if attribute.kind == "float")
    for first, second in combinations(reals, 2):
        if attrs[first] != attrs[second]:
            swapped = scene.with_attrs(**{first: attrs[second], second: attrs[first]})
            name = f"{first} and {second} are swapped"
            yield Mistake(known[first][1], name, "Check the order of the arguments.", swapped)
