"""Change one thing at a time in a failing case: keep what still fails, and note what passes."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from normcheck._core.case import Case, keys_of
from normcheck._core.dtypes import FLOAT32
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code, Trigger
from normcheck._core.layouts import default_layout
from normcheck._diagnose.rules import Learnt
from normcheck._jobs.lab import Lab, Probe
from normcheck._ops import op_for
from normcheck._ops.base.op import REQUIRED
from normcheck._runners.budget import OutOfBudgetError

STEPS = (1, 8, 32, 128)  # a kernel may take only the multiples of one of these
_FEW = 4
_LARGEST_LOOK = 1 << 16  # elements, for a look at sizes well above the least


@dataclass
class Shrunk:
    probe: Probe  # the smallest that was seen to fail
    triggers: list[Trigger] = field(default_factory=list)
    is_simplified: bool = False  # all but the sizes were tried
    is_complete: bool = False

    @property
    def learnt(self) -> Learnt | None:
        case = self.probe.case
        return Learnt(self.triggers, op_for(case).features(case)) if self.is_simplified else None

    @property
    def summary(self) -> str:
        texts = [trigger.text for trigger in self.triggers]
        if not self.is_complete:
            return "; ".join([*texts, "the search was cut short"])
        return "; ".join(texts) or "at every size, type and feature that was tried"


def shrink(lab: Lab, failing: Probe) -> Shrunk:
    """Sizes are cut last. At a fault's very edge any change may pass by chance."""
    found = Shrunk(failing)
    with suppress(OutOfBudgetError):
        _simplify(lab, found)
        if not _use_plain_data(lab, found):
            text = f"only with data: {found.probe.data}, not on plain random data"
            found.triggers.append(Trigger("data", text))
        found.is_simplified = True
        roomy, sizes = found.probe, found.probe.case.sizes
        for letter in sorted(sizes, key=sizes.__getitem__, reverse=True):
            axis = _Axis(lab, roomy, letter)
            axis.shrink()
            if trigger := axis.trigger():
                found.triggers.append(trigger)
            if found.probe is not roomy:
                axis = _Axis(lab, found.probe, letter)
                axis.shrink()
            found.probe = axis.smallest
        _use_plain_data(lab, found)
        found.is_complete = True
    return found


def _use_plain_data(lab: Lab, found: Shrunk) -> bool:
    """False if the case passes on them."""
    plain = replace(found.probe, data=None)
    result = lab.run(plain)
    if lab.fails(result):
        found.probe = plain
    return result is None or result.status != "pass"


def resized(case: Case, letter: str, size: int) -> Case:
    """With that size, or the next that the op's attributes admit."""
    shape = tuple((case.sizes | {letter: size}).values())
    return replace(case, shape=op_for(case).nearest_shape(case.attrs, shape))


