"""The implementations that a run's flags name: their targets, their ops and their options.

`make_targets` says how each is started. `Greeting` starts them early to ask which ops they have,
so that a suite's cases are drawn for those alone. After the run, `unread_options` finds the keys
of --impl-option that a kernel never read.
"""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

from normcheck._core.case import CaseData, Definition
from normcheck._core.errors import NormcheckError
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.settings import FLAGS, Settings, impl_file
from normcheck._jobs.watch import watching
from normcheck._judge.results import CaseResult
from normcheck._ops import all_ops, get_op
from normcheck._runners.adapter import Adapter
from normcheck._runners.launch import is_built_in, open_adapter
from normcheck._runners.signatures import PLACEMENT, intended_name
from normcheck._runners.target import Target
from normcheck._runners.worker import EVERY_OPTION

OWN_KERNELS = "numpy"
_HOW_TO_NAME = (
    "Name yours with --impl (kernels.py, kernel.c, cmd:COMMAND, torch, ...) or with `impl` in "
    "normcheck.toml; `--impl numpy` runs the built-in kernels."
)


def is_self_test(settings: Settings) -> bool:
    return not settings.impl and settings.answers_from is None


def make_targets(
    settings: Settings, entries: Sequence[CaseEntry], also: Sequence[str] = ()
) -> list[Target]:
    """One target for each --impl. It will be asked for the ops of the entries, and of `also`."""
    if any(not impl.strip() for impl in settings.impl):
        raise NormcheckError(f"--impl is empty, so no implementation is named. {_HOW_TO_NAME}")
    if is_self_test(settings) and not all(e.shipped and e.op in all_ops() for e in entries):
        raise NormcheckError(f"no implementation is named. {_HOW_TO_NAME}")
    if settings.impl and settings.answers_from:
        raise NormcheckError("--from judges answers that were given already. Leave out --impl.")
    impls = settings.impl or ("" if settings.answers_from else OWN_KERNELS,)
    common = Target(
        defined=_definitions(entries), selected_ops=frozenset(also).union(e.op for e in entries)
    )
    return [_target(impl, settings.for_impl(impl), common) for impl in dict.fromkeys(impls)]


def _definitions(entries: Sequence[CaseEntry]) -> dict[str, Definition]:
    """The user's own ops. A kernel knows one only by name, so two definitions must agree."""
    firsts: dict[str, CaseEntry] = {}
    for entry in (entry for entry in entries if entry.op not in all_ops()):
        first = firsts.setdefault(entry.op, entry)
        if first.case.define != entry.case.define:
            raise NormcheckError(
                f"{first.id} and {entry.id} define {entry.op} differently. Make the two "
                "definitions equal, or give one op another name."
            )
    return {op: entry.case.define for op, entry in firsts.items() if entry.case.define}


def _target(impl: str, settings: Settings, common: Target) -> Target:
    # A target's other fields are the settings of their names, where there are such.
    names = [field.name for field in fields(Target) if field.name in FLAGS.keys() - {"impl"}]
    values = {name: getattr(settings, name) for name in names}
    given = {name: value for name, value in values.items() if value is not None}
    return replace(common, impl=impl, options=_options(settings), **given)


def runs_anywhere(target: Target) -> bool:
    """Whether several copies may run unasked: not on one board or GPU, nor of a large library."""
    on_a_device = "provider" in target.options or target.options.get("device", "cpu") != "cpu"
    is_library = is_built_in(target.impl) and target.impl != OWN_KERNELS
    return not (target.impl.startswith("cmd:") or on_a_device or is_library)


def source_files(settings: Settings) -> list[Path]:
    """The files that the implementations are read from, as far as their names tell."""
    names = [settings.python] if settings.python else []
    for impl in settings.impl:
        if impl.startswith("cmd:"):
            names += _words(impl.removeprefix("cmd:"))
        else:
            names.append(impl_file(impl) or impl.partition(":")[0].replace(".", "/") + ".py")
    paths = [Path(name) for name in names if len(name) < 256]
    if settings.answers_from:
        paths += [settings.answers_from, *settings.answers_from.glob("*")]
    return [path for path in paths if path.is_file()]


