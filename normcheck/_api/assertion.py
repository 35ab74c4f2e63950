"""Outputs against the user's own inputs, with the derived bound in place of atol and rtol."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from normcheck._arrays.in_memory import as_array, dtype_name, share_memory
from normcheck._bounds.error_model import ErrorModel, parse_model
from normcheck._core.case import CaseData
from normcheck._core.dtypes import Array
from normcheck._core.errors import Inconclusive, NormcheckError, suggest
from normcheck._core.keywords import advising_keywords, many_values, one_value
from normcheck._core.layouts import parse_layout
from normcheck._core.spellings import accepted_name, meant_name
from normcheck._jobs.checker import Checker
from normcheck._jobs.settings import from_flags
from normcheck._ops import get_op, op_for, op_name
from normcheck._ops.base.op import Op
from normcheck._reports.case_text import Dimensions, explain_failure
from normcheck._spec.given_arrays import case_of, is_needed


class SharedMemoryError(NormcheckError, AssertionError):
    """Either the call is wrong, or the kernel is: it may have returned an input as it was."""


def assert_correct(
    op: str | Callable[..., Any],
    actual: Any,
    /,
    *,
    layout: str | None = None,
    shape: Sequence[int] | None = None,
    output_layout: str | None = None,
    output_dtype: Any = None,
    dtypes: Mapping[str, Any] | None = None,
    quantization: Mapping[str, Mapping[str, Any]] | None = None,
    allow: str | Iterable[str] = (),
    assume: str | Iterable[str] = (),
    tight: bool = False,
    **arguments: Any,
) -> None:
    """Raise AssertionError unless `actual` is `op` of these inputs, within the derived bound.

        assert_correct("layer_norm", y, x=x, gamma=gamma, beta=beta, epsilon=1e-5)

    `arguments` are the op's inputs, as the kernel saw them, and its attributes. Several outputs
    are a dict, or a tuple in the op's order; those that are left out are not judged. A blocked
    `layout` needs x's `shape`: N, C, spatial.

    `op` may be a torch reference. `arguments` are then its own, and `dy` if gradients are judged:

        assert_correct(reference, {"dx": x.grad, "dw": w.grad}, x=x, w=w, dy=dy)
    """
    __tracebackhide__ = True
    settings = from_flags({"allow": allow, "assume": assume, "tight": tight})
    model = parse_model(settings.allow, settings.tight, settings.assume, op_name)
    keys: dict[str, Any] = {"layout": layout, "shape": shape, "output_layout": output_layout}
    keys |= {"output_dtype": output_dtype, "dtypes": dtypes, "quantization": quantization}
    if not callable(op):
        _assert_by_name(get_op(one_value("op", op, str)), actual, arguments, keys, model)
        return
    from normcheck._api.references import claims

    # Those keywords describe a built-in op's case. Here they can only be the reference's own.
    for claim in claims(op, actual, arguments | _without_none(keys)):
        data = case_of(claim.op, _as_arrays(claim.inputs), **claim.keys)
        _assert_passes(data, _as_arrays(claim.outputs), claim.outputs, model, claim.dimensions)


def _assert_by_name(
    op: Op, actual: Any, arguments: Mapping[str, Any], keys: dict[str, Any], model: ErrorModel
) -> None:
    __tracebackhide__ = True
    input_names = [tensor.name for tensor in op.inputs]
    known = [*input_names, *(attribute.name for attribute in op.attributes)]
    attrs = _by_proper_name(arguments, known, f"{op.name} has no input or attribute")
    inputs = _without_none({name: attrs.pop(name, None) for name in input_names})
    arrays = _as_arrays(inputs)
    returned = _by_output(op, actual, arrays)
    outputs = _as_arrays(returned)
    _check_tensors(op, inputs, _without_none(returned))
    layout = "" if keys["layout"] is None else one_value("layout", keys["layout"], str)
    keys |= _layout_and_shape(arrays["x"], layout, many_values("shape", keys["shape"], int))
    if not isinstance(keys["dtypes"], Mapping | None):
        raise NormcheckError('`dtypes` takes a dict by tensor, such as {"residual": "float32"}.')
    keys["dtypes"] = _own_dtypes(op, arrays, outputs, keys["dtypes"] or {}) or None
    if keys["output_dtype"] is not None:
        keys["output_dtype"] = dtype_name(keys["output_dtype"])
    _assert_passes(case_of(op, arrays, attrs=attrs, **keys), outputs, returned, model)


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _as_arrays(values: Mapping[str, Any]) -> dict[str, Array]:
    return {name: as_array(value, name) for name, value in _without_none(values).items()}


def _own_dtypes(
    op: Op, inputs: Mapping[str, Array], outputs: Mapping[str, Array], given: Mapping[str, Any]
) -> dict[str, str]:
    """A float32 input beside a half x, such as a residual stream, needs no declaration.

    Nor do the outputs after the first that are float32 with it.
    """
    like_x = [tensor.name for tensor in op.inputs[1:] if tensor.over == "all"]
    wide = [name for name in like_x if name in inputs and inputs[name].dtype == "float32"]
    later = [tensor.name for tensor in op.outputs[1:] if tensor.over == "all" and wide]
    wide += [name for name in later if name in outputs and outputs[name].dtype == "float32"]
    found = dict.fromkeys(wide if inputs[op.main].itemsize == 2 else (), "float32")
    return found | {name: dtype_name(dtype) for name, dtype in given.items()}


def _assert_passes(
    data: CaseData,
    outputs: Mapping[str, Array],
    returned: Collection[str],
    model: ErrorModel,
    dimensions: Dimensions | None = None,
) -> None:
    __tracebackhide__ = True
    with advising_keywords():
        result = Checker(model).check_given(data, outputs, returned)
    if result.status == "pass":
        return
    op = op_for(data.case)
    message = f"{op.name}: {explain_failure(result, indexed=True, dimensions=dimensions)}"
    slots = op.output_slots(data.case)
    for tensor in op.outputs:
        is_main = tensor.role == "output" and tensor.name in outputs and not dimensions
        if is_main and (dtype := outputs[tensor.name].dtype.name) != slots[tensor.name].dtype.name:
            message += f'\n  If that dtype is meant, add output_dtype="{dtype}".'
    raise Inconclusive(message) if result.status == "inconclusive" else AssertionError(message)


def _by_proper_name(given: Mapping[str, Any], known: list[str], lacks: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for spelling, value in given.items():
        name = accepted_name(str(spelling), known)
        if name is None:
            hint = suggest(meant_name(str(spelling), known) or str(spelling), known)
            raise NormcheckError(f"{lacks} '{spelling}'. {hint}")
        if name in named:
            raise NormcheckError(f"'{spelling}' gives {name} a second time. Give it once.")
        named[name] = value
    return named


def _by_output(op: Op, actual: Any, arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Name the outputs. In a tuple, None skips one.

    In a dict, it is an output that is missing, such as a `grad` that was not set.
    """
    names = list(op.possible_outputs)
    if isinstance(actual, Mapping):
        return _by_proper_name(actual, names, f"{op.name} has no output")
    if not isinstance(actual, tuple | list) or not actual:
        return {names[0]: actual}
    # A list of smaller arrays than x, or of lists, is the rows of one output.
    are_rows = "x" in arrays and getattr(actual[0], "ndim", 0) < arrays["x"].ndim
    if len(op.outputs) == 1 and are_rows and actual[0] is not None:
        return {names[0]: actual}
    if any(value is not None for value in actual[len(names) :]):
        raise NormcheckError(
            f"{len(actual)} outputs are given, and {op.name} has only {', '.join(names)}. "
            "Leave out the others."
        )
    return _without_none(dict(zip(names, actual, strict=False)))


