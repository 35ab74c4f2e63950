"""Functions that the caller holds, as kernels."""

import re
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from inspect import Parameter, Signature, getmembers
from typing import Any, TypeAlias

from normcheck._core.errors import NormcheckError
from normcheck._core.spellings import accepted_name, meant_name
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.settings import Settings
from normcheck._jobs.verification import Run
from normcheck._jobs.verify import prepare, verify_target
from normcheck._judge.results import Report
from normcheck._ops import find_op, get_op, op_for
from normcheck._ops.base.op import Op
from normcheck._runners import worker
from normcheck._runners.launch import open_adapter
from normcheck._runners.needs import known_names
from normcheck._runners.signatures import misnamed_parameter, unknown_parameter
from normcheck._runners.target import Answer, Target

Function: TypeAlias = Callable[..., Any]

_DECLARED = ("tensors", "supports", "gives", "in_place", "promises")
_SIZES = "normalized_shape"  # torch's way of saying which axes are reduced
_BLAMES_ARRAYS = re.compile("numpy|ndarray")  # in what Python or torch says of the wrong type


def verify_functions(impl: Any, settings: Settings) -> Report:
    """Verify a function, a dict of them or a Python module, by default on the standard suite."""
    functions = _functions_of(impl)
    name = ", ".join(f"{name}()" for name in functions)
    if not (settings.targets or settings.op):
        if callable(impl) and not any(map(find_op, functions)):
            raise NormcheckError(
                f'`{name}` is not named for an op. Say which it computes, as in op="rms_norm".'
            )
        settings = replace(settings, op=tuple(functions))
    suites = settings.suite or (() if settings.targets else ("standard",))
    with prepare(replace(settings, impl=(name,), suite=suites)) as run:
        [target], ops = run.targets, list(dict.fromkeys(e.op for e in run.selection.entries))
        is_named = any(key in target.ops or find_op(key) for key in functions)
        # What the caller says outranks the function's name.
        if callable(impl) and len(ops) == 1 and (settings.op or not is_named):
            functions = {ops[0]: impl}
        elif callable(impl) and not is_named:
            raise NormcheckError(
                f"the cases are of {', '.join(ops)}. Say with op= which one `{name}` computes, "
                "or give a dict of functions by op."
            )
        kernels = {}
        for key, function in functions.items():
            op = target.ops.get(key) or get_op(key)
            if op.name in kernels:
                raise NormcheckError(f"`{key}` is a second function for {op.name}. Give only one.")
            kernel = kernels[op.name] = _kernel(op, function)
            if not hasattr(function, "tensors") and "torch" in sys.modules:
                _choose_tensors(run, replace(target, kernels={op.name: kernel}), op.name, kernel)
        return verify_target(run, replace(target, kernels=kernels))


def _functions_of(impl: Any) -> dict[str, Function]:
    """Return the functions of a dict or a Python module by name, or `impl` alone if it is one."""
    if isinstance(impl, type):
        raise NormcheckError(f"impl is the class {impl.__name__}. Give an instance of it.")
    if callable(impl):
        return {getattr(getattr(impl, "func", impl), "__name__", type(impl).__name__): impl}
    found = dict(impl) if isinstance(impl, Mapping) else _members_named_for_ops(impl)
    if not found or not all(isinstance(name, str) and callable(f) for name, f in found.items()):
        raise NormcheckError(
            "impl takes a function, a dict of functions by op, a torch module, or a name as "
            f"--impl does. This {type(impl).__name__} is none of those."
        )
    return found


def _members_named_for_ops(holder: Any) -> dict[str, Function]:
    """Beside `rms_norm`, another spelling such as the class `RMSNorm` is no kernel."""
    members = dict(getmembers(holder, callable))
    return {
        name: member
        for name, member in members.items()
        if (op := find_op(name)) and (name == op.name or op.name not in members)
    }


def _choose_tensors(run: Run, target: Target, op: str, kernel: Function) -> None:
    """Find by one call whether a kernel takes NumPy arrays or torch tensors, and declare that.

    A lambda has no place for `tensors = "torch"`. A kernel that fails on both kinds keeps the
    arrays, unless it is those that its error blames, so that the report shows its real fault.
    """

    def first_answer(tensors: str) -> Answer | None:
        vars(kernel)["tensors"] = tensors
        entries = sorted((e for e in run.selection.entries if e.op == op), key=_plainest_first)
        with open_adapter(target) as adapter:
            answers = (adapter.run(entry.load(), entry.shipped) for entry in entries)
            return next((answer for answer in answers if answer.status != "unsupported"), None)

    def takes_torch() -> bool:
        if target.options.get("device", "cpu") != "cpu":
            return True
        if (on_arrays := first_answer("numpy")) is None:
            return True
        if on_arrays.status == "ok":
            return False
        if _BLAMES_ARRAYS.search(on_arrays.reason.partition("\n")[0]):
            return True
        on_tensors = first_answer("torch")
        return on_tensors is not None and on_tensors.status == "ok"

    vars(kernel)["tensors"] = "torch" if takes_torch() else "numpy"


def _plainest_first(entry: CaseEntry) -> tuple[bool, bool]:
    """Order cases so that the first is float32 with all its inputs, which most kernels take."""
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
