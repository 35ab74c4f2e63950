"""The flags of a command, made from the declarations of the settings."""

import functools
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from normcheck._jobs.settings import (
    CASES,
    ERROR_MODEL,
    FILTERS,
    FLAGS,
    HEADINGS,
    KERNEL,
    REQUEST,
    from_flags,
    names_of,
)
from normcheck._reports.terminal.progress import name_the_slow

Command: TypeAlias = Callable[..., None]


def takes(*wanted: str, but: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command the flags of these groups and settings, as a `Settings` in its first argument.

    Seven commands share some forty flags. Each flag is declared once, as a field of `Settings`, and
    is added here to the signature from which typer learns it.
    """
    names = names_of(*wanted, but=but)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**values: Any) -> None:
            flags = {name: values.pop(name) for name in names}
            command(replace(from_flags(flags), on_slow=name_the_slow), **values)

        _, *own = signature(command).parameters.values()
        # typer learns a command's flags from its signature.
        with_flags.__signature__ = Signature([*own, *map(_parameter, names)])  # type: ignore[attr-defined]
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

        known = resolve_name(f"normcheck.{flag.values}")
        files = Path(incomplete[: incomplete.rfind("/") + 1]).glob("*") if name == "impl" else ()
        kernels = sorted(str(path) for path in files if path.suffix in (".py", ".c", ".cpp"))
        return [*(known() if callable(known) else known), *kernels]

    check = None if flag.pairs else _not_a_flag  # an option's key may be anything
    offered = offer if flag.values else None
    shown["rich_help_panel"] = HEADINGS[flag.group]
    return typer.Option(*flag.spellings, callback=check, autocompletion=offered, **shown)


def _not_a_flag(value: Any) -> Any:
    """Refuse a flag as a value, as `--json $UNSET --tight` would otherwise lose --tight."""
    for given in value if isinstance(value, list | tuple) else [value]:
        if re.fullmatch(r"--[a-z][a-z-]*(=.*)?", str(given)):
            raise typer.BadParameter(f"it has none, and {given} would be taken for it.")
    return value


CaseName = Annotated[
    str | None,
    typer.Argument(
        metavar="[CASE]", help="A case's id, or a part that only one id has. Or use -k or --case."
    ),
]
# All that a rerun command can have, for the commands that take one case.
ONE_CASE = (CASES, FILTERS, KERNEL, REQUEST, ERROR_MODEL, "require_all", "jobs", "no_config")
# For `diff`, which has no other settings.
Verbose = Annotated[bool, _option("verbose")]
JsonFile = Annotated[Path | None, _option("json")]
HtmlFile = Annotated[Path | None, _option("html")]
