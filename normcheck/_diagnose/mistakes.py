"""The known mistakes of a case: named wrong formulas, which need no sight of a kernel's outputs.

`known_mistakes` gathers them all. A mistake that only one primitive or one op admits is declared
with that: a norm's, such as a wrong epsilon, are in `_formula/primitives/norm_mistakes.py`. Those
in how a formula joins its steps come from `formula_mistakes`. This module has the ones outside the
formula: in reading layouts, attributes, scales and zero points.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import Estimate, Term
from normcheck._core.boxes import Shape
from normcheck._core.dtypes import Array, Quantization
from normcheck._core.findings import Code
from normcheck._core.layouts import Layout
from normcheck._diagnose.excerpt import Excerpt
from normcheck._diagnose.formula_mistakes import FormulaMistakes
from normcheck._formula.evaluation import Mistake, Outputs

_LAYOUT_FIX = "Address each tensor by its own layout, or leave this layout out of `supports`."
_READING_FIX = "Read a code as scale * (code - zero_point)."
WRITING_FIX = "Write round(value / scale) + zero_point, saturated at the ends of the type."
_USUAL_BLOCKS = (4, 8, 16)  # channels


def known_mistakes(excerpt: Excerpt) -> Iterator[Mistake]:
    """Every mistake that could be made in this case, the more specific ones first."""
    yield from _in_layouts(excerpt)
    yield from _in_attributes(excerpt)
    if not excerpt.op.exact:
        yield from _with_one_scale(excerpt)
        yield from _in_reading_codes(excerpt)
        yield from _in_writing_codes(excerpt)
    yield from excerpt.op.mistakes(excerpt.case, excerpt.tensors, excerpt.arithmetic)
    if not excerpt.op.exact:
        yield from FormulaMistakes(excerpt.op, excerpt.evaluation)


def _in_layouts(excerpt: Excerpt) -> Iterator[Mistake]:
    def mistake(name: str, read_as: Layout, written_as: Layout, misread: list[str]) -> Mistake:
        compute = partial(_with_layouts, excerpt, read_as, written_as, misread)
        return Mistake(Code.LAYOUT, name, _LAYOUT_FIX, compute)

    given, wanted = excerpt.case.layout, excerpt.case.output_layout
    like_x = [t.name for t in excerpt.op.inputs if t.over == "all" and t.name in excerpt.tensors]
    for other in _rivals(given, excerpt.case.shape):
        if given == wanted:
            yield mistake(f"{given} is read and written as {other}", other, other, like_x)
        for tensor in like_x:
            misread = like_x if tensor == like_x[0] else [tensor]  # the others are read as x is
            yield mistake(f"{tensor} is read as {other}, but it is {given}", other, wanted, misread)
    for other in _rivals(wanted, excerpt.op.output_shape(excerpt.case)):
        name = f"the output is right if read as {other}, but {wanted} is asked for"
        yield mistake(name, given, other, [])
    site = excerpt.norm_site
    if site and site.norm.measures and not given.blocks and not given.is_default:
        letters = {given.order[position] for position in site.norm.group.positions}
        misplaced = Reduction(excerpt.case, "".join(a for a in given.axes if a in letters))
        if misplaced.letters != site.norm.group.letters:
            name = f"the axes of {given} are taken to be those of {given.axes}"
            compute = site.outputs(site.with_group, misplaced)
            yield Mistake(Code.LAYOUT, name, _LAYOUT_FIX, compute, in_sums=True)


def _rivals(own: Layout, shape: Shape) -> list[Layout]:
    """The usual layouts that put this tensor's elements elsewhere than `own` does."""
    axes = own.axes
    usual = [Layout(axes, axes), Layout(axes, axes.replace("C", "") + "C")]
    if own.is_channel_blocks:
        usual += [replace(own, blocks=(("C", width),)) for width in _USUAL_BLOCKS]
        usual.append(replace(own, compact=not own.compact))
    elif own.blocks:
        return [*dict.fromkeys([replace(own, blocks=()), *usual])]
    rivals = [rival for rival in dict.fromkeys(usual) if rival != own]
    if math.prod(shape[2:]) == 1 or shape[1] == 1:
        return rivals[:1] if own.blocks else []  # all orders of such a tensor are the same
    return rivals


def _with_layouts(
    excerpt: Excerpt, read_as: Layout, written_as: Layout, misread: list[str]
) -> Outputs:
    """The outputs of a kernel that reads the `misread` inputs, and writes, in these layouts."""
    case = excerpt.case
    inputs = {name: _reread(excerpt.tensors[name], case.layout, read_as) for name in misread}
    outputs = excerpt.with_inputs(inputs) if misread else excerpt.right

    def rewritten(name: str, estimate: Estimate) -> Estimate:
        layout = excerpt.slots[name].layout
        if layout != case.output_layout or written_as == layout:
            return estimate
        error = np.where(estimate.judged, estimate.error, np.inf)
        moved = partial(_reread, written=written_as, read=layout)
        return Estimate(moved(estimate.value), (Term("moved", moved(error)),))

    return {name: rewritten(name, estimate) for name, estimate in outputs.items()}


def _reread(values: Array, written: Layout, read: Layout) -> Array:
    """What is found by reading memory as one layout after writing it as another."""
    shape = read.physical_shape(values.shape)
    memory, stored = np.zeros(math.prod(shape)), written.pack(values).ravel()
    common = min(memory.size, stored.size)
    memory[:common] = stored[:common]
    return read.unpack(memory.reshape(shape), values.shape)


