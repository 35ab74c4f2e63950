"""`generate` and `verify` as functions. They print nothing and read no TOML file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from normcheck._core.limits import Limits
from normcheck._jobs.generate import plan_tasks, write_golden_files
from normcheck._jobs.settings import Settings
from normcheck._jobs.verify import prepare, verify_target
from normcheck._judge.results import Report

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Iterable[str]


def generate(
    *specs: PathLike, out: PathLike = "golden", suite: Names = (), jobs: int = 1, limit: Names = ()
) -> list[Path]:
    """Write a golden file for each spec, as `normcheck generate` does. Returns their paths."""
    paths = [Path(spec) for spec in specs]
    tasks = plan_tasks(paths, _names(suite), Path(out), Limits.parse(_names(limit)))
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
    seed: int | None = None,
    allow: Names = (),
    tight: bool = False,
    allow_unsupported: bool = False,
    require_all: bool = False,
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
    settings = Settings(
        targets=tuple(map(Path, targets)),
        suite=_names(suite),
        impl=() if impl is None else (os.fspath(impl),),
        impl_option=tuple(f"{key}={value}" for key, value in (impl_options or {}).items()),
        op=_names(op),
        dtype=_names(dtype),
        layout=_names(layout),
        k=_names(k),
        seed=seed,
        allow=_names(allow),
        tight=tight,
        allow_unsupported=allow_unsupported,
        require_all=require_all,
        known_failures=None if known_failures is None else Path(known_failures),
        python=None if python is None else os.fspath(python),
        in_process=in_process,
        timeout=timeout,
        repeat=repeat,
        results=None if results is None else Path(results),
        jobs=jobs,
        limit=_names(limit),
    )
    with prepare(settings) as run:
        return verify_target(run, run.targets[0])


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
