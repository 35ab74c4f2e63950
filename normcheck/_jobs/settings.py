"""The settings of a run. Flags, TOML keys and printed commands follow from their declarations."""

# ruff: noqa: RUF009 (the calls in Settings make fields, not shared defaults)

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

from normcheck._bounds.error_model import ALLOWANCES, ASSUMPTIONS
from normcheck._core.errors import NormcheckError
from normcheck._core.keywords import many_values, one_value

# The groups. Commands take whole groups of settings, and a rerun repeats whole groups.
CASES = "cases"  # where they come from
FILTERS = "filters"  # which of them
KERNEL = "kernel"  # which implementation, and how it is started
REQUEST = "request"  # what it is told and asked, in a bundle too
ERROR_MODEL = "error model"
VERDICT = "verdict"  # what counts as a failure
REPORTS = "reports"
RUN = "run"  # how normcheck goes about its work


class Flag(NamedTuple):
    group: str
    help: str
    metavar: str | None = None
    spellings: tuple[str, ...] = ()  # by default the setting's name, with dashes
    pairs: bool = False  # KEY=VALUE: a table in the TOML file, to which the flags add
    # These two follow from the setting's type.
    kind: type = str  # of one value
    repeats: bool = False


def _setting(default: object, *flag: Any, **details: Any) -> Any:
    return field(default=default, metadata={"flag": Flag(*flag, **details)})


_one, _many, _switch = partial(_setting, None), partial(_setting, ()), partial(_setting, False)

_MOST_CASES = 2**31 - 1  # a board counts its passes in 32 bits
_SUITE_HELP = "A shipped suite: upstream, standard, large, guards, serving or edge."
_IMPL_HELP = (
    "numpy, torch, onnxruntime, litert, FILE.py[:obj], MODULE:obj, FILE.c, FILE.cpp, "
    "cmd:COMMAND, onnx:FILE.py or dump:PATH. Repeat it in verify to compare."
)
_SCOPE_HELP = "After OP:, DTYPE: or both, it holds only there."


@dataclass(frozen=True)
class Settings:
    targets: tuple[Path, ...] = _many(
        CASES, "Golden files, specs, or folders of either.", "[TARGET]..."
    )
    suite: tuple[str, ...] = _many(CASES, _SUITE_HELP, "NAME")
    op: tuple[str, ...] = _many(FILTERS, "Only this op. Repeat a filter for several values.", "OP")
    dtype: tuple[str, ...] = _many(FILTERS, "Only this dtype of x.", "DTYPE")
    layout: tuple[str, ...] = _many(FILTERS, "Only this layout of x.", "LAYOUT")
    k: tuple[str, ...] = _many(
        FILTERS, "Only ids that contain this; * is the only wildcard.", "PATTERN", spellings=("-k",)
    )
    case: tuple[str, ...] = _many(FILTERS, "Only the case with exactly this id.", "ID")
    skip: tuple[str, ...] = _many(FILTERS, "Leave out the ids that contain this.", "PATTERN")
    max_elements: int | None = _one(FILTERS, "Only cases whose x has at most N elements.", "N")
    shard: str | None = _one(RUN, "Only the I-th of N equal shares.", "I/N")
    seed: int | None = _one(CASES, "Replace the seed of every spec.", "N")
    limit: tuple[str, ...] = _many(
        CASES, "Raise a limit, as in cases=200000.", "NAME=VALUE", pairs=True
    )

    impl: tuple[str, ...] = _many(KERNEL, _IMPL_HELP, "IMPL")
    impl_option: tuple[str, ...] = _many(
        REQUEST, "A setting of the kernel's own, such as tile=64.", "KEY=VALUE", pairs=True
    )
    device: str | None = _one(REQUEST, "torch's device, such as cuda.", "DEVICE")
    provider: str | None = _one(REQUEST, "ONNX Runtime's provider.", "NAME")
    python: str | None = _one(KERNEL, "The interpreter that runs a Python kernel.", "PATH")
    in_process: bool = _switch(KERNEL, "Run a Python kernel unisolated, for a debugger.")
    timeout: float | None = _one(KERNEL, "The time limit for one case.", "SECONDS")
    repeat: int | None = _one(REQUEST, "Run each case N times and demand equal outputs.", "N")
    answers_from: Path | None = _one(
        KERNEL, "Judge the answers to a bundle made by `export`.", "DIR", spellings=("--from",)
    )
    jobs: int | None = _one(
        RUN,
        "Use N cores, or all for 0. Default: by the amount of work.",
        "N",
        spellings=("--jobs", "-j"),
    )

    allow: tuple[str, ...] = _many(
        ERROR_MODEL, f"Widen the bound for: {', '.join(ALLOWANCES)}. {_SCOPE_HELP}", "NAME"
    )
    assume: tuple[str, ...] = _many(
        ERROR_MODEL, f"Narrow the bound for: {', '.join(ASSUMPTIONS)}. {_SCOPE_HELP}", "NAME"
    )
    tight: bool = _switch(ERROR_MODEL, "Use the tighter, layout-aware bound.")
    allow_unsupported: bool = _switch(VERDICT, "Accept unsupported cases in your own specs.")
    allow_inconclusive: bool = _switch(VERDICT, "Accept inconclusive cases in your own specs.")
    require_all: bool = _switch(VERDICT, "Fail every unsupported case.")
    min_passed: int | None = _one(VERDICT, "End with status 2 if fewer cases pass.", "N")
    known_failures: Path | None = _one(
        VERDICT, "Count the failures that it lists as known.", "FILE"
    )

    verbose: bool = _switch(REPORTS, "List everything, one by one.", spellings=("--verbose", "-v"))
    json: Path | None = _one(REPORTS, "Write the report as JSON.", "FILE")
    junit: Path | None = _one(REPORTS, "Write the report as JUnit XML.", "FILE")
    markdown: Path | None = _one(
        REPORTS, "Write the report as Markdown, for a job summary.", "FILE"
    )
    html: Path | None = _one(REPORTS, "Write the report as one page, with pictures.", "FILE")
    results: Path | None = _one(REPORTS, "Keep the outputs in HDF5, for `diff`.", "FILE")
    write_known_failures: Path | None = _one(
        REPORTS, "Add this run's failures to that list.", "FILE"
    )

    no_config: bool = _switch(RUN, "Take no defaults from a TOML file.")

    config: Path | None = None  # the file that gave the defaults
    from_file: frozenset[str] = frozenset()  # the settings that only it gave
    notes: tuple[str, ...] = ()  # on the keys that were not applied
    # The file's options and known failures are for its own kernel. Each other --impl has its
    # settings here, without them.
    of_other_impls: tuple["Settings", ...] = ()
    source: str = ""  # what reports call the cases, if the paths of the targets would mislead
    on_slow: Callable[[str, float], None] | None = None  # told of a case that takes long

    def __post_init__(self) -> None:
        for name in ("python", "device", "provider"):
            if getattr(self, name) == "":
                raise NormcheckError(
                    f"{flag_of(name)} is empty, as after an unset shell variable. "
                    "Give it a value, or leave it out."
                )
        if self.min_passed is not None and not 0 <= self.min_passed <= _MOST_CASES:
            raise NormcheckError(f"--min-passed takes a number of cases, not {self.min_passed}.")

    def for_impl(self, impl: str) -> "Settings":
        """The settings that hold for one of the run's implementations."""
        own = replace(self, impl=(impl,) if self.impl else ())
        return next((other for other in self.of_other_impls if other.impl == (impl,)), own)

    def without(self, *unwanted: str) -> "Settings":
        """A copy in which these settings, or groups of settings, are unset."""
        return replace(self, **{name: getattr(BLANK, name) for name in names_of(*unwanted)})


