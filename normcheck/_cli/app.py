"""The typer application. Each command is a module of this package with a function `command`.

One that writes reports also has `reports_of`, from the values of its flags to `reporting`.
"""

import importlib
import inspect
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from difflib import get_close_matches
from types import ModuleType
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from normcheck._cli.failures import exit_on_failure, is_usage_error
from normcheck._core.errors import NormcheckError
from normcheck._jobs.settings import HEADINGS, RUN
from normcheck._version import __version__

# In the order of the help.
COMMANDS: tuple[str, ...] = (
    "generate",
    "verify",
    "diff",
    "fuzz",
    "init",
    "capture",
    "export",
    "schema",
    "show",
    "explain",
    "audit",
    "list",
)

HELP = """Check normalization kernels against golden tensors, with a derived bound for each element.

Exit status: 0 passed; 1 a case failed, or the files differ; 2 wrong use, unreadable input, or
less was checked than it would seem.

Example:

    normcheck verify --suite standard --impl kernels.py
"""


class _Group(TyperGroup):
    """Catches failures before typer does, which would give some of them a verdict's status."""

    def make_context(self, info_name: Any, args: Any, parent: Any = None, **extra: Any) -> Any:
        with exit_on_failure(), ExitStack() as stack:
            # A flag may stand before its command by mistake.
            if name := next((word for word in args if word in self.commands), None):
                stack.enter_context(self._leaving_no_reports(name, args, name))
            return super().make_context(info_name, list(args), parent, **extra)

    def resolve_command(self, ctx: Any, args: Any) -> Any:
        """A mistyped command is taken for the nearest, so that its reports do not outlive it."""
        with ExitStack() as stack:
            for name in get_close_matches(args[0], list(self.commands), n=1):
                stack.enter_context(self._leaving_no_reports(name, args, args[0]))
            return super().resolve_command(ctx, args)

    def _leaving_no_reports(
        self, name: str, args: list[str], as_typed: str
    ) -> AbstractContextManager[None]:
        command = self.commands[name]
        assert isinstance(command, _Command)
        return command.leaving_no_reports([word for word in args if word != as_typed])

    def invoke(self, ctx: Any) -> Any:
        with exit_on_failure():
            return super().invoke(ctx)


class _Command(TyperCommand):
    def make_context(self, info_name: Any, args: Any, parent: Any = None, **extra: Any) -> Any:
        with self.leaving_no_reports(args):
            context = super().make_context(info_name, list(args), parent, **extra)
        given = Counter(self.make_parser(context).parse_args(list(args))[2])
        for flag in (flag for flag, times in given.items() if times > 1):
            if not (flag.multiple or getattr(flag, "is_flag", False)):
                print(f"Note: {flag.opts[0]} is given twice; the last counts.", file=sys.stderr)
        return context

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Under headings, which typer gives only with Rich."""
        parts: dict[str, list[Any]] = {h: [] for h in ("Arguments", "Options", *HEADINGS.values())}
        for flag in self.get_params(ctx):
            usual = "Arguments" if flag.param_type_name == "argument" else "Options"
            heading = HEADINGS[RUN] if "--help" in flag.opts and parts[HEADINGS[RUN]] else usual
            parts[getattr(flag, "rich_help_panel", None) or heading].append(
                flag.get_help_record(ctx)
            )
        for heading in filter(parts.get, parts):
            with formatter.section(heading):
                formatter.write_dl(parts[heading])

    @contextmanager
    def leaving_no_reports(self, args: list[str]) -> Iterator[None]:
        """A command line that cannot be parsed must not leave an earlier run's reports either."""
        try:
            yield
        except Exception as error:
            reports_of = getattr(_module(str(self.name)), "reports_of", None)
            if reports_of is None or not is_usage_error(error):
                raise
            lenient: Any = {"resilient_parsing": True, "ignore_unknown_options": True}
            understood = super().make_context(self.name, list(args), **lenient).params
            # The mistyped flag may be the very one that names a report.
            from normcheck._cli.report_files import earlier_reports

            named = earlier_reports(
                word.split("=", 1)[-1] if word[:1] == "-" else word for word in args
            )
            named_by_flags = {name: value for name, value in understood.items() if value}
            with suppress(NormcheckError), reports_of(named | named_by_flags):
                raise
            raise


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{command}")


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


def build_app(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        cls=_Group,
        no_args_is_help=True,
        # Rich's help would read [tool.normcheck] as markup, and doubles the start-up time.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback(help=_keep_examples(HELP))(_global_options)
    for name in names:
        command = _module(name).command
        summary = inspect.cleandoc(command.__doc__).split("\n\n")[0]
        text = _keep_examples(command.__doc__)
        app.command(name, cls=_Command, help=text, short_help=summary)(command)
    return app


def run(arguments: list[str]) -> None:
    with exit_on_failure():
        app = build_app([name for name in COMMANDS if arguments[:1] == [name]] or COMMANDS)
    app(arguments, prog_name="normcheck")
