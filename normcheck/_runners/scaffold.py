"""The files that `normcheck init` starts a project with."""

import io
import json
import os
import re
import shlex
import zipfile
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from normcheck._core.errors import NormcheckError
from normcheck._core.output_files import OutputFile, OutputKind, encoded, replacing, writing

TEMPLATES = Path(__file__).parent / "templates"
KERNELS = {"python": "kernels.py", "c": "kernel.c"}
SPEC, GITIGNORE = "specs/my_layer_norm.yaml", ".gitignore"
WORKFLOW = ".github/workflows/normcheck.yml"
# A step that installs one thing, whose name may be in the shell's quotes.
_INSTALL_STEP = re.compile(
    rb"""^[ \t-]*run:[ \t]*(?P<command>("?)pip install (?:'[^'\n]*'|[^\s"']+)\2)"""
    rb"""[ \t]*(?:#.*)?\r?$""",
    re.MULTILINE,
)
_MADE_BY_THE_INSTALLER = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json")


class InstallSource(NamedTuple):
    """Where CI installs normcheck from."""

    requirement: str
    wheel: bytes = b""  # to be kept in the project, at `requirement`
    is_local: bool = False  # a path of this machine, which CI may not have


def fill_template(name: str, **values: str) -> bytes:
    text = (TEMPLATES / name).read_text(encoding="utf-8")
    for key, value in values.items():
        text = text.replace(f"@{key.upper()}@", value)
    return text.encode("utf-8", "backslashreplace")


def starter_files(language: str, source: InstallSource) -> dict[str, bytes]:
    kernel = KERNELS[language]
    files = {
        kernel: fill_template(kernel),
        SPEC: fill_template("spec.yaml"),
        "normcheck.toml": fill_template("normcheck.toml", kernel=kernel),
        WORKFLOW: fill_template("workflow.yml", install=_install_command(source)),
        GITIGNORE: fill_template("gitignore"),
    }
    return files | ({source.requirement: source.wheel} if source.wheel else {})


def _install_command(source: InstallSource) -> str:
    # A JSON string is a YAML string, whatever the path holds.
    return json.dumps(shlex.join(["pip", "install", source.requirement]), ensure_ascii=False)


def upgrade(folder: Path, source: InstallSource) -> str:
    """Make a project's workflow install `source`, and return the command that it had instead.

    The workflow is the user's by now, so nothing but that command changes.
    """
    workflow, command = folder / WORKFLOW, _install_command(source)
    text = workflow.read_bytes() if workflow.is_file() else b""
    installs = list(_INSTALL_STEP.finditer(text))
    # `init --source` may have been given a place that does not have our name.
    ours = [step for step in installs if b"normcheck" in step["command"]] or [
        step for step in installs if step["command"].startswith(b'"') and len(installs) == 1
    ]
    if not ours:
        raise NormcheckError(
            f"{workflow} has no step that installs normcheck alone, as `init` wrote it, so nothing "
            f"was changed. Name the project's folder, or put this in your CI: {command}"
        )
    for step in reversed(ours):
        text = text[: step.start("command")] + encoded(command) + text[step.end("command") :]
    with replacing(workflow) as pending, ExitStack() as first:
        with writing(workflow):
            pending.write_bytes(text)
        if source.wheel:
            same = OutputKind("this wheel", lambda path: path.read_bytes() == source.wheel)
            OutputFile("--upgrade", folder / source.requirement, same).stage(source.wheel, first)
    return ours[0]["command"].decode(errors="replace").strip('"')


def write_new_files(folder: Path, files: dict[str, bytes]) -> None:
    """Write all of them or none, and replace nothing."""
    taken = [str(folder / name) for name in files if os.path.lexists(folder / name)]
    settings = folder / "pyproject.toml"
    if settings.is_file() and b"[tool.normcheck" in settings.read_bytes():
        taken.append(f"[tool.normcheck] in {settings}")
    if taken:
        raise NormcheckError(
            f"already there: {', '.join(taken)}. Nothing was written; "
            "give another folder, as in `normcheck init demo`."
        )
    with ExitStack() as undo:
        for name, contents in files.items():
            with writing(path := folder / name):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    undo.callback(path.unlink)
                    file.write(contents)
        undo.pop_all()


def installed_source() -> InstallSource:
    """The origin of this normcheck, in a form that another machine can install."""
    try:
        return source_of(metadata.distribution("normcheck"))
    except metadata.PackageNotFoundError:
        return InstallSource(str(TEMPLATES.parents[2]), is_local=True)


def source_of(distribution: metadata.Distribution) -> InstallSource:
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    url = origin.get("url", "file:")
    if origin.get("dir_info", {}).get("editable"):
        return InstallSource(unquote(urlsplit(url).path), is_local=True)
    if url.startswith("file:"):
        wheel = f".github/normcheck-{distribution.version}-py3-none-any.whl"
        return InstallSource(wheel, _repack(distribution))
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    inner = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return InstallSource(url + inner)


def _undated(name: str) -> zipfile.ZipInfo:
    """So that one installation always gives the same wheel."""
    member = zipfile.ZipInfo(name)
    member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
    return member


def _repack(distribution: metadata.Distribution) -> bytes:
    """A wheel of the installed files, as the wheel or folder that they came from may be gone."""
    contents, record = io.BytesIO(), []
    with zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED) as wheel:
        for file in distribution.files or ():
            if file.hash and file.parts[0] != ".." and file.name not in _MADE_BY_THE_INSTALLER:
                wheel.writestr(_undated(str(file)), file.read_binary())
                record.append(f"{file},{file.hash.mode}={file.hash.value},{file.size}\n")
        name = f"normcheck-{distribution.version}.dist-info/RECORD"
        wheel.writestr(_undated(name), "".join([*record, f"{name},,\n"]))
    return contents.getvalue()