def _flag(setting: Field[Any]) -> Flag:
    flag: Flag = setting.metadata["flag"]
    hint: Any = setting.type
    return flag._replace(
        spellings=flag.spellings or ("--" + setting.name.replace("_", "-"),),
        kind=get_args(hint)[0] if get_args(hint) else hint,
        repeats=get_origin(hint) is tuple,
    )


BLANK = Settings()
FLAGS = {setting.name: _flag(setting) for setting in fields(Settings) if setting.metadata}


def names_of(*wanted: str, but: Collection[str] = ()) -> list[str]:
    """The settings of these groups and of these names, in the order of their declaration."""
    chosen = (name for name, flag in FLAGS.items() if flag.group in wanted or name in wanted)
    return [name for name in chosen if name not in but]


# The settings that can change a run's outputs or statuses, besides its cases and its kernel.
CHANGING_THE_OUTCOME = names_of(
    "seed", FILTERS, "shard", KERNEL, REQUEST, ERROR_MODEL, VERDICT, but=["impl"]
)


def flag_of(name: str) -> str:
    return FLAGS[name].spellings[0]


def from_flags(values: Mapping[str, Any]) -> Settings:
    """Settings from values by name. None means unset, and one name may stand for a list of one."""
    given: dict[str, Any] = {
        name: (many_values if FLAGS[name].repeats else one_value)(name, value, FLAGS[name].kind)
        for name, value in values.items()
        if value is not None
    }
    return Settings(**given)


def as_words(settings: Settings, names: Iterable[str]) -> list[str]:
    """The settings of these names, as the words of a command."""
    words = []
    for name in names:
        setting = getattr(settings, name)
        for value in setting if FLAGS[name].repeats else [setting]:
            if name == "targets":
                words.append(f"./{value}" if str(value).startswith("-") else str(value))
            elif value is True:
                words.append(flag_of(name))
            elif value is not None and value is not False:
                words += [flag_of(name), str(value)]
    return words


def impl_file(impl: str) -> str | None:
    """The file or folder in an implementation's name, if it has one."""
    named = re.fullmatch(r"dump:(.+)|(?!cmd:)(?:onnx:)?(.+\.(?:py|c|cc|cpp|cxx))(?::[\w.]+)?", impl)
    return named and (named[1] or named[2])
