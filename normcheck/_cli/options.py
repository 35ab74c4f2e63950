"""The flags of a command, made from the declarations of the settings."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from normcheck._jobs import settings
from normcheck._jobs.settings import FLAGS, names_of
from normcheck._reports.progress import name_the_slow

Command: TypeAlias = Callable[..., int | None]  # returns its exit status, unless that is always 0

# The parts of a command's help, in order. Its own flags come before them.
HEADINGS = {
    settings.CASES: "Which cases",
    settings.FILTERS: "Which cases",
    settings.KERNEL: "Which kernel, and how it is called",
    settings.REQUEST: "Which kernel, and how it is called",
    settings.ERROR_MODEL: "The allowed error",
    settings.VERDICT: "What fails the run",
    settings.REPORTS: "Reports",
    settings.RUN: "The run itself",
}
# What a shell may offer as the values of a setting. A module is imported only to complete a word.
_OFFERED = {
    "suite": "_spec.suites:SUITES",
    "op": "_ops:all_ops",
    "dtype": "_core.dtypes:DTYPES",
    "layout": "_core.layouts:COMMON_LAYOUTS",
    "impl": "_runners.launch:BUILT_IN",
    "allow": "_bounds.error_model:ALLOWANCES",
    "assume": "_bounds.error_model:ASSUMPTIONS",
}


def takes(*wanted: str) -> Callable[[Command], Command]:
    """Give a command the flags of these groups and settings, as a `Settings` in its first argument.

    Seven commands share some forty flags. Each flag is declared once, as a field of `Settings`, and
    is added here to the signature from which typer learns it.
    """
    names = names_of(*wanted)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**values: Any) -> int | None:
            flags = settings.from_flags({name: values.pop(name) for name in names})
            return command(replace(flags, on_slow=name_the_slow), **values)

        _, *own = signature(command).parameters.values()
        vars(with_flags)["__signature__"] = Signature([*own, *map(_parameter, names)])
        return with_flags

    return decorate


def _parameter(name: str) -> Parameter:
    kind: Any = FLAGS[name].kind
    hint: Any = list[kind] if FLAGS[name].repeats else kind
    annotation = Annotated[hint, _option(name)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _option(name: str) -> Any:
    flag = FLAGS[name]
    shown: dict[str, Any] = {"metavar": flag.metavar, "help": flag.help, "show_default": False}
    if name == "targets":
        return typer.Argument(**shown)

    def offer(incomplete: str) -> list[str]:
        from pkgutil import resolve_name

        known = resolve_name(f"normcheck.{_OFFERED[name]}")
        files = Path(incomplete[: incomplete.rfind("/") + 1]).glob("*") if name == "impl" else ()
        kernels = sorted(str(path) for path in files if path.suffix in (".py", ".c", ".cpp"))
        return [*(known() if callable(known) else known), *kernels]

    check = None if flag.pairs else _not_a_flag  # an option's key may be anything
    offered = offer if name in _OFFERED else None
    shown["rich_help_panel"] = HEADINGS[flag.group]
    return typer.Option(*flag.spellings, callback=check, autocompletion=offered, **shown)


def _not_a_flag(value: Any) -> Any:
    """Refuse a flag as a value, as `--json $UNSET --tight` would otherwise lose --tight."""
    for given in value if isinstance(value, list | tuple) else [value]:
        if re.fullmatch(r"--[a-z][a-z-]*(=.*)?", str(given)):
            raise typer.BadParameter(f"it has none, and {given} would be taken for it.")
    return value


def option(spelling: str, metavar: str | None, text: str) -> Any:
    """A flag that only one command has."""
    return typer.Option(spelling, metavar=metavar, help=text, callback=_not_a_flag)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


# For `diff`, which has no other settings.
Verbose = Annotated[bool, _option("verbose")]
JsonFile = Annotated[Path | None, _option("json")]
HtmlFile = Annotated[Path | None, _option("html")]
