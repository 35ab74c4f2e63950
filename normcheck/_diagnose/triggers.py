"""What a case needs for a fault to show: the conditions after "When:".

A condition is stated only if every case that failed by the fault meets it, in the run and in the
experiments, and if cases that broke it passed. So no case can contradict it. That a case
meets all the conditions does not mean that it fails, as its data may be kind.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, Literal, NamedTuple, TypeAlias

from normcheck._core.case import Case, keys_of
from normcheck._core.dtypes import FLOAT32
from normcheck._core.findings import Code
from normcheck._core.layouts import default_layout
from normcheck._judge.results import grouped
from normcheck._ops import op_for
from normcheck._ops.base.op import REQUIRED, Attribute, TensorSpec

Kind: TypeAlias = Literal["feature", "dtype", "layout", "above", "below", "remainder"]

_WIDTHS = tuple(1 << power for power in range(1, 11))  # of vectors, warps and tiles
_CHANCE = 0.02  # that a run without experiments gets a condition which its fault does not have
_TRIVIAL = 4  # smaller sizes hide most faults, so that they pass is no news
_LEAST_PASSES = 2  # for a condition on sizes: among so many candidates, one fits any single pass
_LEAST_PRODUCT = 256  # a limit on a product of sizes is that of a buffer, a grid or an index


@dataclass(frozen=True)
class Condition:
    kind: Kind
    text: str  # such as "only without gamma"; or, of a quantity, "above 8,192"
    holds: Callable[[Case], bool]
    quantity: str = ""  # the size that it speaks of, such as "N * C"
    is_of_a_sum: bool = False  # the op's sums grow with that size
    limit: int = 0  # for the kind "above", the largest size that passed
    code: Code | None = None  # for a fault that has this condition, and that nothing else explains

    @property
    def is_trivial(self) -> bool:
        """Whether it only leaves out sizes at which most faults would hide."""
        return self.kind == "above" and self.limit < _TRIVIAL


class _Quantity(NamedTuple):
    """A size of a case that a condition can speak of."""

    name: str
    of: Callable[[Case], int]
    is_of_a_sum: bool
    is_a_length: bool = True  # of a loop that a kernel is likely to have

    def condition(self, kind: Kind, text: str, test: Callable[[int], bool]) -> Condition:
        return Condition(kind, text, lambda case: test(self.of(case)), self.name, self.is_of_a_sum)


class Trait(NamedTuple):
    """Something of a case besides its sizes, which an experiment can take away."""

    kind: Kind
    text: str  # {} stands for the values that the failing cases have
    value: Callable[[Case], object]  # false for a case without the trait
    remove: Callable[[Case], Case]
    code: Code | None = None  # as in a `Condition`

    def condition(self, failed: Sequence[Case]) -> Condition | None:
        """That the trait is needed; or None if one of these cases failed without it."""
        values = dict.fromkeys(map(self.value, failed))
        if not all(values):
            return None
        text = self.text.format(" or ".join(sorted(map(str, values))))
        return Condition(self.kind, text, lambda case: self.value(case) in values, code=self.code)


def in_words(conditions: Sequence[Condition]) -> list[str]:
    """A clause for each trait, and one for all the conditions on each quantity."""
    by_quantity = grouped(conditions, lambda condition: condition.quantity)
    clauses = [condition.text for condition in by_quantity.pop("", [])]
    for quantity, own in by_quantity.items():
        clauses.append(f"only where {quantity} is {' and '.join(each.text for each in own)}")
    return clauses


def traits(case: Case) -> list[Trait]:
    """The traits that the case has."""
    op = op_for(case)
    found = [_of_attribute(each, case) for each in op.attributes if each.default is not REQUIRED]
    if "axes" in case.attrs:
        found.append(_OTHER_AXES)
    optional = (t for t in op.inputs if t.optional and (t.name in case.inputs or not t.is_variant))
    found += (_of_input(tensor, case) for tensor in optional)
    found += map(_of_key, (*keys_of("choice", "count", "switch"), "memory", "dtypes"))
    if not case.dtype.is_quantized:
        found += (_of_other_dtype(name, case) for name in ("output_dtype", "param_dtype"))
    return [trait for trait in (*found, _of_dtype(case), _of_layout(case)) if trait.value(case)]


def _of_attribute(attribute: Attribute, own: Case) -> Trait:
    """That a kernel has to read the attribute. If its value is a word, that word is named."""
    name = attribute.name
    is_word = isinstance(own.attrs.get(name), str)

    def value(case: Case) -> object:
        is_decisive = name in op_for(case).decisive_attributes(case)
        return is_decisive and (case.attrs[name] if is_word else True)

    # With a quantized output, every step decides which codes are reached, and so is no suspect.
    codes = {} if own.output_dtype.is_quantized else {c.value: c for c in op_for(own).features(own)}
    code = codes.get(name.partition("_")[0]) or codes.get(Code.CROPS)
    text = f"only with {name} {{}}" if is_word else f"only with a non-default {name}"
    return Trait("feature", text, value, partial(_reset, attribute), code)


_OTHER_AXES = Trait(
    "feature",
    "only with other axes than the last",
    lambda case: case.attrs["axes"] != case.layout.order[-1],
    lambda case: replace(case, attrs={**case.attrs, "axes": case.layout.order[-1]}),
)


def _of_input(tensor: TensorSpec, own: Case) -> Trait:
    """That an optional input is given, or that it is not."""
    op, name, is_given = op_for(own), tensor.name, tensor.name in own.inputs

    def toggled(case: Case) -> Case:
        names = {*case.inputs} ^ {name}
        return _with_fields({"inputs": tuple(t.name for t in op.inputs if t.name in names)}, case)

    is_parameter = tensor.meaning in ("gain", "shift") and not op.forward
    code = Code.AFFINE if is_parameter and not own.output_dtype.is_quantized else None
    text = f"only {'with' if is_given else 'without'} {name}"
    return Trait("feature", text, lambda case: (name in case.inputs) == is_given, toggled, code)


def _of_key(name: str) -> Trait:
    default, text = getattr(Case, name, {}), f"only in cases that set `{name}`"
    remove, code = partial(_with_fields, {name: default}), Code.LAYOUT if name == "memory" else None
    return Trait("feature", text, lambda case: getattr(case, name) != default, remove, code)


def _of_other_dtype(name: str, own: Case) -> Trait:
    """That the output or the parameters have another dtype than x."""

    def value(case: Case) -> object:
        return getattr(case, name) != case.dtype and str(getattr(case, name))

    code = Code.QUANTIZATION if getattr(own, name).is_quantized else None
    if name == "param_dtype" and not op_for(own).forward:
        code = Code.AFFINE
    remove = partial(_with_fields, {name: own.dtype})
    return Trait("dtype", f"only with {name} {{}}", value, remove, code)


def _of_dtype(own: Case) -> Trait:
    kept = ["output_dtype"] if op_for(own).outputs[0].scaled_by else []
    remove = partial(_with_fields, {name: FLOAT32 for name in keys_of("dtype") if name not in kept})
    text, code = "only in {}, not in float32", Code.QUANTIZATION if own.dtype.is_quantized else None
    return Trait(
        "dtype", text, lambda case: case.dtype != FLOAT32 and case.dtype.name, remove, code
    )


def _of_layout(own: Case) -> Trait:
    def value(case: Case) -> object:
        return next((a.name for a in (case.layout, case.output_layout) if not a.is_default), "")

    plain = default_layout(len(own.shape))
    remove = partial(_with_fields, {"layout": plain, "output_layout": plain})
    return Trait("layout", f"only in {{}}, not in {plain}", value, remove)


def _reset(attribute: Attribute, case: Case) -> Case:
    """The case with the attribute's default. Resetting activation resets activation_args too."""
    op = op_for(case)
    following = {a.name: None for a in op.attributes if a.name.startswith(f"{attribute.name}_")}
    attrs = {**case.attrs, **following, attribute.name: attribute.default}
    shape = op.nearest_shape(attrs, case.shape)
    return replace(case, attrs=op.complete(attrs, shape), shape=shape)


