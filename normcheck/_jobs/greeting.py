"""Asking a kernel which ops it has, so that a suite's cases are drawn for those alone."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from normcheck._core.case import CaseData
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.implementations import OWN_KERNELS, make_targets
from normcheck._jobs.settings import Settings
from normcheck._jobs.watch import watching
from normcheck._ops import get_op
from normcheck._runners.adapter import Adapter
from normcheck._runners.launch import open_adapter


class Greeting:
    """Starts the implementations early, and keeps them for the run."""

    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        self._settings, self._stack = settings, stack
        self.adapters: dict[str, Adapter] = {}  # by implementation

    def lacking(self, own: Sequence[CaseEntry], ops: Sequence[str]) -> set[str]:
        """Those of `ops` that no implementation has. Where that is not worth asking, none."""
        by = self._settings
        # A function that is named for an op is a kernel only if the filters leave it a case.
        is_filtered = by.op or by.k or by.case or by.skip
        if is_filtered or by.require_all or not by.impl or OWN_KERNELS in by.impl:
            return set()
        lacking = set(ops)
        for target in make_targets(by, own, also=ops):
            if target.has_answered:
                return set()
            with watching(by.on_slow, f"the start of {target.name}"):
                adapter = self._stack.enter_context(open_adapter(target))
                self.adapters[target.impl] = adapter
                lacking.intersection_update(_lacking(adapter, ops))
        return lacking


def _lacking(adapter: Adapter, ops: Sequence[str]) -> list[str]:
    """A Python kernel has said so at its start. Any other shows it by declining a case unseen."""
    if not adapter.has_signatures:
        for data in _one_case_each(ops):
            adapter.run(data, shipped=True)
        adapter.restart()  # nothing of those calls may be left for the cases
    return [op for op in ops if adapter.lacks(op)]


def _one_case_each(ops: Sequence[str]) -> Iterator[CaseData]:
    from normcheck._spec.loader import plan_case

    for op in map(get_op, ops):
        attrs = {each.name: each.usual for each in op.attributes if each.usual is not None}
        attrs |= {"axes": "C"} if "axes" in op.keywords else {}
        yield plan_case({"op": op.name, "shape": [4, 8, 2, 2], "attrs": attrs}).data()
