"""The files that `normcheck init` starts a project with."""

import io
import json
import os
import shlex
import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from normcheck._core.errors import NormcheckError

TEMPLATES = Path(__file__).parent / "templates"
KERNELS = {"python": "kernels.py", "c": "kernel.c"}
SPEC, GITIGNORE = "specs/my_layer_norm.yaml", ".gitignore"
WORKFLOW = ".github/workflows/normcheck.yml"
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
    # A JSON string is a YAML string, whatever the path holds.
    install = json.dumps(shlex.join(["pip", "install", source.requirement]), ensure_ascii=False)
    files = {
        kernel: fill_template(kernel),
        SPEC: fill_template("spec.yaml"),
        "normcheck.toml": fill_template("normcheck.toml", kernel=kernel),
        WORKFLOW: fill_template("workflow.yml", install=install),
        GITIGNORE: fill_template("gitignore"),
    }
    return files | ({source.requirement: source.wheel} if source.wheel else {})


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
    written: list[Path] = []
    try:
        for name, contents in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                written.append(folder / name)
                file.write(contents)
    except OSError as error:
        for path in written:
            path.unlink()
        place = error.filename or folder
        raise NormcheckError(f"cannot write {place}: {error.strerror}. No file was kept.") from None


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


def _repack(distribution: metadata.Distribution) -> bytes:
    """A wheel of the installed files, as the wheel or folder that they came from may be gone."""
    contents, record = io.BytesIO(), []
    with zipfile.ZipFile(contents, "w", zipfile.ZIP_DEFLATED) as wheel:
        for file in distribution.files or ():
            if file.hash and file.parts[0] != ".." and file.name not in _MADE_BY_THE_INSTALLER:
                wheel.writestr(str(file), file.read_binary())
                record.append(f"{file},{file.hash.mode}={file.hash.value},{file.size}\n")
        name = f"normcheck-{distribution.version}.dist-info/RECORD"
        wheel.writestr(name, "".join([*record, f"{name},,\n"]))
    return contents.getvalue()
