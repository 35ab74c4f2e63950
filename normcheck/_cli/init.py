"""The command `init`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from normcheck._reports.text import printable, shell_command

if TYPE_CHECKING:
    from normcheck._runners.scaffold import InstallSource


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
Upgrade = Annotated[
    bool,
    typer.Option("--upgrade", help="Make an existing project's CI install this normcheck."),
]


def init_command(
    folder: Folder = Path(),
    lang: Lang = Language.python,
    source: SourceOption = None,
    include_dir: IncludeDir = False,
    upgrade: Upgrade = False,
) -> None:
    """Start a project: a working kernel, a spec and its golden file, and a CI workflow.

    No file is ever replaced. --upgrade changes only the line of the workflow that installs
    normcheck, and adds the wheel that this line may need.

    Example:

        normcheck init --lang c
    """
    from normcheck._runners import compiler, scaffold

    if include_dir:
        print(compiler.HEADER.parent)
        return
    origin = scaffold.InstallSource(source) if source else scaffold.installed_source()
    if upgrade:
        _upgrade(folder, origin)
        return
    files = scaffold.starter_files(lang.value, origin)
    files |= _golden_file(scaffold.SPEC, files[scaffold.SPEC])
    has_gitignore = os.path.lexists(folder / scaffold.GITIGNORE)
    if has_gitignore:
        del files[scaffold.GITIGNORE]
    scaffold.write_new_files(folder, files)
    for name in files:
        purpose = ", from which CI installs normcheck" if name == origin.requirement else ""
        print(printable(f"Wrote {folder / name}{purpose}"))
    if has_gitignore:
        kept = folder / scaffold.GITIGNORE
        print(printable(f"Kept {kept}. Let it ignore normcheck.xml, and nothing in golden/."))
    real = folder.resolve()
    top = next((above for above in (real, *real.parents) if (above / ".git").exists()), real)
    if top != real:
        print(
            printable(
                f"GitHub looks for workflows only at the top of the checkout, {top}. "
                "Move this one there, and give its steps a working-directory."
            )
        )
    _print_next(folder, origin, "normcheck verify")
    print("After a change in specs/, run `normcheck generate`, and commit golden/ with it.")


def _upgrade(folder: Path, origin: "InstallSource") -> None:
    from normcheck._runners import scaffold

    before = scaffold.upgrade(folder, origin)
    print(printable(f"{folder / scaffold.WORKFLOW} installs {origin.requirement}"))
    if origin.requirement not in before:
        print(printable(f"It had: {before}"))
    for wheel in sorted(folder.glob(".github/normcheck-*.whl")):
        if wheel != folder / origin.requirement:
            print(printable(f"{wheel} is no longer needed, and can be deleted."))
    _print_next(folder, origin, "normcheck generate && normcheck verify")
    print("Then commit what has changed. CHANGELOG.md in normcheck's source has any further steps.")


def _print_next(folder: Path, origin: "InstallSource", commands: str) -> None:
    from normcheck._runners.scaffold import WORKFLOW

    if origin.is_local:
        print(
            printable(
                f"CI installs normcheck from {origin.requirement}. If it cannot reach that, "
                f"put a git URL or a wheel in {folder / WORKFLOW}."
            )
        )
    enter = "" if folder == Path() else f"{shell_command(['cd', str(folder)])} && "
    print(f"Next: {enter}{commands}")


def _golden_file(spec_name: str, spec: bytes) -> dict[str, bytes]:
    """Generate the golden file elsewhere, so that the project is written whole or not at all."""
    from tempfile import TemporaryDirectory

    from normcheck._api.runs import generate

    with TemporaryDirectory(prefix="normcheck-") as name:
        root = Path(name)
        (root / spec_name).parent.mkdir()
        (root / spec_name).write_bytes(spec)
        [golden] = generate(root / spec_name, out=root / "golden")
        return {golden.relative_to(root).as_posix(): golden.read_bytes()}
