"""The project that a command runs in: its folders of cases, and the defaults of its settings.

The defaults stand in normcheck.toml or pyproject.toml. The command line and pytest read them; the
Python functions do not. A setting that is silently passed over could turn a run green, so whatever
looks like one and would not be read gets an error or a note.
"""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from normcheck._core.errors import NormcheckError, squash, suggest
from normcheck._jobs.settings import BLANK, FLAGS, Settings, flag_of, impl_file

_OWN_FILE, _SHARED_FILE = "normcheck.toml", "pyproject.toml"
_MISNAMED = (f".{_OWN_FILE}", f"{_OWN_FILE}.txt", _OWN_FILE.capitalize())
_OUR_TABLE = re.compile(rb"""^\s*\[?\s*tool\s*\.\s*["']?normcheck\b""", re.MULTILINE)
_TYPO_SIMILARITY = 0.85  # takes a table that is one letter away from `normcheck`
_WANTED = {bool: "true or false", int: "a whole number", float: "a number"}

_ONLY_FLAGS = ("shard", "answers_from", "write_known_failures", "no_config")
# These keys say how the file's own `impl` is started, so they lapse beside --from.
_OF_THE_LAUNCH = ("device", "provider", "python", "in_process")
# And these lapse beside another --impl.
_OF_THE_KERNEL = (*_OF_THE_LAUNCH, "impl_option", "known_failures")


class Project(NamedTuple):
    root: Path  # from the current folder

    @property
    def specs(self) -> Path:
        return self.root / "specs"

    @property
    def golden(self) -> Path:
        return self.root / "golden"


def find_project() -> Project:
    """The nearest folder with settings or with both folders of cases; else the current one.

    Elsewhere than here, a lone specs/ or golden/ may well be another tool's.
    """
    for project in map(Project, folders_above()):
        enough = any if project.root == Path() else all
        has_folders = enough(path.is_dir() for path in (project.specs, project.golden))
        if has_folders or settings_files(project.root):
            return project
    return Project(Path())


def folders_above() -> Iterator[Path]:
    """The current folder and those above it, up to the top of the Git checkout."""
    start = Path.cwd()
    for above in (start, *start.parents):
        yield Path(os.path.relpath(above))
        if (above / ".git").exists():
            return


def settings_files(folder: Path) -> list[Path]:
    """The files in a folder that are meant to hold our settings, whether or not they parse."""
    own, shared = folder / _OWN_FILE, folder / _SHARED_FILE
    files = [own] if own.is_file() else []
    return (
        [*files, shared] if shared.is_file() and _OUR_TABLE.search(shared.read_bytes()) else files
    )


def with_defaults(flags: Settings, only: Collection[str] | None = None) -> Settings:
    """Fill in what the flags leave unset, from the nearest file in or above this folder.

    With `only`, the keys of other settings are not even checked.

    Some of the file's keys describe its own kernel, and must not reach one that --impl names in its
    place. Each such kernel gets settings of its own, which `Settings.for_impl` finds.
    """
    if flags.no_config or not (found := _nearest_table()):
        return flags
    path, table = found
    keys = [key for key in table if only is None or key in only]
    defaults = dict(_read_key(path, key, table[key]) for key in keys)
    if len(defaults) < len(keys):
        twice = next(key for key in keys if "_" in key and key.replace("_", "-") in keys)
        raise NormcheckError(f"{path}: {twice} is given in two spellings. Keep one.")
    flags = replace(flags, config=path, notes=tuple(_passed_over(path, table)))
    if flags.targets or flags.suite:
        defaults = _without(defaults, ["targets", "suite"])
    if flags.answers_from:
        defaults = _without(defaults, ["impl", *_OF_THE_LAUNCH])
    own = {_kernel(impl) for impl in defaults.get("impl", ())}
    foreign = (impl for impl in flags.impl if own and _kernel(impl) not in own)
    others = tuple(_for_other_impl(flags, impl, defaults) for impl in foreign)
    if len(others) == len(flags.impl) == 1:  # the run has no other kernel
        return others[0]
    return replace(_filled(flags, defaults), of_other_impls=others)


def _without(defaults: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in defaults.items() if name not in names}


def _filled(flags: Settings, defaults: dict[str, Any]) -> Settings:
    """A flag replaces its default, except that KEY=VALUE pairs are added to it."""
    unset = frozenset(name for name in defaults if getattr(flags, name) == getattr(BLANK, name))
    changes = {name: defaults[name] for name in unset}
    # The flags' pairs come last, and so win.
    changes |= {n: value + getattr(flags, n) for n, value in defaults.items() if FLAGS[n].pairs}
    return replace(flags, **changes, from_file=unset)


