"""The defaults of the settings, from normcheck.toml or pyproject.toml."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from normcheck._core.errors import NormcheckError, squash, suggest
from normcheck._jobs.project import OWN_FILE, SHARED_FILE, folders_above, has_our_table
from normcheck._jobs.settings import BLANK, FLAGS, Settings, flag_of, impl_file

_WANTED = {bool: "true or false", int: "a whole number", float: "a number"}
_MISNAMED = (f".{OWN_FILE}", f"{OWN_FILE}.txt", OWN_FILE.capitalize())
_TYPO_SIMILARITY = 0.85  # takes a table that is one letter away from `normcheck`


def with_defaults(flags: Settings, only: Collection[str] | None = None) -> Settings:
    """Fill in what the flags leave unset, from the nearest file in or above this folder.

    With `only`, the keys of other settings are not even checked.
    """
    if flags.no_config:
        return flags
    path, table = _find()
    if path is None:
        return flags
    keys = [key for key in table if only is None or key in only]
    defaults = dict(_read_key(path, key, table[key]) for key in keys)
    if len(defaults) < len(keys):
        twice = next(key for key in keys if "_" in key and key.replace("_", "-") in keys)
        raise NormcheckError(f"{path}: {twice} is given in two spellings. Keep one.")
    flags = replace(flags, config=path, notes=tuple(_passed_over(path, table)))
    if flags.targets or flags.suite:
        defaults = _without(defaults, ["targets", "suite"])
    if flags.answers_from:
        defaults = _without(defaults, [n for n in defaults if FLAGS[n].describes == "launch"])
    own = {_kernel(impl) for impl in defaults.get("impl", ())}
    others = tuple(
        _for_other_impl(replace(flags, impl=(impl,)), defaults)
        for impl in flags.impl
        if own and _kernel(impl) not in own
    )
    if len(others) == len(flags.impl) == 1:
        return others[0]
    return replace(_filled(flags, defaults), of_other_impls=others)


def _without(defaults: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in defaults.items() if name not in names}


def _filled(flags: Settings, defaults: dict[str, Any]) -> Settings:
    unset = frozenset(name for name in defaults if getattr(flags, name) == getattr(BLANK, name))
    changes = {name: defaults[name] for name in unset}
    # Of several values for one key, the last counts.
    changes |= {n: value + getattr(flags, n) for n, value in defaults.items() if FLAGS[n].pairs}
    return replace(flags, **changes, from_file=unset)


def _kernel(impl: str) -> tuple[str, str]:
    """A key that is equal for two ways to name one implementation, as ./k.py and k.py are."""
    file = impl_file(impl)
    return (os.path.realpath(file), impl.replace(file, "", 1)) if file else (impl, "")


def _for_other_impl(flags: Settings, defaults: dict[str, Any]) -> Settings:
    """An implementation that is not the file's gets no options and no excuses from there."""
    lapsed = [name for name in defaults if FLAGS[name].describes and name != "impl"]
    settings = _filled(flags, _without(defaults, lapsed))
    if not lapsed:
        return settings
    keys = ", ".join(flag_of(name).removeprefix("--") for name in lapsed)
    note = (
        f"{flags.config} has {keys} for {', '.join(defaults['impl'])}, "
        f"which {flags.impl[0]} did not get."
    )
    return replace(settings, notes=(*settings.notes, note))


def _find() -> tuple[Path | None, dict[str, Any]]:
    for folder in folders_above():
        if os.path.lexists(own := folder / OWN_FILE):
            return own, _own_table(own)
        if (shared := folder / SHARED_FILE).is_file() and (table := _shared_table(shared)):
            return shared, table
        for path in (folder / name for name in _MISNAMED):
            if path.is_file():
                raise NormcheckError(f"{path} would not be read. Rename it to {OWN_FILE}.")
    return None, {}


def _passed_over(path: Path, table: dict[str, Any]) -> Iterator[str]:
    """Notes on settings that stand where they are not read as settings."""
    heading = re.search(r"^\[(.*\.)?(impl[-_]option)\]", path.read_text("utf-8-sig"), re.MULTILINE)
    for key in table.get(heading[2], ()) if heading else ():
        if key.replace("-", "_") in FLAGS and key not in ("device", "provider"):
            yield (
                f"In {path}, {key} follows the heading of the options, so it is one of them. "
                "If it is meant for normcheck, move it above the heading."
            )
    shared = path.with_name(SHARED_FILE)
    if shared != path and shared.is_file() and has_our_table(shared):
        yield f"[tool.normcheck] in {shared} was not read, as {path} comes first."


def _own_table(path: Path) -> dict[str, Any]:
    """The keys may stand at the top, or under [tool.normcheck] as in the shared file."""
    document = read_toml(path)
    if not (table := _tool_table(path, document)):
        return document
    top = _without(document, ["tool"])
    if twice := sorted(top.keys() & table.keys()):
        raise NormcheckError(f"{path}: {twice[0]} is given twice. Keep one.")
    return top | table


def _shared_table(path: Path) -> dict[str, Any]:
    try:
        document = read_toml(path)
    except NormcheckError:
        if has_our_table(path):
            raise
        return {}  # another tool's broken settings are none of our business
    if table := _tool_table(path, document):
        return table
    for prefix in ("", "tool.", "tools."):
        tables = document.get(prefix.rstrip("."), {}) if prefix else document
        for name, value in tables.items() if isinstance(tables, dict) else ():
            if value and get_close_matches(squash(name), ["normcheck"], 1, _TYPO_SIMILARITY):
                raise NormcheckError(
                    f"{path}: [{prefix}{name}] would not be read. Name it [tool.normcheck]."
                )
    return {}


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise NormcheckError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise NormcheckError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Quoted, a line shows what an editor does not, such as a no-break space.
        line = re.search(r"at line (\d+)", str(error))
        shown = ": " + repr(text.split("\n")[int(line[1]) - 1][:200]) if line else "."
        raise NormcheckError(f"{path} is not valid TOML: {error}{shown}") from error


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
        hint = suggest(key, keys)
        if flag:
            hint = f"{flag_of(name)} can be given only on the command line."
        elif isinstance(value, dict) and not hint.startswith("Did"):
            hint = f"Take the line [{key}] out: the keys stand at the top of the file."
        raise NormcheckError(f"{path}: unknown key '{key}'. {hint}")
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
        given = f'the string "{value}"' if isinstance(value, str) else _as_text(value)
        raise NormcheckError(f"{path}: {key} must be {wanted}, not {given}.")
    if kind is Path:
        return path.parent / value
    file = impl_file(value) if key == "impl" else key == "python" and "/" in value and value
    if not file or path.parent == Path():
        return value
    before, _, after = value.rpartition(file)
    return f"{before}{path.parent / file}{after}"


def _as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
