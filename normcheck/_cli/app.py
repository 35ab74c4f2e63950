"""The typer application, and the handling of a command line that it cannot parse."""

import importlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from types import ModuleType
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from normcheck._cli.failures import NO_VERDICT, report_failure
from normcheck._cli.options import HEADINGS
from normcheck._cli.report_files import earlier_reports
from normcheck._core.errors import NormcheckError
from normcheck._jobs.settings import RUN
from normcheck._version import __version__

# Each command, in the order of the help, and the module that has its function NAME_command. The
# module of a command that writes reports also has `reports_of`.
COMMANDS = {
    "generate": "cases",
    "verify": "kernels",
    "diff": "diff",
    "fuzz": "kernels",
    "init": "init",
    "capture": "capture",
    "export": "cases",
    "schema": "cases",
    "show": "kernels",
    "explain": "kernels",
    "audit": "cases",
    "list": "cases",
}

# The base of typer's errors for wrong use has no public name that holds across its versions.
_UsageError: Any = typer.BadParameter.__mro__[1]

HELP = """Check normalization kernels against golden tensors, with a derived bound for each element.

Exit status: 0 passed; 1 a case failed, or the files differ; 2 wrong use, unreadable input, or
less was checked than it would seem.

Example:

    normcheck verify --suite standard --impl kernels.py

For an op that `normcheck list` lacks, write its formula under `define` in a spec, or give its torch
reference in Python:

    normcheck.verify(impl=kernel, reference=reference, example=(x, w))
"""


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    # Only the named command is built, as importing them all would slow down every start.
    app = build_app([name for name in COMMANDS if arguments[:1] == [name]] or COMMANDS)
    group: Any = typer.main.get_command(app)
    if arguments and arguments[0] in COMMANDS:
        _note_repeated_flags(group.commands[arguments[0]], arguments)
    try:
        return int(group.main(arguments, prog_name="normcheck", standalone_mode=False) or 0)
    except _UsageError as error:
        _replace_earlier_reports(group, arguments, error.format_message())
        error.show()
        return NO_VERDICT


def build_app(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        # Rich's help would read [tool.normcheck] as markup, and doubles the start-up time.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback(help=_keep_examples(HELP))(_global_options)
    for name in names:
        command = getattr(_module(name), f"{name}_command")
        summary = inspect.cleandoc(command.__doc__).split("\n\n")[0]
        text = _keep_examples(command.__doc__)
        register = app.command(name, cls=_GroupedHelp, help=text, short_help=summary)
        register(_failures_as_statuses()(command))
    return app


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{COMMANDS[command]}")


@contextmanager
def _failures_as_statuses() -> Iterator[None]:
    """Catch a command's failure before typer does, which gives some the status of a verdict."""
    try:
        yield
    except typer.Exit:
        raise
    except BaseException as error:
        raise typer.Exit(report_failure(error)) from None


def _note_repeated_flags(command: Any, arguments: list[str]) -> None:
    words = [word.partition("=")[0] for word in arguments]
    for flag in (flag for flag in command.params if flag.param_type_name == "option"):
        if sum(map(words.count, flag.opts)) > 1 and not (flag.multiple or flag.is_flag):
            print(f"Note: {flag.opts[0]} is given twice; the last counts.", file=sys.stderr)


def _replace_earlier_reports(group: Any, arguments: list[str], message: str) -> None:
    """Keep an earlier run's green reports from outliving a command line that has a slip.

    The slip may be anywhere: in the command's name, in its place, or in the very flag that names a
    report. So the command is the nearest one, and every word is tried as the path of a report.
    """
    words = [word for word in arguments if not word.startswith("-")]
    typed = next((word for word in words if word in COMMANDS), words[0] if words else "")
    name = next(iter(get_close_matches(typed, COMMANDS, n=1)), None)
    if name not in ("verify", "diff"):
        return
    rest = [word for word in arguments if word != typed]
    paths = earlier_reports(word.split("=", 1)[-1] if word[:1] == "-" else word for word in rest)
    lenient = {"resilient_parsing": True, "ignore_unknown_options": True}
    understood = group.commands[name].make_context(name, rest, **lenient).params
    paths |= {flag: value for flag, value in understood.items() if value}
    with suppress(NormcheckError), _module(name).reports_of(paths):
        raise NormcheckError(message)  # which the new reports then give as their problem


class _GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the flags under headings, which typer itself does only with Rich."""
        parts: dict[str, list[Any]] = {h: [] for h in ("Arguments", "Options", *HEADINGS.values())}
        for flag in self.get_params(ctx):
            usual = "Arguments" if flag.param_type_name == "argument" else "Options"
            if "--help" in flag.opts and parts[HEADINGS[RUN]]:  # or it might have a heading alone
                usual = HEADINGS[RUN]
            parts[getattr(flag, "rich_help_panel", None) or usual].append(flag.get_help_record(ctx))
        for heading in filter(parts.get, parts):
            with formatter.section(heading):
                formatter.write_dl(parts[heading])


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"normcheck {__version__}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    pass


def _keep_examples(text: str) -> str:
    """Mark the paragraphs that have indented lines, so that the help does not rewrap them."""
    paragraphs = inspect.cleandoc(text).split("\n\n")
    return "\n\n".join(f"\b\n{part}" if "\n " in f"\n{part}" else part for part in paragraphs)