def _in_attributes(excerpt: Excerpt) -> Iterator[Mistake]:
    """An attribute with a `fault_code` is not read, is cut to an integer, or is swapped."""
    op, attrs = excerpt.op, excerpt.case.attrs
    known = {a.name: (a, a.fault_code) for a in op.attributes if a.fault_code and a.name in attrs}
    for name, (attribute, code) in known.items():
        for other in (choice for choice in attribute.choices if choice != attrs[name]):
            compute = excerpt.with_attrs(**{name: other})
            yield Mistake(code, f"{name} acts as '{other}'", f"Read {name}.", compute)
        default = op.complete({**attrs, name: attribute.default}, excerpt.case.shape)[name]
        if default != attrs[name] and not attribute.choices:
            what = f"{name} is ignored in favour of its default"
            detail = f"behaves as {name} = {default:g} where the case says {attrs[name]:g}"
            yield Mistake(
                code, what, f"Read {name}.", excerpt.with_attrs(**{name: default}), detail
            )
        if attribute.kind == "float" and attrs[name] % 1 and attribute.default % 1 == 0:
            cut, fix = excerpt.with_attrs(**{name: attrs[name] // 1}), f"Keep {name} in a float."
            yield Mistake(code, f"{name} is cut to an integer", fix, cut)
    reals = (name for name, (attribute, _) in known.items() if attribute.kind == "float")
    for first, second in combinations(reals, 2):
        if attrs[first] != attrs[second]:
            swapped = excerpt.with_attrs(**{first: attrs[second], second: attrs[first]})
            name = f"{first} and {second} are swapped"
            yield Mistake(known[first][1], name, "Check the order of the arguments.", swapped)


def _with_one_scale(excerpt: Excerpt) -> Iterator[Mistake]:
    """Where a tensor's scales vary along an axis, a kernel may use only the first."""

    def compute(name: str, scaled: Quantization) -> Outputs:
        values = excerpt.tensors[name] if name in excerpt.tensors else excerpt.right[name].value
        share = scaled.scales[0] / scaled.over(excerpt.case.layout.axes, values.shape)[0]
        if name in excerpt.tensors:
            return excerpt.with_inputs({name: values * share})
        return {**excerpt.right, name: excerpt.right[name].mapped(values / share, 1 / share)}

    for name, scaled in excerpt.case.quantization.items():
        if len(set(scaled.scales)) > 1:
            what = f"one scale of {name} is used all along {scaled.axis}"
            fix = f"Take the scale of {name} at each element's own {scaled.axis}."
            yield Mistake(Code.QUANTIZATION, what, fix, partial(compute, name, scaled))


def _in_reading_codes(excerpt: Excerpt) -> Iterator[Mistake]:
    slot, site = next(iter(excerpt.op.input_slots(excerpt.case).values())), excerpt.norm_site
    if not (slot.quantization and slot.quantization.origin):
        return
    # Subtracting the mean takes a zero point away, unless the mean is an output or the points vary.
    is_centred = site and site.norm.measures and site.norm.centred
    if is_centred and not slot.quantization.axis and len(excerpt.slots.keys() - {"rstd"}) == 1:
        return
    scale, zero_point = slot.quantization.over(excerpt.case.layout.axes, excerpt.case.shape)
    for fate, times in {"ignored": 1, "added": 2}.items():
        misread = {slot.name: excerpt.tensors[slot.name] + times * scale * zero_point}
        name = f"{slot.name}'s zero point is {fate}"
        yield Mistake(Code.QUANTIZATION, name, _READING_FIX, partial(excerpt.with_inputs, misread))


def _in_writing_codes(excerpt: Excerpt) -> Iterator[Mistake]:
    slot = next(iter(excerpt.slots.values()))
    if slot.quantization is None:
        return
    y, dtype, right = slot.name, slot.dtype, excerpt.right[slot.name].value
    scale, zero_point = slot.quantization.over(excerpt.case.layout.axes, right.shape)

    def giving(value: Array) -> Outputs:
        return {**excerpt.right, y: replace(excerpt.right[y], value=value)}

    x, wrong = excerpt.op.main, {}
    codes = np.rint(right / scale) + zero_point
    if dtype.is_integer and np.any((codes < dtype.lowest) | (codes > dtype.highest)):
        wrapped = (codes - dtype.lowest) % (dtype.highest - dtype.lowest + 1) + dtype.lowest
        wrong[f"{y} wraps around where it should saturate"] = right + (wrapped - codes) * scale
    wrong[f"{y} is multiplied by its scale, not divided"] = right * scale**2
    if np.any(zero_point):
        wrong[f"{y}'s zero point is not added"] = right - scale * zero_point
        wrong[f"{y}'s zero point is subtracted"] = right - 2 * scale * zero_point
        clipped = np.clip(right, scale * dtype.lowest, scale * dtype.highest)
        wrong[f"{y} is saturated before its zero point is added"] = clipped
    given = excerpt.op.input_slots(excerpt.case)[x].quantization
    if given and not given.axis and np.any(given.zero_point != zero_point):
        wrong[f"{y} gets {x}'s zero point"] = right + scale * (given.zero_point - zero_point)
    if dtype.is_integer:
        wrong[f"{y} is rounded down"] = right - scale / 2
        wrong[f"{y} is rounded towards zero"] = right - np.sign(right) * scale / 2
    else:
        is_subnormal = np.abs(right) < scale * dtype.smallest_normal
        wrong[f"subnormal codes of {y} are flushed to zero"] = np.where(is_subnormal, 0.0, right)
    for name, value in wrong.items():
        yield Mistake(Code.QUANTIZATION, name, WRITING_FIX, partial(giving, value))
