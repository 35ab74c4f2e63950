"""One run of an ONNX model, for the inputs of its norm layers."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime

from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError, suggest
from normcheck._models.layers import Layer, Missed
from normcheck._models.onnx_graph import Norm, norms_of
from normcheck._objects.cases import case_of
from normcheck._ops import get_op

_FATAL_ONLY = 4  # errors come as exceptions too


def layers_of(path: Path, inputs: Sequence[str]) -> Iterator[Layer | Missed]:
    """`inputs` are NAME=FILE.npy; the name may be left out if the model has one input."""
    model = _load(path)
    found = list(norms_of(model.graph))
    norms = [each for each in found if isinstance(each, Norm)]
    wanted = (t for norm in norms for t in (*norm.inputs.values(), *norm.attrs_in_tensors.values()))
    feeds = _feeds(model.graph, inputs)
    values = _run(path, model, feeds, list(dict.fromkeys(wanted))) if norms else {}
    for each in found:
        try:
            yield _layer(each, values) if isinstance(each, Norm) else each
        except NormcheckError as error:
            yield Missed(each.name, each.kind, str(error).rstrip("."))


def _load(path: Path) -> Any:
    if not path.is_file():
        raise NormcheckError(f"{path}: there is no such file.")
    try:
        # Weights in files of their own stay there, as a model in memory is limited to 2 GiB.
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception:  # protobuf's own, or the system's
        model = None
    if model is None or not model.graph.node:
        raise NormcheckError(
            f"{path} is no ONNX model. For a torch module, call normcheck.capture from Python."
        )
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _feeds(graph: Any, inputs: Sequence[str]) -> dict[str, Array]:
    declared = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    stored = {tensor.name for tensor in graph.initializer}
    required = [name for name in declared if name not in stored]
    feeds: dict[str, Array] = {}
    for text in inputs:
        name, equals, file = text.partition("=")
        if not equals and len(required) == 1:
            name, file = required[0], text
        elif not equals:
            raise NormcheckError(
                f"--input takes NAME=FILE.npy, not '{text}'. {suggest('', required)}"
            )
        if name not in declared:
            raise NormcheckError(
                f"--input: the model has no input '{name}'. {suggest(name, required)}"
            )
        if name in feeds:
            raise NormcheckError(f"--input gives {name} twice. Give it once.")
        feeds[name] = _read(name, file, onnx.helper.tensor_dtype_to_np_dtype(declared[name]))
    if missing := [f"--input {name}=FILE.npy" for name in required if name not in feeds]:
        raise NormcheckError(f"the model needs more inputs. Add {' '.join(missing)}.")
    return feeds


def _read(name: str, file: str, dtype: np.dtype[Any]) -> Array:
    """NumPy makes float64 and int64 unless told otherwise, so a narrower kind of these will do."""
    try:
        with Path(file).expanduser().open("rb") as stream:
            array: Array = np.lib.format.read_array(stream)
    except OSError as error:
        raise NormcheckError(f"--input {name}: cannot read {file}: {error.strerror}.") from None
    except Exception:  # the header's parser has no error type of its own
        raise NormcheckError(
            f"--input {name}: {file} is no .npy file of numbers. Write it with numpy.save."
        ) from None
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
        if (
            np.array_equal(np.isfinite(cast), np.isfinite(array))
            if dtype.kind == "f"
            else np.array_equal(cast, array)
        ):
            return cast
    raise NormcheckError(f"--input {name}: the values in {file} do not fit the model's {dtype}.")


def _run(path: Path, model: Any, feeds: Mapping[str, Array], wanted: list[str]) -> dict[str, Array]:
    outputs = {value.name for value in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in wanted if n not in outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    folder = str(path.absolute().parent)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        return dict(zip(wanted, session.run(wanted, dict(feeds)), strict=True))
    except Exception as error:  # its errors have no common base
        raise NormcheckError(
            f"ONNX Runtime cannot run {path}: {' '.join(str(error).split())}"
        ) from None


def _layer(norm: Norm, values: Mapping[str, Array]) -> Layer:
    op, arrays = get_op(norm.op), {name: values[tensor] for name, tensor in norm.inputs.items()}
    attrs = {
        key: values[tensor].squeeze().tolist() for key, tensor in norm.attrs_in_tensors.items()
    }
    attrs |= norm.attrs
    # The shortest decimal of each float32, so that 1e-5 reads as that.
    attrs |= {key: float(str(np.float32(v))) for key, v in attrs.items() if isinstance(v, float)}
    x = arrays["x"]
    if norm.first_axis is not None:
        attrs["axes"] = list(range(norm.first_axis % x.ndim, x.ndim))
    for spec in (spec for spec in op.inputs if spec.name in arrays and spec.over != "all"):
        array = arrays[spec.name]
        if spec.over == "axes" and "axes" in attrs:
            array = _over_axes(array, x, np.atleast_1d(attrs["axes"]).tolist(), spec.name)
        elif "groups" in attrs and array.size == attrs["groups"]:  # as before opset 21
            array = np.repeat(array, x.shape[1] // array.size)
        arrays[spec.name] = array
    return Layer(norm.kind, case_of(op, arrays, norm.name, attrs=attrs))


def _over_axes(parameter: Array, x: Array, axes: list[int], name: str) -> Array:
    """ONNX broadcasts a parameter, and a case holds it with just the reduced axes."""
    reduced = {axis % x.ndim for axis in axes}
    shape = [size if axis in reduced else 1 for axis, size in enumerate(x.shape)]
    try:
        return np.broadcast_to(parameter, shape).reshape([x.shape[a] for a in sorted(reduced)])
    except ValueError:
        raise NormcheckError(f"{name} varies along axes that are not normalized") from None
