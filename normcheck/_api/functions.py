"""Functions that the caller holds, as kernels."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from inspect import Parameter, Signature, getmembers
from typing import Any, TypeAlias

from normcheck._core.errors import NormcheckError
from normcheck._core.spellings import accepted_name, meant_name
from normcheck._jobs.verification import Run
from normcheck._ops import find_op, get_op, op_for
from normcheck._ops.base.op import Op
from normcheck._runners import worker
from normcheck._runners.launch import open_adapter
from normcheck._runners.needs import known_names
from normcheck._runners.signatures import misnamed_parameter, unknown_parameter
from normcheck._runners.target import Target

Function: TypeAlias = Callable[..., Any]

_DECLARED = ("tensors", "supports", "gives", "in_place", "promises")
_SIZES = "normalized_shape"  # torch's way of saying which axes are reduced


def functions_of(impl: Any) -> dict[str, Function]:
    """Return the functions of a dict or a Python module by name, or `impl` alone if it is one."""
    if isinstance(impl, type):
        raise NormcheckError(f"impl is the class {impl.__name__}. Give an instance of it.")
    if callable(impl):
        return {getattr(getattr(impl, "func", impl), "__name__", type(impl).__name__): impl}
    if isinstance(impl, Mapping):
        found = dict(impl)
    else:
        found = {name: value for name, value in getmembers(impl, callable) if find_op(name)}
    if not found or not all(isinstance(name, str) and callable(f) for name, f in found.items()):
        raise NormcheckError(
            "impl takes a function, a dict of functions by op, a torch module, or a name as "
            f"--impl does. This {type(impl).__name__} is none of those."
        )
    return found


def ops_named(functions: Mapping[str, Function], impl: Any) -> list[str]:
    """The ops that the functions are named for, where no spec and no `op` says."""
    if callable(impl) and not any(map(find_op, functions)):
        raise NormcheckError(
            f"`{next(iter(functions))}` is not the name of an op. Say which it computes, as in "
            'op="rms_norm".'
        )
    return [get_op(name).name for name in functions]


def with_functions(run: Run, impl: Any, functions: Mapping[str, Function]) -> Target:
    """The run's target, with a kernel for each function."""
    ops = list(dict.fromkeys(entry.op for entry in run.selection.entries))
    known = run.targets[0].ops

    def named(name: str) -> Op:
        return known.get(name) or get_op(name)

    is_unnamed = callable(impl) and not any(name in known or find_op(name) for name in functions)
    if is_unnamed and len(ops) > 1:
        raise NormcheckError(
            f"the cases are of {', '.join(ops)}. Say with op= which one "
            f"`{next(iter(functions))}` computes, or give a dict of functions by op."
        )
    # What the caller says outranks the function's name.
    if is_unnamed or (callable(impl) and len(ops) == 1 and run.settings.op):
        functions = {ops[0]: impl}
    kernels = {named(name).name: _kernel(named(name), f) for name, f in functions.items()}
    target = replace(run.targets[0], kernels=kernels)
    for op, function in zip(kernels, functions.values(), strict=False):
        if not hasattr(function, "tensors") and "torch" in sys.modules:
            _choose_tensors(run, replace(target, kernels={op: kernels[op]}), op, kernels[op])
    return target


def _choose_tensors(run: Run, target: Target, op: str, kernel: Function) -> None:
    """A lambda has no place for `tensors = "torch"`, so one case shows what it takes."""

    def first_error(tensors: str) -> str | None:
        vars(kernel)["tensors"] = tensors
        entries = sorted((e for e in run.selection.entries if e.op == op), key=_plainest_first)
        with open_adapter(target) as adapter:
            answers = (adapter.run(entry.load(), entry.shipped) for entry in entries)
            answer = next((answer for answer in answers if answer.status != "unsupported"), None)
        if answer is None:
            return "it takes no numpy array"
        return answer.reason.partition("\n")[0] if answer.status == "error" else None

    on_a_device = target.options.get("device", "cpu") != "cpu"
    on_arrays = "numpy is not on the device" if on_a_device else first_error("numpy")
    if on_arrays is None:
        return
    blames_arrays = any(word in on_arrays for word in ("numpy", "ndarray"))
    works = blames_arrays or first_error("torch") is None
    vars(kernel)["tensors"] = "torch" if works else "numpy"


def _plainest_first(entry: Any) -> tuple[bool, bool]:
    return entry.dtype != "float32", len(entry.case.inputs) < len(op_for(entry.case).inputs)


def _kernel(op: Op, function: Function) -> Function:
    """`function` under normcheck's names for its parameters, and with its tuple as a dict."""
    try:
        declared = worker.Declaration.of_function(op.name, function)
    except TypeError as error:
        raise NormcheckError(f"{error}.") from None
    proper = _proper_names(op, declared.parameters)
    outputs = declared.gives or list(op.possible_outputs)
    positional = [each.name for each in declared.parameters if each.is_positional]
    while positional and positional[-1] not in proper:
        positional.pop()  # it keeps its default
    if skipped := [name for name in positional if name not in proper]:
        raise unknown_parameter(op, skipped[0])

    def call(**case: Any) -> Any:
        keywords = {key: case[key] for key in case if key not in proper.values()}
        keywords |= {own: case[name] for own, name in proper.items()}
        if _SIZES in proper:
            keywords[_SIZES] = _normalized_shape(case[op.main], case["axes"])
        result = function(*[keywords.pop(name) for name in positional], **keywords)
        if isinstance(result, tuple) and all(value is None for value in result[len(outputs) :]):
            return dict(zip(outputs, result, strict=False))
        return result

    # The worker reads a kernel's declarations from its signature and its attributes.
    renamed = [Parameter(name, Parameter.KEYWORD_ONLY) for name in dict.fromkeys(proper.values())]
    rest = [Parameter("rest", Parameter.VAR_KEYWORD)] if declared.takes_all else []
    vars(call)["__signature__"] = Signature([*renamed, *rest])
    vars(call).update({key: getattr(function, key) for key in _DECLARED if hasattr(function, key)})
    return call


def _proper_names(op: Op, parameters: Collection[worker.Parameter]) -> dict[str, str]:
    """For each parameter that gets a value, the keyword that it stands for."""
    known, inputs = known_names(op), [spec.name for spec in op.inputs]
    proper = {p.name: p.name for p in parameters if p.name in known}
    for place, parameter in enumerate(parameters):
        name = parameter.name
        # An attribute under a name that only resembles ours may mean something else.
        meant = accepted_name(name, known) or meant_name(name, inputs)
        if name == _SIZES and "axes" in known:
            meant = "axes"
        elif meant is None and place == 0:
            meant = op.main
        if meant is not None and meant not in proper.values():
            proper[name] = meant
        elif name not in proper:
            if (near := meant_name(name, known)) and near not in proper.values():
                raise misnamed_parameter(op, name, near)
            if not parameter.has_default:
                raise unknown_parameter(op, name)
    return proper


def _normalized_shape(x: Any, axes: tuple[int, ...]) -> tuple[int, ...]:
    if axes != tuple(range(x.ndim - len(axes), x.ndim)):
        raise NotImplementedError(f"`{_SIZES}` names only the last axes")
    return tuple(x.shape[axes[0] :])
