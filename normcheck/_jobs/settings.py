"""The settings of a run, and their defaults from normcheck.toml or pyproject.toml."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, get_args, get_origin

from normcheck._core.errors import NormcheckError, suggest


@dataclass(frozen=True)
class Settings:
    """Each field is the flag of its name."""

    targets: tuple[Path, ...] = ()
    suite: tuple[str, ...] = ()
    op: tuple[str, ...] = ()
    dtype: tuple[str, ...] = ()
    layout: tuple[str, ...] = ()
    k: tuple[str, ...] = ()
    case: tuple[str, ...] = ()
    seed: int | None = None
    shard: str | None = None
    limit: tuple[str, ...] = ()

    impl: tuple[str, ...] = ()
    impl_option: tuple[str, ...] = ()
    device: str | None = None
    provider: str | None = None
    python: str | None = None
    in_process: bool = False
    timeout: float | None = None
    repeat: int | None = None
    answers_from: Path | None = None
    jobs: int | None = None

    allow: tuple[str, ...] = ()
    tight: bool = False
    allow_unsupported: bool = False
    require_all: bool = False
    known_failures: Path | None = None

    verbose: bool = False
    json: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None
    html: Path | None = None
    results: Path | None = None
    write_known_failures: Path | None = None

    config: Path | None = None  # the file that gave the defaults


_FOR_ONE_RUN = ("shard", "answers_from", "write_known_failures", "config")
_TYPES = {field.name: field.type for field in fields(Settings) if field.name not in _FOR_ONE_RUN}
_WANTED = {bool: "true or false", int: "a whole number", float: "a number"}


def from_flags(flags: Mapping[str, Any]) -> Settings:
    """Settings from values by field name, where None or an empty list means unset."""
    names = {field.name for field in fields(Settings)}
    given = {name: value for name, value in flags.items() if name in names and value is not None}
    given |= {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
    return Settings(**given)


def with_defaults(settings: Settings) -> Settings:
    """Fill in what the flags leave unset, from the nearest file in or above this folder."""
    path, table = _find(Path.cwd())
    if path is None:
        return settings
    defaults = dict(_read_key(path, key, value) for key, value in table.items())
    if settings.targets or settings.suite:
        defaults.pop("targets", None)
        defaults.pop("suite", None)
    for name in _misfits(settings, defaults.get("impl", ())):
        defaults.pop(name, None)
    # Of several values for one key, the last counts.
    joined = {n: defaults.pop(n, ()) + getattr(settings, n) for n in ("impl_option", "limit")}
    blank = Settings()
    unset = {n: v for n, v in defaults.items() if getattr(settings, n) == getattr(blank, n)}
    return replace(settings, **unset, **joined, config=path)


def as_words(settings: Settings, names: Iterable[str]) -> list[str]:
    """The targets and the settings of these names, as the words of a command."""
    words = [f"./{path}" if str(path).startswith("-") else str(path) for path in settings.targets]
    for name in names:
        setting = getattr(settings, name)
        for value in setting if isinstance(setting, tuple) else [setting]:
            if value is not None and value is not False:
                words += [flag_of(name)] if value is True else [flag_of(name), str(value)]
    return words


def flag_of(name: str) -> str:
    return {"k": "-k", "answers_from": "--from"}.get(name, "--" + name.replace("_", "-"))


def impl_file(impl: str) -> str | None:
    """The source file in an implementation's name, if it has one."""
    named = re.fullmatch(r"(?!cmd:)(.+\.(?:py|c|cc|cpp|cxx))(?::[\w.]+)?", impl)
    return named[1] if named else None


def _misfits(settings: Settings, configured: tuple[str, ...]) -> tuple[str, ...]:
    """The keys that describe the configured implementation, where the flags name another."""
    how_it_runs = ("impl", "device", "provider", "python", "in_process")
    known = {os.path.normpath(impl) for impl in configured}
    if known and any(os.path.normpath(impl) not in known for impl in settings.impl):
        return (*how_it_runs, "impl_option", "known_failures")
    return how_it_runs if settings.answers_from else ()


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
    if name not in _TYPES:
        keys = [name.replace("_", "-") for name in _TYPES]
        raise NormcheckError(f"{path}: unknown key '{key}'. {suggest(key, keys)}")
    kind = (get_args(_TYPES[name]) or (_TYPES[name],))[0]
    if get_origin(_TYPES[name]) is not tuple:
        return name, _read_value(path, key, kind, value)
    if isinstance(value, dict) and name in ("impl_option", "limit"):
        value = [f"{option}={_as_text(setting)}" for option, setting in value.items()]
    values = value if isinstance(value, list) else [value]
    return name, tuple(_read_value(path, key, kind, item) for item in values)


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
