"""`generate` and `verify` as functions. They print nothing and read no TOML file."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from normcheck._api.functions import verify_functions
from normcheck._arrays.in_memory import dtype_name, is_torch_module
from normcheck._core.errors import NormcheckError
from normcheck._core.keywords import advising_keywords, flattened, one_value
from normcheck._core.limits import Limits
from normcheck._jobs.generate import plan_tasks, write_golden_files
from normcheck._jobs.settings import Settings, from_flags
from normcheck._jobs.verify import prepare, verify_target
from normcheck._judge.results import Report as PlainReport
from normcheck._reports.python_report import Report

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]
Names: TypeAlias = str | Iterable[str]
Kernels: TypeAlias = Callable[..., Any] | Mapping[str, Callable[..., Any]] | ModuleType


def generate(
    *specs: Paths, out: PathLike = "golden", suite: Names = (), jobs: int = 1, limit: Names = ()
) -> list[Path]:
    """Write a golden file for each spec, as `normcheck generate` does. Returns their paths."""
    settings = from_flags({"targets": specs, "suite": suite, "limit": limit, "jobs": jobs})
    folder = None if out == "golden" else one_value("out", out, Path)
    tasks = plan_tasks(settings.targets, settings.suite, folder, Limits.parse(settings.limit))
    return [written.path for written in write_golden_files(tasks, settings.jobs)]


@advising_keywords()
def verify(
    *targets: Paths,
    suite: Names = (),
    impl: PathLike | Kernels | None = None,
    reference: Callable[..., Any] | None = None,
    example: Any = None,
    backward: bool = False,
    declines: type[Exception] | tuple[type[Exception], ...] = (),
    impl_options: Mapping[str, str] | None = None,
    op: Names = (),
    dtype: Any = (),
    layout: Names = (),
    k: Names = (),
    skip: Names = (),
    max_elements: int | None = None,
    seed: int | None = None,
    allow: Names = (),
    assume: Names = (),
    tight: bool = False,
    allow_unsupported: bool = False,
    allow_inconclusive: bool = False,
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

    `impl` may also be a function, a dict of functions by op, or a torch module.

    With a torch `reference`, the op is its formula, and `impl` is called as it is. `example` has
    the arguments of one call, whose sizes and data are then varied. `backward` has the gradients
    judged too. `declines` names the exceptions by which the kernel refuses a size.

    The verdict is the report's `exit_status`. Wrong use and unreadable input raise NormcheckError.
    """
    keywords = locals().copy()  # each is the setting of its name, so this has to come first
    options = keywords.pop("impl_options") or {}
    if not isinstance(options, Mapping):
        raise NormcheckError('`impl_options` takes a dict, such as {"variance": "one-pass"}.')
    keywords["dtype"] = [dtype_name(each) for each in flattened(dtype)]
    keywords["impl_option"] = [f"{key}={value}" for key, value in options.items()]
    for name in ("reference", "example", "backward", "declines"):
        del keywords[name]
    if reference is not None:
        from normcheck._api.references import verify_against

        del keywords["impl"]
        return verify_against(impl, reference, example, backward, declines, from_flags(keywords))
    if example is not None or backward or declines:
        raise NormcheckError("`example`, `backward` and `declines` need a `reference`. Add one.")
    if isinstance(impl, str | os.PathLike | list | tuple | None):
        return Report.of(_verify_named(from_flags(keywords)))
    settings = from_flags(keywords | {"impl": None, "in_process": True})
    for name in ("python", "timeout"):
        if getattr(settings, name):
            raise NormcheckError(
                f"`{name}` needs a kernel in a process of its own, and an object runs in this "
                'one. Name its file instead, as in impl="kernels.py".'
            )
    verify_object = _verify_module if is_torch_module(impl) else verify_functions
    return Report.of(verify_object(impl, settings))


def _verify_named(settings: Settings) -> PlainReport:
    if len(settings.impl) > 1:
        raise NormcheckError(
            f"`impl` is {len(settings.impl)} implementations, and a report is of one. "
            "Call `verify` once for each."
        )
    with prepare(settings, greet=True) as run:
        return verify_target(run, run.targets[0])


def _verify_module(module: Any, settings: Settings) -> PlainReport:
    from normcheck._models.as_kernel import ModuleKernel

    kernel, name = ModuleKernel(module), type(module).__name__
    settings = replace(
        settings,
        impl=(f"{name}()",),
        op=settings.op or (kernel.op.name,),
        device=None if kernel.device == "cpu" else kernel.device,
    )
    with tempfile.TemporaryDirectory(prefix="normcheck-") as folder:
        if not (settings.targets or settings.suite):
            spec = Path(folder) / f"{name}.yaml"
            spec.write_text(kernel.spec(settings.dtype), encoding="utf-8")
            # These cases are ours, and as in a shipped suite, a few may have a wide bound.
            settings = replace(
                settings, targets=(spec,), source="hard data", allow_inconclusive=True
            )
        with prepare(settings) as run:
            target = replace(run.targets[0], kernels={kernel.op.name: kernel})
            report = verify_target(run, target)
    if kernel.reading:
        report = replace(report, notes=(f"{name} was read as {kernel.reading}.", *report.notes))
    return report