def _with_fields(fields: dict[str, Any], case: Case) -> Case:
    """The changed case, less the scales of the tensors that are no longer quantized."""
    case, op = replace(case, **fields), op_for(case)
    slots = {**op.input_slots(case), **op.output_slots(case)}
    coded = [name for name, slot in slots.items() if slot.quantization]
    return replace(case, quantization={n: q for n, q in case.quantization.items() if n in coded})


def conditions_in_run(failed: Sequence[Case], passed: Sequence[Case]) -> list[Condition]:
    """The conditions that the run's own cases support, for a kernel that cannot be asked.

    All failed cases meet each of them, and so many passing ones break it that this is hardly
    chance. The one that the most passes break is taken first, and each further one is weighed only
    on the passes that are left. The more candidates of its kind there are, the more it must show.
    """
    candidates = [each for trait in traits(failed[0]) if (each := trait.condition(failed))]
    candidates += (c for c in candidate_conditions(failed, passed) if c.kind == "remainder")
    found: list[Condition] = []
    while candidates:
        left = meeting(found, passed)
        best = max(candidates, key=lambda each: breaking(each, left))
        share_meeting = 1 - breaking(best, left) / (len(left) + len(failed))
        rivals = sum(each.kind == best.kind for each in candidates)
        if share_meeting ** len(failed) > _CHANCE / rivals:
            break
        found.append(best)
    return found


