"""ONNX Runtime's kernels: `--impl onnxruntime [--provider NAME]`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._runners.libraries import calling
from normcheck._runners.libraries.calling import Arguments, require

# Before the graphs need it, so that its absence names this extra.
onnx = calling.import_library("onnx", "onnxruntime")
ort = calling.import_onnxruntime()

from normcheck._runners.libraries import onnx_ops  # noqa: E402
from normcheck._runners.libraries.onnx_ops import Graph, Tensors, element_type  # noqa: E402

CPU = "CPUExecutionProvider"
FATAL_ONLY = 4


class Provider(NamedTuple):
    name: str
    options: dict[str, str]

    def __str__(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.options.items())
        return f"{self.name} ({settings})" if settings else self.name

    def start(self, model: bytes, settings: Any) -> Any:
        return ort.InferenceSession(model, settings, providers=[self], enable_fallback=0)


def _provider(options: Mapping[str, str]) -> Provider:
    """Choose the provider. Every option but `provider` is passed on to it."""
    available = {
        name.removesuffix("ExecutionProvider"): name for name in ort.get_available_providers()
    }
    name = calling.choose("provider", options.get("provider", CPU), available)
    if name == CPU or "device" in options:
        calling.only_option("onnxruntime", "provider", options, CPU)
    return Provider(name, {key: value for key, value in options.items() if key != "provider"})


def describe(options: Mapping[str, str]) -> dict[str, Any]:
    """Make sure that the provider starts. ONNX Runtime would drop it, and only log why."""
    provider, graph = _provider(options), Graph(np.ones((1, 1, 2, 2), np.float32))
    outputs = {graph.add("Relu", graph.input(graph.x)): graph.x}
    session = provider.start(graph.model(outputs), ort.SessionOptions())
    if provider.name not in session.get_providers():
        raise NormcheckError(
            f"{provider.name} is in this build of ONNX Runtime, but cannot start. Check "
            "that its driver and libraries are installed, and on the library path. "
            "NORMCHECK_KERNEL_OUTPUT=1 shows ONNX Runtime's own reason."
        )
    _run(graph, outputs, options)
    versions = {"onnxruntime": ort.__version__, "onnx": onnx.__version__}
    return {"versions": versions, "device": str(provider)}


def _run(graph: Graph, templates: Tensors, options: Mapping[str, str]) -> dict[str, Array]:
    outputs = {name: np.empty(like.shape, like.dtype) for name, like in templates.items()}
    session = _session(graph, outputs, _provider(options))
    # Binding by address is the one way in and out that also serves bfloat16.
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, graph.inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind(name, "cpu", 0, element_type(array), array.shape, array.ctypes.data)
    session.run_with_iobinding(binding)
    return outputs


def _session(graph: Graph, outputs: Tensors, provider: Provider) -> Any:
    """A session that runs the graph on this provider, and on no other."""
    errors, settings = ort.capi.onnxruntime_pybind11_state, ort.SessionOptions()
    settings.log_severity_level = FATAL_ONLY
    # A pool for each of thousands of sessions would cost more than their work.
    settings.intra_op_num_threads = 1
    if provider.name != CPU:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = provider.start(graph.model(outputs), settings)
        if session.get_providers()[0] == provider.name:
            return session
    except (errors.NotImplemented, errors.InvalidGraph) as error:
        if isinstance(error, errors.InvalidGraph) and "Type Error" not in str(error):
            raise
        raise NotImplementedError(f"{provider} has no such kernel for {graph.x.dtype}") from error
    except errors.Fail as error:
        if "fallback to CPU" not in str(error):
            raise
    raise NormcheckError(
        f"{provider} does not run {graph.nodes[0].op_type}: ONNX Runtime would fall back to {CPU}, "
        "and the wrong kernel would be checked. Choose another --provider, or give this one its "
        "options with --impl-option."
    )


def batch_norm_train(case: Arguments) -> Any:
    """This graph suits only ONNX Runtime, whose saved_var holds rstd."""
    require(case.running_variance == "biased", "ONNX keeps a biased running variance")
    require(case.x.itemsize >= 4, "ONNX Runtime would give the saved statistics in half precision")
    # No constants: equal ones would be merged, and the running statistics are updated in place.
    graph, running = Graph(case.x), (case.running_mean.copy(), case.running_var.copy())
    inputs = map(graph.input, (case.x, *onnx_ops.affine(case), *running))
    names = ["y", "new_running_mean", "new_running_var", "mean", "rstd"]
    momentum = case.momentum if case.momentum_weighs == "old" else 1 - case.momentum
    graph.add("BatchNormalization", *inputs, outputs=names, epsilon=case.epsilon, momentum=momentum)
    return case.run(graph, dict.fromkeys(names, case.running_mean) | {"y": case.x})


def lrn(case: Arguments) -> Tensors:
    is_centred = case.size == 2 * case.before + 1
    require(is_centred, "ONNX Runtime takes only odd, centred windows")
    require(case.alpha > 0 and case.beta > 0, "ONNX Runtime takes only positive alpha and beta")
    return onnx_ops.lrn(case)


KERNELS = {"describe": describe} | onnx_ops.kernels(_run, batch_norm_train, lrn)
