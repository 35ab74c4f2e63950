"""The implementations that a run's flags name: how each is started, and which ops it has."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from normcheck._core.case import Definition
from normcheck._core.errors import NormcheckError
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.settings import Settings, impl_file
from normcheck._ops import all_ops, get_op
from normcheck._runners.adapter import Adapter
from normcheck._runners.launch import is_built_in
from normcheck._runners.target import Target

OWN_KERNELS = "numpy"
_HOW_TO_NAME = (
    "Name yours with --impl (kernels.py, kernel.c, cmd:COMMAND, torch, ...) or with `impl` in "
    "normcheck.toml; `--impl numpy` runs the built-in kernels."
)


def is_self_test(settings: Settings) -> bool:
    return not settings.impl and settings.answers_from is None


def make_targets(
    settings: Settings, entries: Sequence[CaseEntry], also: Sequence[str] = ()
) -> Iterator[Target]:
    """One target for each --impl. It will be asked for the ops of the entries, and of `also`."""
    if any(not impl.strip() for impl in settings.impl):
        raise NormcheckError(f"--impl is empty, so no implementation is named. {_HOW_TO_NAME}")
    if is_self_test(settings) and not all(e.shipped and e.op in all_ops() for e in entries):
        raise NormcheckError(f"no implementation is named. {_HOW_TO_NAME}")
    if settings.impl and settings.answers_from:
        raise NormcheckError("--from judges answers that were given already. Leave out --impl.")
    for impl in dict.fromkeys(settings.impl or ["" if settings.answers_from else OWN_KERNELS]):
        own = settings.for_impl(impl)
        yield Target(
            impl,
            options=_options(own),
            python=own.python,
            in_process=own.in_process,
            timeout=own.timeout,
            repeat=1 if own.repeat is None else own.repeat,
            answers_from=own.answers_from,
            defined=_definitions(entries),
            selected_ops=frozenset(also).union(entry.op for entry in entries),
        )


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


def may_be_copied(target: Target, is_asked: bool) -> bool:
    """Whether several copies may run. On one board or GPU, or of a large library, only if asked."""
    if target.in_process or target.has_answered:
        return False
    on_a_device = "provider" in target.options or target.options.get("device", "cpu") != "cpu"
    is_library = is_built_in(target.impl) and target.impl != OWN_KERNELS
    return is_asked or not (target.impl.startswith("cmd:") or on_a_device or is_library)


def source_files(settings: Settings) -> list[Path]:
    """The files that the implementations are read from, as far as their names tell."""
    names = [settings.python] if settings.python else []
    for impl in settings.impl:
        if not impl.startswith("cmd:"):
            names.append(impl_file(impl) or impl.partition(":")[0].replace(".", "/") + ".py")
            continue
        try:
            names += shlex.split(impl.removeprefix("cmd:"))
        except ValueError:
            names += impl.removeprefix("cmd:").split()
    paths = list(map(Path, names))
    if settings.answers_from:
        paths += [settings.answers_from, *settings.answers_from.glob("*")]
    # Unlike Path.is_file, this does not raise for a word that is too long to be a file's name.
    return list(filter(os.path.isfile, paths))


def lacking_ops(adapter: Adapter, ops: Sequence[str]) -> list[str]:
    """The `ops` that a kernel lacks.

    A Python kernel lists its functions when it starts. Any other gets one small case of each op,
    and lacks those that it declines without fetching anything.
    """
    from normcheck._spec.loader import plan_case

    if not adapter.has_signatures:
        for op in map(get_op, ops):
            attrs = {each.name: each.usual for each in op.attributes if each.usual is not None}
            attrs |= {"axes": "C"} if "axes" in op.keywords else {}
            plan = plan_case({"op": op.name, "shape": [4, 8, 2, 2], "attrs": attrs})
            adapter.run(plan.data(), shipped=True)
        adapter.restart()  # nothing of those calls may be left for the cases
    return [op for op in ops if adapter.lacks(op)]