def size_conditions(
    failed: Sequence[Case], tested: Sequence[Case], passed: Sequence[Case]
) -> list[Condition]:
    """A few conditions on sizes that all `failed` cases meet, and that passing ones break.

    `tested` are experiments that passed on every kind of data, and each condition must account
    for some of them that no other does. The run's `passed` cases, whose data may have been kind,
    only decide between conditions that the experiments support equally.
    """
    candidates = candidate_conditions(failed, tested)
    found = [each for each in candidates if each.is_trivial]
    # Up to two lower limits are chosen, and then up to two others, each to explain the most passes.
    for kinds in (["above"], ["above"], ["below", "remainder"], ["below", "remainder"]):
        pools = (meeting(found, tested), meeting(found, passed), tested)
        merits = {
            each: tuple(breaking(each, pool) for pool in pools)
            for each in candidates
            if each.kind in kinds and breaking(each, pools[0])
        }
        found += [max(merits, key=merits.__getitem__)] if merits else []
    for condition in [each for each in found if not each.is_trivial]:
        others = [each for each in found if each is not condition]
        if breaking(condition, meeting(others, tested)) < _LEAST_PASSES:
            found = others
    return [condition for condition in found if not condition.is_trivial]


def trivial_limits(failed: Sequence[Case], tested: Sequence[Case]) -> list[Condition]:
    """The lower limits on single axes that `size_conditions` leaves out as trivial."""
    found = candidate_conditions(failed, tested)
    return [each for each in found if each.is_trivial and each.quantity in failed[0].sizes]


def meeting(conditions: Sequence[Condition], cases: Sequence[Case]) -> list[Case]:
    """The cases that meet all the conditions."""
    return [case for case in cases if all(each.holds(case) for each in conditions)]


def breaking(condition: Condition, cases: Sequence[Case]) -> int:
    """How many of the cases do not meet the condition."""
    return len(cases) - len(meeting([condition], cases))


def candidate_conditions(failed: Sequence[Case], passed: Sequence[Case]) -> list[Condition]:
    """The conditions on sizes that all failed cases meet, the simplest first.

    A limit lies at the nearest size that passed: if 64 passed and 70 failed, it is "above 64".
    """
    found = []
    for quantity in _quantities(failed[0]):
        sizes, others = set(map(quantity.of, failed)), set(map(quantity.of, passed))
        below = max((size for size in others if size < min(sizes)), default=0)
        if below >= (1 if quantity.is_a_length else _LEAST_PRODUCT):
            larger = quantity.condition("above", f"above {below:,}", partial(operator.lt, below))
            found.append(replace(larger, limit=below))
        above = min((size for size in others if size > max(sizes)), default=0)
        if above and quantity.is_a_length:
            text = f"below {above:,}" if above > 2 else "1"
            found.append(quantity.condition("below", text, partial(operator.gt, above)))
        # Unless passing sizes lie among the failing ones, a limit says the same more plainly.
        among = [size for size in others if min(sizes) < size < max(sizes)]
        for words, test in _REMAINDERS.items():
            if all(map(test, sizes)) and not all(map(test, among)):
                found.append(quantity.condition("remainder", words, test))
    return sorted(found, key=lambda condition: condition.kind == "remainder")


def _has_remainder(width: int, wanted: bool, size: int) -> bool:
    return bool(size % width) == wanted


_REMAINDERS: dict[str, Callable[[int], bool]] = {
    **{f"not a multiple of {width}": partial(_has_remainder, width, True) for width in _WIDTHS},
    **{f"a multiple of {width}": partial(_has_remainder, width, False) for width in _WIDTHS},
    "not a power of two": lambda size: size.bit_count() > 1,
}


def _quantities(case: Case) -> Iterator[_Quantity]:
    """The lengths of the axes, of a plane and of the groups; then all other products of sizes."""
    op, axes = op_for(case), case.layout.axes
    summed = {letter for reduction in op.reductions(case) for letter in reduction.letters}

    def product(letters: Sequence[str], is_a_length: bool = True) -> _Quantity:
        def of(case: Case) -> int:
            return math.prod(case.sizes.get(letter, 1) for letter in letters)

        return _Quantity(" * ".join(letters), of, not summed.isdisjoint(letters), is_a_length)

    yield from map(product, [*axes, axes[2:]] if len(axes) > 3 else axes)
    if op.data_group(case):
        yield _Quantity("the length of a group", _group_length, True)
        yield _Quantity(
            "the number of groups", lambda c: math.prod(c.shape) // _group_length(c), False
        )
    if "groups" in case.attrs:
        yield _Quantity("C / groups", op.group_width, True)
    subsets = (some for n in range(2, len(axes) + 1) for some in combinations(axes, n))
    yield from (product(some, False) for some in subsets if some != tuple(axes[2:]))


def _group_length(case: Case) -> int:
    group = op_for(case).data_group(case)
    return group.count if group else 1
