"""One run of an ONNX model, which turns its norms into cases."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from normcheck._arrays.array_files import as_numpy, open_array_file
from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError, suggest
from normcheck._models.layers import Layer, Missed, Reading
from normcheck._models.onnx_sites import GraphSite, Guess, Values, sites_of
from normcheck._models.specs import unproven
from normcheck._runners.libraries.calling import import_onnxruntime

onnxruntime = import_onnxruntime()

_FATAL_ONLY = 4  # ONNX Runtime's log level; its errors come as exceptions too


def layers_of(path: Path, inputs: Sequence[str]) -> Iterator[Layer | Missed]:
    """`inputs` are NAME=FILE.npy; the name may be left out if the model has one input."""
    model = _load(path)
    feeds = _feeds(model.graph, inputs)
    found = list(sites_of(model.graph))
    wanted = [tensor for site in found if isinstance(site, GraphSite) for tensor in site.tensors]
    values = _run(path, model, feeds, [*filter(None, dict.fromkeys(wanted))]) if wanted else {}
    for site in found:
        yield _first_proven(site, values) if isinstance(site, GraphSite) else site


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
    """NumPy makes float64 and int64 unless told otherwise, so cast to the model's dtype."""
    try:
        arrays = open_array_file(Path(file).expanduser()).arrays
        if len(arrays) != 1 and name not in arrays:
            raise NormcheckError(f"{file} has no array of that name.")
        array = as_numpy(arrays[name if name in arrays else next(iter(arrays))]())
    except NormcheckError as error:
        raise NormcheckError(f"--input {name}: {error}") from None
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
        overflows = not np.array_equal(np.isfinite(cast), np.isfinite(array))
        if np.array_equal(cast, array) or (dtype.kind == "f" and not overflows):
            return np.array(cast, order="C")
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


def _first_proven(site: GraphSite, values: Values) -> Layer | Missed:
    """Return the first guess that gives the model's output, or why the last and plainest fails."""
    missed = Missed(site.name, site.kind, "no op computes what it does")
    for guess in site.guesses(values):
        try:
            layer = _layer(site, guess, values)
            if (failure := unproven(layer)) is None:
                return layer
            missed = failure
        except NormcheckError as error:
            missed = Missed(site.name, site.kind, str(error))
    return missed


def _layer(site: GraphSite, guess: Guess, values: Values) -> Layer:
    """Raises NormcheckError if the tensors do not fit the op."""
    inputs = {role: values[tensor] for role, tensor in guess.sources.items()}
    shape, y = inputs["x"].shape, values[guess.y]
    attrs = {key: _as_written(value) for key, value in guess.attrs.items()}
    reading = Reading(guess.op, attrs, shape)
    places = {axis % max(len(shape), 1) for axis in attrs.get("axes", ())}
    reading = reading.over_axes(places) if places else reading
    # ONNX broadcasts its tensors, and a case does not.
    spans = {"all": shape, "axes": [n if at in places else 1 for at, n in enumerate(shape)]}
    for spec in (spec for spec in guess.op.inputs if spec.name in inputs):
        array = inputs[spec.name]
        if spec.over in spans:
            try:
                inputs[spec.name] = np.broadcast_to(array, spans[spec.over])
            except ValueError:
                problem = f"{spec.name} varies along axes that are not normalized"
                raise NormcheckError(problem) from None
        elif array.size == attrs.get("groups"):  # one value for each group, as before opset 21
            inputs[spec.name] = np.repeat(array, shape[1] // array.size)
    data = reading.case(site.name, inputs, y.dtype.name)
    return Layer(site.kind + guess.remark, data, {"y": reading.shaped(y, "all")})


def _as_written(value: Any) -> Any:
    """Take the shortest decimal of a number, so that a float32 1e-5 reads as 1e-5."""
    if isinstance(value, float):  # of a node's attribute, and those are float32
        value = np.float32(value)
    if isinstance(value, np.float16):  # whose shortest decimal may be far off
        return float(value)
    return float(str(value)) if isinstance(value, np.floating) else value