def _kernel(impl: str) -> tuple[str, str]:
    """A key that is equal for two ways to name one implementation, as ./k.py and k.py are."""
    file = impl_file(impl)
    return (os.path.realpath(file), impl.replace(file, "", 1)) if file else (impl, "")


def _for_other_impl(flags: Settings, impl: str, defaults: dict[str, Any]) -> Settings:
    """An implementation that is not the file's gets no options and no excuses from there."""
    notes = flags.notes
    if lapsed := ", ".join(name.replace("_", "-") for name in defaults if name in _OF_THE_KERNEL):
        own = ", ".join(defaults["impl"])
        notes += (f"{flags.config} has {lapsed} for {own}, which {impl} did not get.",)
    return _filled(replace(flags, impl=(impl,), notes=notes), _without(defaults, _OF_THE_KERNEL))


def _nearest_table() -> tuple[Path, dict[str, Any]] | None:
    for folder in folders_above():
        if os.path.lexists(own := folder / _OWN_FILE):
            return own, _own_table(own)
        if (shared := folder / _SHARED_FILE).is_file() and (table := _shared_table(shared)):
            return shared, table
        for name in _MISNAMED:
            if (path := folder / name).is_file():
                raise NormcheckError(f"{path} would not be read. Rename it to {_OWN_FILE}.")
    return None


def _passed_over(path: Path, table: dict[str, Any]) -> Iterator[str]:
    """Notes on settings that stand where they are not read as settings."""
    heading = re.search(r"^\[(.*\.)?(impl[-_]option)\]", path.read_text("utf-8-sig"), re.MULTILINE)
    for key in table.get(heading[2], ()) if heading else ():
        if key.replace("-", "_") in FLAGS and key not in ("device", "provider"):
            yield (
                f"In {path}, {key} follows the heading of the options, so it is one of them. "
                "If it is meant for normcheck, move it above the heading."
            )
    for shared in settings_files(path.parent)[1:]:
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
    """Our table in pyproject.toml. One with nearly its name, such as [normcheck], is refused."""
    try:
        document = read_toml(path)
    except NormcheckError:
        if path in settings_files(path.parent):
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


def _tool_table(path: Path, document: dict[str, Any]) -> dict[str, Any]:
    tools = document.get("tool")
    table = tools.get("normcheck", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise NormcheckError(f"{path}: tool.normcheck must be a table: [tool.normcheck].")
    return table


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


def _read_key(path: Path, key: str, value: Any) -> tuple[str, Any]:
    name = key.replace("-", "_")
    if name in _ONLY_FLAGS:
        raise NormcheckError(f"{path}: {flag_of(name)} can be given only on the command line.")
    if (flag := FLAGS.get(name)) is None:
        hint = suggest(key, (each.replace("_", "-") for each in _without(FLAGS, _ONLY_FLAGS)))
        if isinstance(value, dict):
            hint = f"Take the line [{key}] out if it heads our keys, which stand at the top. {hint}"
        raise NormcheckError(f"{path}: unknown key '{key}'. {hint}")
    if not flag.repeats:
        return name, _read_value(path, key, flag.kind, value)
    if flag.pairs and isinstance(value, dict):
        value = [f"{option}={_as_text(setting)}" for option, setting in value.items()]
    values = value if isinstance(value, list) else [value]
    return name, tuple(_read_value(path, key, flag.kind, item) for item in values)


def _read_value(path: Path, key: str, kind: type, value: Any) -> Any:
    """Check a value's type, and make any path in it lead from the file's folder."""
    accepted = {Path: (str,), float: (int, float)}.get(kind, (kind,))
    if type(value) not in accepted:
        wanted = _WANTED.get(kind, "a string in quotes")
        given = f'the string "{value}"' if isinstance(value, str) else _as_text(value)
        raise NormcheckError(f"{path}: {key} must be {wanted}, not {given}.")
    if kind is Path:
        return path.parent / value
    file = impl_file(value) if key == "impl" else None
    if key == "python" and "/" in value:  # a bare name is looked for on the PATH
        file = value
    if not file or path.parent == Path():
        return value
    before, _, after = value.rpartition(file)
    return f"{before}{path.parent / file}{after}"


def _as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
