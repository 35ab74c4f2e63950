"""ONNX Runtime's kernels: `--impl onnxruntime [--provider NAME]`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._runners.libraries.calling import require
from normcheck._runners.libraries.loading import (
    choose,
    import_library,
    import_onnxruntime,
    only_option,
)

# Before the graphs need it, so that its absence names this extra.
onnx = import_library("onnx", "onnxruntime")
ort = import_onnxruntime()

from normcheck._runners.libraries import onnx_ops  # noqa: E402
from normcheck._runners.libraries.onnx_graph import Graph, element_type  # noqa: E402

CPU = "CPUExecutionProvider"
FATAL_ONLY = 4


class Provider(NamedTuple):
    name: str
    options: dict[str, str]

    def __str__(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.options.items())
        return f"{self.name} ({settings})" if settings else self.name


def provider_of(options: Mapping[str, str]) -> Provider:
    """Choose the provider. Every option but `provider` is passed on to it."""
    available = {
        name.removesuffix("ExecutionProvider"): name for name in ort.get_available_providers()
    }
    name = choose("provider", options.get("provider", CPU), available)
    if name == CPU or "device" in options:
        only_option("onnxruntime", "provider", options, CPU)
    return Provider(name, {key: value for key, value in options.items() if key != "provider"})


class SessionGraph(Graph):
    """A graph that runs on one execution provider and no other."""

    def __init__(self, options: Mapping[str, str]) -> None:
        super().__init__()
        self.provider = provider_of(options)

    def check_provider(self) -> None:
        """Make sure that the provider starts. ONNX Runtime would drop it, and only log why."""
        probe = np.ones((1, 1, 2, 2), np.float32)
        outputs = {self.add("Relu", probe): probe}
        started = self._start(self.model(outputs), ort.SessionOptions()).get_providers()
        if self.provider.name not in started:
            raise NormcheckError(
                f"{self.provider.name} is in this build of ONNX Runtime, but cannot start. Check "
                "that its driver and libraries are installed, and on the library path. "
                "NORMCHECK_KERNEL_OUTPUT=1 shows ONNX Runtime's own reason."
            )
        self.run(outputs)

    def run(self, templates: Mapping[str, Array]) -> dict[str, Array]:
        outputs = {name: np.empty(like.shape, like.dtype) for name, like in templates.items()}
        session = self._session(outputs)
        # Binding by address is the one way in and out that also serves bfloat16.
        binding = session.io_binding()
        for bind, arrays in ((binding.bind_input, self.inputs), (binding.bind_output, outputs)):
            for name, array in arrays.items():
                bind(name, "cpu", 0, element_type(array), array.shape, array.ctypes.data)
        session.run_with_iobinding(binding)
        return outputs

    def _session(self, outputs: Mapping[str, Array]) -> Any:
        errors = ort.capi.onnxruntime_pybind11_state
        settings = ort.SessionOptions()
        settings.log_severity_level = FATAL_ONLY
        # A pool for each of thousands of sessions would cost more than their work.
        settings.intra_op_num_threads = 1
        if self.provider.name != CPU:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        try:
            session = self._start(self.model(outputs), settings)
        except (errors.NotImplemented, errors.InvalidGraph) as error:
            if isinstance(error, errors.InvalidGraph) and "Type Error" not in str(error):
                raise
            dtype = next(iter(self.inputs.values())).dtype
            raise NotImplementedError(f"{self.provider} has no such kernel for {dtype}") from error
        except errors.Fail as error:
            if "fallback to CPU" in str(error):
                raise self._fallback_error() from error
            raise
        if session.get_providers()[0] != self.provider.name:
            raise self._fallback_error()
        return session

    def _start(self, model: bytes, settings: Any) -> Any:
        return ort.InferenceSession(model, settings, providers=[self.provider], enable_fallback=0)

    def _fallback_error(self) -> NormcheckError:
        return NormcheckError(
            f"{self.provider} does not run {self.nodes[0].op_type}: ONNX Runtime would fall back "
            f"to {CPU}, and the wrong kernel would be checked. Choose another --provider, or give "
            "this one its options with --impl-option."
        )


def describe(options: Mapping[str, str]) -> dict[str, Any]:
    graph = SessionGraph(options)
    graph.check_provider()
    versions = {"onnxruntime": ort.__version__, "onnx": onnx.__version__}
    return {"versions": versions, "device": str(graph.provider)}


def batch_norm_train(
    graph: Graph,
    x: Array,
    running_mean: Array,
    running_var: Array,
    gamma: Array | None,
    beta: Array | None,
    epsilon: float,
    momentum: float,
    momentum_weighs: str,
    running_variance: str,
) -> dict[str, Array]:
    """This graph suits only ONNX Runtime, whose saved_var holds rstd."""
    onnx_ops.require_rank(x, 2)
    require(running_variance == "biased", "ONNX keeps a biased running variance")
    require(x.itemsize >= 4, "ONNX Runtime would give the saved statistics in half precision")
    # No constants: equal ones would be merged, and the running statistics are updated in place.
    names = ["y", "new_running_mean", "new_running_var", "mean", "rstd"]
    graph.add(
        "BatchNormalization",
        x,
        *onnx_ops.affine(x, gamma, beta, x.shape[1]),
        running_mean.copy(),
        running_var.copy(),
        outputs=names,
        epsilon=epsilon,
        momentum=momentum if momentum_weighs == "old" else 1 - momentum,
    )
    return graph.run(dict.fromkeys(names, running_mean) | {"y": x})


def lrn(
    graph: Graph, x: Array, size: int, alpha: float, beta: float, bias: float, before: int
) -> Array:
    require(size % 2 and before == size // 2, "ONNX Runtime takes only odd, centred windows")
    require(alpha > 0 and beta > 0, "ONNX Runtime takes only positive alpha and beta")
    return onnx_ops.lrn(graph, x, size, alpha, beta, bias, before)


KERNELS = {"describe": describe} | onnx_ops.kernels(SessionGraph, batch_norm_train, lrn)
