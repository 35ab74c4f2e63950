"""What `verify`, `assert_correct` and `capture` do when they are given a torch reference."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from normcheck._core.case import Case
from normcheck._core.errors import NormcheckError, suggest
from normcheck._core.keywords import flattened
from normcheck._jobs.settings import Settings
from normcheck._jobs.verify import prepare, verify_target
from normcheck._ops import op_for
from normcheck._ops.base.op import Op
from normcheck._reports.python_report import Report
from normcheck._spec.given_arrays import NO_LIMITS
from normcheck._spec.loader import plan_case
from normcheck._tracing.calling import Kernel
from normcheck._tracing.example import Example, name_of, signature_of
from normcheck._tracing.specs import Traced

Function = Callable[..., Any]


def verify_against(
    impl: Any, reference: Any, example: Any, backward: bool, declines: Any, settings: Settings
) -> Report:
    """Verify a kernel on the very specs that `capture` would write of the reference.

    They go through a temporary folder, as a spec holds a module's fixed tensors in files beside it.
    """
    _check_call(reference, example, impl, settings)
    refusals = tuple(flattened(declines))
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in refusals):
        raise NormcheckError("`declines` takes classes of exceptions, such as AssertionError.")
    args, kwargs = ((), example) if isinstance(example, Mapping) else (_as_tuple(example), {})
    traced = Traced(Example.of(reference, args, kwargs), backward)
    kernel = Kernel(impl, traced.translation, refusals)
    fixed = [name for name in traced.translation.held if name not in kernel.own_tensors]
    device = str(traced.tensors[traced.translation.main].device)
    with tempfile.TemporaryDirectory(prefix="normcheck-") as folder:
        settings = replace(
            settings,
            targets=tuple(traced.write(Path(folder), backward, fixed)),
            source=f"the reference {name_of(reference)}",
            impl=(f"{name_of(impl)}()",),
            in_process=True,
            device=None if device == "cpu" else device,
        )
        with prepare(settings) as run:
            entries, target = run.selection.entries, run.targets[0]
            entries[:] = [entry for entry in entries if _is_dense(entry.case)]
            if not entries:
                raise NormcheckError(
                    "the filters select only cases about strides, alignment or working in place. "
                    "Beside a reference those do not run, as the kernel gets fresh tensors."
                )
            kernels = {name: kernel.for_op(target.ops[name]) for name in target.defined}
            report = verify_target(run, replace(target, kernels=kernels), advises=False)
    notes = (*report.notes, *_notes(traced, fixed, Report.of(report), bool(refusals)))
    return Report.of(replace(report, notes=notes), traced.dimensions)


def _check_call(reference: Any, example: Any, impl: Any, settings: Settings) -> None:
    if not callable(reference):
        raise NormcheckError("`reference` takes a function of torch tensors, or a module.")
    if example is None:
        raise NormcheckError("a reference needs the arguments of one call, as in example=(x, w).")
    if not callable(impl):
        raise NormcheckError(
            "beside a reference, `impl` is a function or a module, which is called as the "
            "reference is. For a kernel in a file, write a spec with `normcheck.capture`."
        )
    for name in ("targets", "suite", "python", "timeout"):
        if getattr(settings, name):
            raise NormcheckError(f"`{name}` does not go with a reference. Leave out one of them.")


def _is_dense(case: Case) -> bool:
    """The kernel gets fresh tensors, so a case about memory would tell nothing."""
    return not (case.memory or case.in_place or case.row_padding)


def _as_tuple(example: Any) -> tuple[Any, ...]:
    return tuple(example) if isinstance(example, tuple | list) else (example,)


def _notes(traced: Traced, fixed: list[str], report: Report, declines: bool) -> Iterator[str]:
    """What the run did not vary or judge, and how to read a failure."""
    translation, fixed_sizes = traced.translation, traced.translation.fixed_sizes
    if report.exit_status or fixed_sizes:
        yield f"The letters are your tensors' dimensions: {traced.legend}"
    if sizes := ", ".join(f"{letter}={size}" for letter, size in fixed_sizes.items()):
        yield f"Not varied, as the reference takes no other size: {sizes}."
    if fixed:
        yield f"Not varied, as the kernel is not given them: the values of {', '.join(fixed)}."
    if changed := [
        name for name in translation.changed if f"{name}_out" not in translation.outputs
    ]:
        yield f"Not judged: what the reference writes into {', '.join(changed)}. Return it too."
    if not declines and any(each.reason.startswith("AssertionError") for each in report.cases):
        yield "If the kernel refuses sizes by an assertion, pass declines=AssertionError."
    if any(f.code == "interface" and f.op != traced.name for f in report.findings):
        yield "To judge only some gradients, set requires_grad on those tensors of the example."


def capture_function(
    reference: Function, args: tuple[Any, ...], kwargs: dict[str, Any], out: Path, backward: bool
) -> list[Path]:
    traced = Traced(Example.of(reference, args, kwargs), backward)
    fixed = [name for name, tensor in traced.translation.held.items() if not tensor.requires_grad]
    return traced.write(out, backward, fixed)


class Claim(NamedTuple):
    """That these outputs are what an op gives for these inputs. All are as a case holds them."""

    op: Op
    keys: dict[str, Any]  # of a spec
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    dimensions: Mapping[str, tuple[str, ...]]


def claims(reference: Function, actual: Any, arguments: dict[str, Any]) -> Iterator[Claim]:
    """Yield a claim for the outputs among `actual`, and another for the gradients among them."""
    # A keyword that the reference lacks is a gradient that arrives, if it looks like one.
    parameters = signature_of(reference).parameters
    further = {k: v for k, v in arguments.items() if k.startswith("d") and k not in parameters}
    arriving = {k: v for k, v in further.items() if any(map(torch.is_tensor, tree_leaves(v)))}
    example = Example.of(reference, (), {k: v for k, v in arguments.items() if k not in arriving})
    traced = Traced(example, has_gradients=bool(arriving), varies_sizes=False)
    translation, forms = traced.translation, traced.translation.forms
    if isinstance(actual, Mapping):
        given = {example.renamed(name): value for name, value in actual.items()}
    else:
        given = dict(zip(translation.returned, tree_leaves(actual), strict=False))
    gradients = [f"d{name}" for name in translation.inputs]
    for name in given.keys() - {*translation.returned, *gradients}:
        known = [*translation.outputs, *gradients]
        raise NormcheckError(f"`{traced.name}` has no output '{name}'. {suggest(name, known)}")

    def claim(outputs: Mapping[str, Any], differentiated: list[str], **more: Any) -> Claim:
        keys = traced.op_keys(differentiated)
        op = op_for(plan_case(keys, NO_LIMITS).case)
        inputs = {name: forms[name].to_case(t) for name, t in (traced.tensors | more).items()}
        shaped = {n: forms[n].to_case(t) if torch.is_tensor(t) else t for n, t in outputs.items()}
        return Claim(op, keys, inputs, shaped, traced.dimensions)

    if outputs := {name: value for name, value in given.items() if name in translation.outputs}:
        yield claim(outputs, [])
    if asked := {name: value for name, value in given.items() if name in gradients}:
        differentiated = [name.removeprefix("d") for name in asked]
        yield claim(asked, differentiated, **_arriving(traced, arriving))
    elif arriving or not outputs:
        example_call = '{"dx": x.grad}, x=x, dy=dy'
        what = f"takes no '{next(iter(arriving))}'" if arriving else "is given no output to judge"
        raise NormcheckError(f"`{traced.name}` {what}. Gradients are given as in {example_call}.")


def _arriving(traced: Traced, given: dict[str, Any]) -> dict[str, Any]:
    """The gradient for each output. `dy` holds them all, in their order. One left out is zero."""
    outputs = traced.translation.outputs
    names = [f"d{name}" for name in outputs]
    if "dy" in given and ("dy" not in names or not torch.is_tensor(given["dy"])):
        given = dict(zip(names, _as_tuple(given.pop("dy")), strict=False)) | given
    for name in given.keys() - names:
        raise NormcheckError(f"`{traced.name}` takes no '{name}'. {suggest(name, names)}")
    if not given:
        raise NormcheckError(f"gradients need the one that arrived. Add {names[0]}=...")
    zeros = {
        f"d{name}": torch.zeros(form.shape, dtype=form.dtype) for name, form in outputs.items()
    }
    return zeros | {name: value for name, value in given.items() if value is not None}