def _options(settings: Settings) -> dict[str, str]:
    options = {}
    for option in settings.impl_option:
        key, equals, value = option.partition("=")
        if not key or not equals:
            raise NormcheckError(
                f"--impl-option takes KEY=VALUE, such as variance=one-pass, not '{option}'."
            )
        options[key] = value
    named = {"device": settings.device, "provider": settings.provider}
    return options | {key: value for key, value in named.items() if value is not None}


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


class Greeting:
    """Starts the implementations early, and keeps them for the run."""

    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        self._settings, self._stack = settings, stack
        self.adapters: dict[str, Adapter] = {}  # by implementation

    def lacking(self, own: Sequence[CaseEntry], ops: Sequence[str]) -> set[str]:
        """The `ops` that no implementation has. The set is empty if it does not pay to ask."""
        settings = self._settings
        # A function that is named for an op is a kernel only if the filters leave it a case.
        is_filtered = settings.op or settings.k or settings.case or settings.skip
        if is_filtered or settings.require_all or not settings.impl or OWN_KERNELS in settings.impl:
            return set()
        lacking = set(ops)
        for target in make_targets(settings, own, also=ops):
            if target.has_answered:
                return set()
            with watching(settings.on_slow, f"the start of {target.name}"):
                adapter = self._stack.enter_context(open_adapter(target))
                self.adapters[target.impl] = adapter
                lacking.intersection_update(_lacking(adapter, ops))
        return lacking


def _lacking(adapter: Adapter, ops: Sequence[str]) -> list[str]:
    """The `ops` that one kernel lacks.

    A Python kernel lists its functions when it starts. Any other gets one small case of each op,
    and lacks those that it declines without fetching anything.
    """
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


class UnreadOptions(NamedTuple):
    """What to say about the keys of --impl-option that a kernel never read.

    If the user gave `tiel` and the kernel looked for `tile`, that is a problem. Any other unread
    key gets a note, as it may be meant for another --impl or for cases that did not run.
    """

    problems: Sequence[str] = ()
    notes: Sequence[str] = ()


def unread_options(
    target: Target, adapter: Adapter, results: Iterable[CaseResult]
) -> UnreadOptions:
    """`results` may run cases, so they are taken only until every key has been asked for."""
    given = {key: value for key, value in target.options.items() if key not in PLACEMENT}
    name = adapter.implementation.name
    if not given:
        return UnreadOptions()
    if not adapter.takes_options:
        idle = ", ".join(f"{key}={value}" for key, value in given.items())
        note = f"--impl-option {idle} had no effect, as no function of {name} names the parameter"
        return UnreadOptions(notes=[f"{note} `options`."])
    asked = _asked(set(given), adapter, results)
    if asked is None:
        return UnreadOptions()
    lacking = sorted(asked - target.options.keys() - {EVERY_OPTION})
    problems, notes = [], []
    for key in (key for key in given if key not in asked):
        never = f"{name} never asked for --impl-option {key}"
        if meant := intended_name(key, lacking):
            problems.append(f"{never}, but for {meant}, and so ran without it. Write {meant}.")
        elif EVERY_OPTION not in asked:
            others = f" It asked for {', '.join(lacking)}." if lacking else ""
            notes.append(f"{never}, which so had no effect.{others}")
    return UnreadOptions(problems, notes)


def _asked(keys: set[str], adapter: Adapter, results: Iterable[CaseResult]) -> set[str] | None:
    """The keys that the kernel asked for in any of its processes; None if it does not tell."""
    tells, asked = adapter.options_asked is not None, set(adapter.options_asked or ())
    for result in results:
        if result.options_asked is not None:
            tells = True
            asked |= result.options_asked
        if keys <= asked or (result.status == "pass" and not tells):
            break
    return asked if tells else None
