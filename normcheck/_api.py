"""`generate` and `verify` as functions. They print nothing and read no TOML file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from normcheck._core.limits import Limits
from normcheck._jobs.generate import plan_tasks, write_golden_files
from normcheck._jobs.settings import from_flags
from normcheck._jobs.verify import prepare, verify_target
from normcheck._judge.results import Report

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]


def generate(
    *specs: PathLike, out: PathLike = "golden", suite: Names = (), jobs: int = 1, limit: Names = ()
) -> list[Path]:
    """Write a golden file for each spec, as `normcheck generate` does. Returns their paths."""
    settings = from_flags({"targets": specs, "suite": suite, "limit": limit})
    folder = None if out == "golden" else Path(out)
    tasks = plan_tasks(settings.targets, settings.suite, folder, Limits.parse(settings.limit))
    return [written.path for written in write_golden_files(tasks, jobs)]


def verify(
    *targets: PathLike,
    suite: Names = (),
    impl: PathLike | None = None,
    impl_options: Mapping[str, str] | None = None,
    op: Names = (),
    dtype: Names = (),
    layout: Names = (),
    k: Names = (),
    skip: Names = (),
    max_elements: int | None = None,
    seed: int | None = None,
    allow: Names = (),
    assume: Names = (),
    tight: bool = False,
    allow_unsupported: bool = False,
    require_all: bool = False,
    min_passed: int | None = None,
    known_failures: PathLike | None = None,
    python: PathLike | None = None,
    in_process: bool = False,
    timeout: float | None = None,
    repeat: int = 1,
    results: PathLike | None = None,
    jobs: int = 1,
    limit: Names = (),
) -> Report:
    """Run one implementation over cases, as `normcheck verify` does with the flags of these names.

    The verdict is the report's `exit_status`. Wrong use and unreadable input raise NormcheckError.
    """
    keywords = locals().copy()  # each is the setting of its name, so this has to come first
    options = keywords.pop("impl_options") or {}
    keywords["impl_option"] = [f"{key}={value}" for key, value in options.items()]
    with prepare(from_flags(keywords)) as run:
        return verify_target(run, run.targets[0])
