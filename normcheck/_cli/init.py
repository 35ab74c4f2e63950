"""The command `init`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from normcheck._cli.failures import say
from normcheck._cli.options import argument, option
from normcheck._reports.text import shell_command

if TYPE_CHECKING:
    from normcheck._runners.scaffold import InstallSource

_SOURCE_HELP = "What CI gives to `pip install`: a git URL, a wheel or a path. Default: this copy."


def init_command(
    folder: Annotated[Path, argument("[DIR]", "Where to write. Default: here.")] = Path(),
    lang: Annotated[
        Literal["python", "c"],
        typer.Option("--lang", case_sensitive=False, help="The language of the kernel."),
    ] = "python",
    source: Annotated[str | None, option("--source", "URL", _SOURCE_HELP)] = None,
    include_dir: Annotated[
        bool, option("--include-dir", None, "Write nothing; print the folder of normcheck.h.")
    ] = False,
    upgrade: Annotated[
        bool, option("--upgrade", None, "Make an existing project's CI install this normcheck.")
    ] = False,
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
        commands = "normcheck generate && normcheck verify"
        then = "Then commit the changes. CHANGELOG.md in normcheck's source has any further steps."
    else:
        _start(folder, origin, lang)
        commands = "normcheck verify"
        then = "After a change in specs/, run `normcheck generate`, and commit golden/ with it."
    if origin.is_local:
        say(
            f"CI installs normcheck from {origin.requirement}. If it cannot reach that, "
            f"put a git URL or a wheel in {folder / scaffold.WORKFLOW}."
        )
    enter = "" if folder == Path() else f"{shell_command(['cd', str(folder)])} && "
    say(f"Next: {enter}{commands}", then)


def _start(folder: Path, origin: "InstallSource", lang: str) -> None:
    from tempfile import TemporaryDirectory

    from normcheck._api.runs import generate
    from normcheck._runners import scaffold

    files = scaffold.starter_files(lang, origin)
    # The golden file is generated elsewhere, so that the project is written whole or not at all.
    with TemporaryDirectory(prefix="normcheck-") as root:
        scaffold.write_new_files(Path(root), {scaffold.SPEC: files[scaffold.SPEC]})
        [golden] = generate(Path(root, scaffold.SPEC), out=Path(root, "golden"))
        files[golden.relative_to(root).as_posix()] = golden.read_bytes()
    if has_gitignore := os.path.lexists(gitignore := folder / scaffold.GITIGNORE):
        del files[scaffold.GITIGNORE]
    scaffold.write_new_files(folder, files)
    for name in files:
        purpose = ", from which CI installs normcheck" if name == origin.requirement else ""
        say(f"Wrote {folder / name}{purpose}")
    if has_gitignore:
        say(f"Kept {gitignore}. Let it ignore normcheck.xml, and nothing in golden/.")
    real = folder.resolve()
    top = next((above for above in (real, *real.parents) if (above / ".git").exists()), real)
    if top != real:
        say(
            f"GitHub looks for workflows only at the top of the checkout, {top}. "
            "Move this one there, and give its steps a working-directory."
        )


def _upgrade(folder: Path, origin: "InstallSource") -> None:
    from normcheck._runners import scaffold

    before = scaffold.upgrade(folder, origin)
    say(f"{folder / scaffold.WORKFLOW} installs {origin.requirement}")
    if origin.requirement not in before:
        say(f"It had: {before}")
    for wheel in sorted(folder.glob(".github/normcheck-*.whl")):
        if wheel != folder / origin.requirement:
            say(f"{wheel} is no longer needed, and can be deleted.")
