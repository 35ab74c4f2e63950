"""normcheck init"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Language(StrEnum):
    python = "python"
    c = "c"


Folder = Annotated[
    Path, typer.Argument(metavar="[DIR]", help="Where to write. Default: here.", show_default=False)
]
Lang = Annotated[
    Language, typer.Option("--lang", case_sensitive=False, help="The language of the kernel.")
]
SourceOption = Annotated[
    str | None,
    typer.Option(
        "--source",
        metavar="URL",
        help="What CI gives to `pip install`: a git URL, a wheel or a path. Default: this copy.",
    ),
]
IncludeDir = Annotated[
    bool, typer.Option("--include-dir", help="Write nothing; print the folder of normcheck.h.")
]


def command(
    folder: Folder = Path(),
    lang: Lang = Language.python,
    source: SourceOption = None,
    include_dir: IncludeDir = False,
) -> None:
    """Start a project: a spec, a working kernel, normcheck.toml and a CI workflow.

    No file is ever replaced.

    Example:

        normcheck init --lang c
    """
    from normcheck._reports.text import printable, shell_command
    from normcheck._runners import compiler, scaffold

    if include_dir:
        print(compiler.HEADER.parent)
        return
    origin = scaffold.InstallSource(source) if source else scaffold.installed_source()
    files = scaffold.starter_files(lang.value, origin)
    scaffold.write_new_files(folder, files)
    for name in files:
        purpose = ", from which CI installs normcheck" if name == origin.requirement else ""
        print(printable(f"Wrote {folder / name}{purpose}"))
    if origin.is_local:
        print(
            printable(
                f"CI installs normcheck from {origin.requirement}. If it cannot reach that, "
                f"put a git URL or a wheel in {folder / scaffold.WORKFLOW}."
            )
        )
    enter = "" if folder == Path() else f"{shell_command(['cd', str(folder)])} && "
    print(f"Next: {enter}normcheck verify")
