"""normcheck init"""

import os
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
    """Start a project: a working kernel, a spec and its golden file, and a CI workflow.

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
    if origin.is_local:
        print(
            printable(
                f"CI installs normcheck from {origin.requirement}. If it cannot reach that, "
                f"put a git URL or a wheel in {folder / scaffold.WORKFLOW}."
            )
        )
    enter = "" if folder == Path() else f"{shell_command(['cd', str(folder)])} && "
    print(f"Next: {enter}normcheck verify")
    print("After a change in specs/, run `normcheck generate`, and commit golden/ with it.")


def _golden_file(spec_name: str, spec: bytes) -> dict[str, bytes]:
    """By its name in the project. Made elsewhere, so that the project is written whole or not."""
    from tempfile import TemporaryDirectory

    from normcheck._api import generate

    with TemporaryDirectory(prefix="normcheck-") as name:
        root = Path(name)
        (root / spec_name).parent.mkdir()
        (root / spec_name).write_bytes(spec)
        [golden] = generate(root / spec_name, out=root / "golden")
        return {golden.relative_to(root).as_posix(): golden.read_bytes()}