def _check_tensors(op: Op, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
    for tensor in op.inputs:
        if tensor.name not in inputs and is_needed(tensor, outputs):
            raise NormcheckError(f"{op.name} needs the input {tensor.name}. Add {tensor.name}=...")
    for tensor in op.outputs:
        if tensor.name in outputs and tensor.only_with not in (None, *inputs):
            raise NormcheckError(
                f"{op.name} has {tensor.name} only with the input {tensor.only_with}. "
                f"Add {tensor.only_with}=..., or leave out {tensor.name}."
            )
    if op.exact:  # moved data may well be a view of x
        return
    for output, result in outputs.items():
        for name, value in inputs.items():
            if share_memory(result, value):
                raise SharedMemoryError(
                    f"{output} shares its memory with {name}, so what the kernel read is lost. "
                    f"Copy {name} before the call, with clone() or copy(), and pass the copy."
                )


def _layout_and_shape(x: Array, name: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """The two keys as a spec has them: its shape lists the sizes in the order of the layout."""
    if name and parse_layout(name).blocks:
        layout = parse_layout(name)
        if not shape:
            raise NormcheckError(f"layout {layout} hides x's sizes. Add shape=(N, C, ...).")
    elif name:
        layout = parse_layout(name, x.ndim)  # channels_last depends on the rank
        name = layout.name
    else:
        return {"layout": None, "shape": shape or x.shape}
    if shape and len(shape) != len(layout.axes):
        raise NormcheckError(f"layout {layout} needs a `shape` with the sizes of {layout.axes}.")
    sizes = layout.restricted_to(layout.axes).physical_shape(shape) if shape else x.shape
    return {"layout": name, "shape": sizes}
