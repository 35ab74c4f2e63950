"""The defaults of the settings, from normcheck.toml or pyproject.toml."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from normcheck._core.errors import NormcheckError, suggest
from normcheck._jobs.settings import BLANK, FLAGS, Settings, impl_file

_WANTED = {bool: "true or false", int: "a whole number", float: "a number"}


def with_defaults(settings: Settings) -> Settings:
    """Fill in what the flags leave unset, from the nearest file in or above this folder."""
    if settings.no_config:
        return settings
    path, table = _find(Path.cwd())
    if path is None:
        return settings
    defaults = dict(_read_key(path, key, value) for key, value in table.items())
    for name in _overruled(settings, defaults.get("impl", ())):
        defaults.pop(name, None)
    changes = {}
    for name, default in defaults.items():
        given = getattr(settings, name)
        if FLAGS[name].pairs:
            changes[name] = default + given  # of several values for one key, the last counts
        elif given == getattr(BLANK, name):
            changes[name] = default
    return replace(settings, **changes, config=path)


def _overruled(settings: Settings, configured: tuple[str, ...]) -> list[str]:
    """The file's keys that do not apply, as the flags name other cases or another kernel."""
    names = ["targets", "suite"] if settings.targets or settings.suite else []
    known = {os.path.normpath(impl) for impl in configured}
    if known and any(os.path.normpath(impl) not in known for impl in settings.impl):
        names += [name for name, flag in FLAGS.items() if flag.describes]
    elif settings.answers_from:
        names += [name for name, flag in FLAGS.items() if flag.describes == "launch"]
    return names


def _find(start: Path) -> tuple[Path | None, dict[str, Any]]:
    for folder in (Path(os.path.relpath(above)) for above in (start, *start.parents)):
        if (own := folder / "normcheck.toml").is_file():
            document = read_toml(own)
            return own, _tool_table(own, document) or document
        shared = folder / "pyproject.toml"
        # Another tool's broken settings are none of our business.
        ours = shared.is_file() and b"normcheck" in shared.read_bytes()
        if ours and (table := _tool_table(shared, read_toml(shared))):
            return shared, table
        if (folder / ".git").exists():
            break
    return None, {}


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise NormcheckError(f"cannot read {path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise NormcheckError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def _tool_table(path: Path, document: dict[str, Any]) -> dict[str, Any]:
    tools = document.get("tool")
    table = tools.get("normcheck", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise NormcheckError(f"{path}: tool.normcheck must be a table: [tool.normcheck].")
    return table


def _read_key(path: Path, key: str, value: Any) -> tuple[str, Any]:
    name = key.replace("-", "_")
    flag = FLAGS.get(name)
    if flag is None or not flag.in_file:
        keys = [name.replace("_", "-") for name, flag in FLAGS.items() if flag.in_file]
        raise NormcheckError(f"{path}: unknown key '{key}'. {suggest(key, keys)}")
    if not flag.repeats:
        return name, _read_value(path, key, flag.kind, value)
    if flag.pairs and isinstance(value, dict):
        value = [f"{option}={_as_text(setting)}" for option, setting in value.items()]
    values = value if isinstance(value, list) else [value]
    return name, tuple(_read_value(path, key, flag.kind, item) for item in values)


def _read_value(path: Path, key: str, kind: type, value: Any) -> Any:
    accepted = {Path: (str,), float: (int, float)}.get(kind, (kind,))
    if type(value) not in accepted:
        wanted = _WANTED.get(kind, "a string in quotes")
        raise NormcheckError(f"{path}: {key} must be {wanted}, not {_as_text(value)}.")
    if kind is Path:
        return path.parent / value
    is_path = (key == "impl" and impl_file(value)) or (key == "python" and "/" in value)
    return str(path.parent / value) if is_path and path.parent != Path() else value


def _as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
