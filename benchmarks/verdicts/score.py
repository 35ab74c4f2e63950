"""From verdicts to the benchmark's figures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from . import fixed
from .kernels import KERNELS
from .trial import Verdict

NAMED_SHARE = 0.9


class Score:
    def __init__(self, verdicts: Sequence[Verdict]) -> None:
        self.verdicts = sorted(verdicts, key=lambda verdict: verdict.kernel)
        self.faulty = [v for v in self.verdicts if KERNELS[v.kernel].codes]
        self.sound = [v for v in self.verdicts if not KERNELS[v.kernel].codes]
        self.missed = [v for v in self.faulty if not v.failures]
        self.misnamed = [v for v in self.faulty if v.failures and not _is_named(v)]
        self.false_alarms = [v for v in self.sound if v.failures]
        self.crashed = [v for v in self.verdicts if v.errors]
        # A sound kernel that met no case of the suite has shown nothing.
        self.idle = [v for v in self.sound if not v.compared and v.trial.is_standard]

    @property
    def named(self) -> int:
        return _kernels(self.faulty) - _kernels([*self.missed, *self.misnamed])

    @property
    def holds(self) -> bool:
        flaws = self.missed or self.false_alarms or self.crashed or self.idle
        return not flaws and self.named >= NAMED_SHARE * _kernels(self.faulty)

    def lines(self) -> Iterator[str]:
        yield from self._flaws()
        yield from self._rules()
        yield from self._shares()
        faults = _kernels(self.faulty)
        yield ""
        yield f"Faults caught:    {faults - _kernels(self.missed)} of {faults}"
        yield f"Right code first: {self.named} of {faults}" + (
            f" ({self.named / faults:.1%})" if faults else ""
        )
        yield (
            f"False alarms:     {_kernels(self.false_alarms)} of {_kernels(self.sound)} sound "
            f"kernels, in {sum(v.compared for v in self.sound):,} cases "
            f"(seeds: {len({v.trial.seed for v in self.sound})})"
        )

    def _flaws(self) -> Iterator[str]:
        for v in self.missed:
            yield f"missed: {v.kernel} ({_label(v)}) in {v.compared} cases, {v.trial}"
        for v in self.misnamed:
            found = ", ".join(v.codes) or "nothing"
            yield f"misnamed: {v.kernel} is {_label(v)}; found {found}; {v.trial}"
        for v in self.idle:
            yield f"no case: {v.kernel}, {v.trial}"
        for kind, v, notes in [
            *(("false alarm", v, v.failures) for v in self.false_alarms),
            *(("error", v, v.errors) for v in self.crashed),
        ]:
            yield f"{kind}: {v.kernel} in {len(notes)} cases, {v.trial}\n    {notes[0]}"

    def _rules(self) -> Iterator[str]:
        """Every rule on the same outputs, those of the suites."""
        suite = [v for v in self.verdicts if v.trial.length is None]
        yield f"\n{'Rule':<20}{'faults caught':>15}{'sound kernels failed':>22}"
        for rule in ("normcheck", *fixed.RULES):
            failing = [
                v for v in suite if rule in v.broken_rules or (rule == "normcheck" and v.failures)
            ]
            caught = _kernels(self.faulty) - _kernels([v for v in self.faulty if v not in failing])
            alarms = _kernels([v for v in failing if not KERNELS[v.kernel].codes])
            yield f"{rule:<20}{caught:>15}{alarms:>22}"

    def _shares(self) -> Iterator[str]:
        """Not of --tight, which has another bound, nor of half types, whose rounding fills it."""
        shares: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for v in self.sound:
            if v.trial.length and not KERNELS[v.kernel].tight:
                by_length = shares[v.trial.op]
                by_length[v.trial.length] = max(by_length[v.trial.length], v.float32_share)
        if not shares:
            return
        lengths = sorted({length for by_length in shares.values() for length in by_length})
        yield "\nThe most of the derived bound that a sound kernel uses on awkward float32 rows"
        yield f"{'row length':<22}" + "".join(f" {length:>5}" for length in lengths)
        for op, by_length in shares.items():
            cells = [f" {by_length[n]:>{max(len(str(n)), 5)}.3f}" for n in sorted(by_length)]
            yield f"{op:<22}" + "".join(cells)


def _kernels(verdicts: Sequence[Verdict]) -> int:
    return len({verdict.kernel for verdict in verdicts})


def _is_named(verdict: Verdict) -> bool:
    return bool(verdict.codes) and verdict.codes[0] in KERNELS[verdict.kernel].codes


def _label(verdict: Verdict) -> str:
    return " or ".join(KERNELS[verdict.kernel].codes)
