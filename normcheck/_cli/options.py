"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from normcheck._bounds.error_model import RELAXATIONS

BUILT_IN_IMPLEMENTATIONS = ("numpy", "torch", "onnxruntime", "litert")


def _option(name: str, metavar: str, text: str, offer: Callable[..., Any] | None = None) -> Any:
    return typer.Option(name, metavar=metavar, help=text, autocompletion=offer, show_default=False)


def _ops() -> list[str]:
    from normcheck._ops import all_ops

    return list(all_ops())


def _dtypes() -> list[str]:
    from normcheck._core.dtypes import DTYPES

    return list(DTYPES)


def _layouts() -> list[str]:
    from normcheck._core.layouts import COMMON_LAYOUTS

    return list(COMMON_LAYOUTS)


def _suites() -> list[str]:
    from normcheck._spec.suites import SUITES

    return list(SUITES)


def _relaxations() -> list[str]:
    return list(RELAXATIONS)


def _implementations(incomplete: str) -> list[str]:
    folder = Path(incomplete[: incomplete.rfind("/") + 1])
    files = (path for path in folder.glob("*") if path.suffix in (".py", ".c", ".cpp"))
    return [*BUILT_IN_IMPLEMENTATIONS, *sorted(map(str, files))]


# Which cases

Targets = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[TARGET]...",
        help="Golden files, specs, or folders of either. Default: ./golden, or the standard suite.",
        show_default=False,
    ),
]
CaseName = Annotated[
    str, typer.Argument(metavar="CASE", help="A case's id, or a part that only one id has.")
]
Suites = Annotated[
    list[str] | None,
    _option("--suite", "NAME", "A shipped suite: upstream, standard, large or guards.", _suites),
]
Ops = Annotated[list[str] | None, _option("--op", "OP", "Only this op. Filters repeat.", _ops)]
DTypes = Annotated[list[str] | None, _option("--dtype", "DTYPE", "Only this dtype of x.", _dtypes)]
Layouts = Annotated[
    list[str] | None, _option("--layout", "LAYOUT", "Only this layout of x.", _layouts)
]
Patterns = Annotated[
    list[str] | None,
    _option("-k", "PATTERN", "Only ids that contain this; * is the only wildcard."),
]
CaseIds = Annotated[
    list[str] | None, _option("--case", "ID", "Only the case with exactly this id.")
]
Seed = Annotated[int | None, _option("--seed", "N", "Replace the seed of every spec.")]

# Which implementation, and how it is run

_IMPL_HELP = (
    f"{', '.join(BUILT_IN_IMPLEMENTATIONS)}, FILE.py[:obj], MODULE:obj, FILE.c, FILE.cpp "
    "or cmd:COMMAND."
)
Impls = Annotated[
    list[str] | None,
    _option("--impl", "IMPL", f"{_IMPL_HELP} Repeat it to compare.", _implementations),
]
ImplOptions = Annotated[
    list[str] | None,
    _option("--impl-option", "KEY=VALUE", "Passed to the implementation in `options`."),
]
Device = Annotated[str | None, _option("--device", "DEVICE", "torch's device, such as cuda.")]
Provider = Annotated[str | None, _option("--provider", "NAME", "ONNX Runtime's provider.")]
Python = Annotated[
    str | None, _option("--python", "PATH", "The interpreter that runs a Python kernel.")
]
InProcess = Annotated[
    bool, typer.Option("--in-process", help="Run a Python kernel unisolated, for a debugger.")
]
Timeout = Annotated[float | None, _option("--timeout", "SECONDS", "The time limit for one case.")]
Repeat = Annotated[
    int | None, _option("--repeat", "N", "Run each case N times and demand equal outputs.")
]
AnswersFrom = Annotated[
    Path | None, _option("--from", "DIR", "Judge the answers to a bundle made by `export`.")
]

# Which error model

Allow = Annotated[
    list[str] | None,
    _option("--allow", "NAME", f"Widen the bound for: {', '.join(RELAXATIONS)}.", _relaxations),
]
Tight = Annotated[bool, typer.Option("--tight", help="Use the tighter, layout-aware bound.")]

# How the run goes

Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs", "-j", metavar="N", help="Use N cores, or all for 0. Default: as many as pay."
    ),
]
Limit = Annotated[
    list[str] | None,
    typer.Option("--limit", metavar="NAME=VALUE", help="Raise a limit, as in cases=200000."),
]
NoConfig = Annotated[bool, typer.Option("--no-config", help="Take no defaults from a TOML file.")]

# Which reports

Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="List everything, one by one.")]
JsonFile = Annotated[Path | None, _option("--json", "FILE", "Write the report as JSON.")]
JunitFile = Annotated[Path | None, _option("--junit", "FILE", "Write the report as JUnit XML.")]
MarkdownFile = Annotated[
    Path | None, _option("--markdown", "FILE", "Write the report as Markdown, for a job summary.")
]
HtmlFile = Annotated[
    Path | None, _option("--html", "FILE", "Write the report as one page, with pictures.")
]
