"""From flags to the implementations that they name."""

import shlex
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from normcheck._core.case import Definition
from normcheck._core.errors import NormcheckError
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.settings import FLAGS, Settings, impl_file
from normcheck._ops import all_ops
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
) -> list[Target]:
    """They will be asked for the ops of these cases, and `also` for those."""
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
    """A kernel knows an op by its name alone."""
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