class _Axis:
    def __init__(self, lab: Lab, failing: Probe, letter: str) -> None:
        self._lab, self.smallest, self._letter = lab, failing, letter
        self._passing: set[int] = set()
        self._failing = {self._size}

    @property
    def _size(self) -> int:
        return self.smallest.case.sizes[self._letter]

    def shrink(self) -> None:
        """Failures need not be monotonic, so sizes are tried from below before any bisection."""
        powers = (1 << power for power in range(self._size.bit_length()))
        for size in sorted({power + extra for power in powers for extra in (0, 1)}):
            if size < self._size:
                self._try(size)
        while self._bisect():
            pass

    def _try(self, size: int) -> bool:
        """Whether anything was learnt."""
        case = resized(self.smallest.case, self._letter, size)
        size = case.sizes[self._letter]
        if size in self._passing | self._failing:
            return False
        outcome = self._lab.try_every_data(replace(self.smallest, case=case))
        if isinstance(outcome, Probe):
            self._failing.add(size)
            if size < self._size:
                self.smallest = outcome
        elif outcome:
            self._passing.add(size)
        return bool(outcome)

    def _bisect(self) -> bool:
        low = max((size for size in self._passing if size < self._size), default=0)
        middles = ((low + self._size) // 2 // step * step for step in STEPS)
        return any(self._try(middle) for middle in middles if middle > low)

    def trigger(self) -> Trigger | None:
        """Larger sizes tell a limit from a remainder or a range."""
        letter, least = self._letter, self._size
        round_size = 1 << least.bit_length()
        others = math.prod(self.smallest.case.shape) // least
        for size in (round_size, *(size for size in (8, 9, 128) if size * others <= _LARGEST_LOOK)):
            if size > least and max(self._passing, default=0) < least:
                self._try(size)
        below = max((size for size in self._passing if size < least), default=0)
        above = min((size for size in self._passing if size > least), default=0)
        if below > 1 and above:
            text = f"fails for {letter}={least:,}; {letter}={below:,} and {above:,} pass"
            return Trigger("remainder", text)
        if above:
            return Trigger("few", f"fails for {letter}={least:,}; {letter}={above:,} passes")
        text = f"fails for {letter} above {below:,}; {below:,} passes"
        return Trigger("limit", text) if below >= _FEW else None


def _simplify(lab: Lab, found: Shrunk) -> None:
    for trigger, change in list(_simplifications(found.probe.case)):
        with suppress(CaseError):
            outcome = lab.try_every_data(replace(found.probe, case=change(found.probe.case)))
            # A kernel for a spec of the user's own need not decline the other types and layouts.
            # And under a filter, another type may fail for a cause that was not asked about.
            may_change = trigger.kind == "feature" or (
                lab.shipped and trigger.kind not in lab.pinned
            )
            if isinstance(outcome, Probe) and may_change:
                found.probe = outcome
            elif outcome is True:
                found.triggers.append(trigger)


def _simplifications(case: Case) -> Iterator[tuple[Trigger, Callable[[Case], Case]]]:
    op = op_for(case)

    def setting(**values: object) -> Callable[[Case], Case]:
        return lambda case: _with_scales_fitted(replace(case, **values))  # type: ignore[arg-type]

    def resetting(name: str, default: object) -> Callable[[Case], Case]:
        def change(case: Case) -> Case:
            # Attributes without a default of their own may follow from the one that goes.
            free = {a.name: None for a in op.attributes if a.name.startswith(f"{name}_")}
            attrs = op.complete({**case.attrs, **free, name: default}, case.shape)
            return replace(case, attrs=attrs)

        return change

    def without(name: str) -> Callable[[Case], Case]:
        return lambda case: setting(inputs=tuple(n for n in case.inputs if n != name))(case)

    # In a backward op the parameters enter every sum, so they are no step of their own.
    parameters = (t.name for t in op.inputs if t.meaning in ("gain", "shift") and not op.forward)
    steps = {code.value: code for code in op.features(case)} | dict.fromkeys(
        parameters, Code.AFFINE
    )
    if case.output_dtype.is_quantized:
        steps = {}  # any step decides which codes are reached
    decisive = op.decisive_attributes(case)
    for attribute in op.attributes:
        if attribute.name in decisive and attribute.default is not REQUIRED:
            name = attribute.name
            text = f"only with {name} {case.attrs[name]}, not the default"
            owner = name.partition("_")[0]
            yield Trigger("feature", text, steps.get(owner)), resetting(name, attribute.default)
    for name in (t.name for t in op.inputs if t.optional and t.name in case.inputs):
        yield Trigger("feature", f"only with {name}", steps.get(name)), without(name)
    for name in keys_of("choice", "count", "switch"):
        if getattr(case, name) != (default := getattr(Case, name)):
            yield Trigger("feature", f"only with {name}"), setting(**{name: default})
    for name in ("memory", "dtypes"):
        if getattr(case, name):
            yield Trigger("feature", f"only with its `{name}`"), setting(**{name: {}})
    for name in ("output_dtype", "param_dtype"):
        if getattr(case, name) != case.dtype and not case.dtype.is_quantized:
            text = f"only with {name} {getattr(case, name)}"
            step = steps.get("gamma") if name == "param_dtype" else None
            yield Trigger("dtype", text, step), setting(**{name: case.dtype})
    if case.dtype != FLOAT32:
        text = f"in {case.dtype}, not in float32"
        kept = ["output_dtype"] if op.outputs[0].scaled_by else []
        widened = {name: FLOAT32 for name in keys_of("dtype") if name not in kept}
        yield Trigger("dtype", text), setting(**widened)
    plain = default_layout(len(case.shape))
    if layouts := sorted({case.layout.name, case.output_layout.name} - {plain.name}):
        text = f"in {' and '.join(layouts)}, not in {plain}"
        yield Trigger("layout", text), setting(layout=plain, output_layout=plain)


def _with_scales_fitted(case: Case) -> Case:
    op = op_for(case)
    slots = {**op.input_slots(case), **op.output_slots(case)}
    coded = [name for name, slot in slots.items() if slot.quantization]
    return replace(case, quantization={n: q for n, q in case.quantization.items() if n in coded})
