"""`verify` for an implementation that is an object of the caller's, and so runs in this process."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from normcheck._core.errors import NormcheckError
from normcheck._jobs.settings import Settings
from normcheck._jobs.verify import prepare, verify_target
from normcheck._judge.results import Report
from normcheck._objects.arrays import is_torch_module
from normcheck._objects.functions import functions_of, ops_named, with_functions


def verify_object(impl: Any, settings: Settings) -> Report:
    for name in ("python", "timeout"):
        if getattr(settings, name):
            raise NormcheckError(
                f"`{name}` needs a kernel in a process of its own, and an object runs in this "
                'one. Name its file instead, as in impl="kernels.py".'
            )
    run = _verify_module if is_torch_module(impl) else _verify_functions
    return run(impl, replace(settings, in_process=True))


def _verify_functions(impl: Any, settings: Settings) -> Report:
    functions = functions_of(impl)
    settings = replace(settings, impl=(", ".join(f"{name}()" for name in functions),))
    if not settings.targets:
        ops = settings.op or tuple(ops_named(functions, impl))
        settings = replace(settings, op=ops, suite=settings.suite or ("standard",))
    with prepare(settings) as run:
        return verify_target(run, with_functions(run, impl, functions))


def _verify_module(module: Any, settings: Settings) -> Report:
    from normcheck._models.as_kernel import ModuleKernel

    kernel, name = ModuleKernel(module), type(module).__name__
    settings = replace(
        settings,
        impl=(f"{name}()",),
        op=settings.op or (kernel.op.name,),
        device=None if kernel.device == "cpu" else kernel.device,
    )
    with tempfile.TemporaryDirectory(prefix="normcheck-") as folder:
        has_cases = settings.targets or settings.suite
        if not has_cases:
            spec = Path(folder) / f"{name}.yaml"
            spec.write_text(kernel.spec(settings.dtype), encoding="utf-8")
            settings = replace(settings, targets=(spec,))
        with prepare(settings) as run:
            target = replace(run.targets[0], kernels={kernel.op.name: kernel})
            report = verify_target(run, target)
    return report if has_cases else replace(report, source="hard data")
