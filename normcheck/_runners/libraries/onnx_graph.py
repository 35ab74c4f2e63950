"""Building a small ONNX graph, and running it on one execution provider and no other."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._runners.libraries.calling import require
from normcheck._runners.libraries.loading import choose, import_library, only_option

ort = import_library("onnxruntime", "onnxruntime")
onnx = import_library("onnx", "onnxruntime")

CPU = "CPUExecutionProvider"
CONTRIB = "com.microsoft"
OPSET = 23  # the first with RMSNormalization
IR_VERSION = 10
FATAL_ONLY = 4


def provider_of(options: Mapping[str, str]) -> str:
    available = {
        name.removesuffix("ExecutionProvider"): name for name in ort.get_available_providers()
    }
    return choose("provider", only_option("onnxruntime", "provider", options, CPU), available)


def element_type(array: Array) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


class Graph:
    """Every tensor is an input: as initializers, equal ones would be merged, and training batch
    norm, which updates its running statistics in place, would overwrite one with the other."""

    def __init__(self, provider: str, exact_attributes: bool = False) -> None:
        self.provider = provider
        self.exact_attributes = exact_attributes
        self.opset = OPSET
        self.activation: tuple[str | None, Any] = (None, None)  # with its arguments
        self.nodes: list[Any] = []
        self.inputs: dict[str, Array] = {}

    def add(
        self, op: str, *inputs: Array | str, outputs: Sequence[str] = (), **attributes: Any
    ) -> str:
        """Add a node on arrays or on earlier nodes' outputs. Returns its first output's name."""
        for name, value in attributes.items():
            if self.exact_attributes and isinstance(value, float):
                require(
                    float(np.float32(value)) == value,
                    f"ONNX stores {name} as a float32, too coarse for a float64 case",
                )
        outputs = outputs or [f"node{len(self.nodes)}"]
        names = [self._name(value) for value in inputs]
        self.nodes.append(onnx.helper.make_node(op, names, outputs, **attributes))
        return outputs[0]

    def run(self, templates: Mapping[str, Array]) -> dict[str, Array]:
        """Compute the named tensors, each with the shape and dtype of its template."""
        outputs = {name: np.empty(like.shape, like.dtype) for name, like in templates.items()}
        session = self._session(outputs)
        # Binding by address is the one way in and out that also serves bfloat16.
        binding = session.io_binding()
        for bind, arrays in ((binding.bind_input, self.inputs), (binding.bind_output, outputs)):
            for name, array in arrays.items():
                bind(name, "cpu", 0, element_type(array), array.shape, array.ctypes.data)
        session.run_with_iobinding(binding)
        return outputs

    def compute(self, op: str, x: Array, *parameters: Array, **attributes: Any) -> Array:
        """The only output of `op`, which is like x, after the activation."""
        name = self.add(op, x, *parameters, **attributes)
        activation, arguments = self.activation
        if activation == "relu":
            name = self.add("Relu", name)
        elif activation == "clamp":
            name = self.add("Clip", name, *(np.array(limit, x.dtype) for limit in arguments))
        elif activation == "leaky_relu":
            name = self.add("LeakyRelu", name, alpha=arguments[0])
        elif activation == "silu":
            name = self.add("Mul", name, self.add("Sigmoid", name))
        return self.run({name: x})[name]

    def _name(self, value: Array | str) -> str:
        if isinstance(value, str):
            return value
        name = f"input{len(self.inputs)}"
        self.inputs[name] = np.asarray(value, order="C")
        return name

    def _model(self, outputs: Mapping[str, Array]) -> bytes:
        helper = onnx.helper
        ends = [
            [helper.make_tensor_value_info(name, element_type(a), a.shape) for name, a in arrays]
            for arrays in (self.inputs.items(), outputs.items())
        ]
        model = helper.make_model(
            helper.make_graph(self.nodes, "normcheck", *ends),
            opset_imports=[helper.make_opsetid("", self.opset), helper.make_opsetid(CONTRIB, 1)],
            ir_version=IR_VERSION,
        )
        return bytes(model.SerializeToString())

    def _session(self, outputs: Mapping[str, Array]) -> Any:
        errors = ort.capi.onnxruntime_pybind11_state
        settings = ort.SessionOptions()
        settings.log_severity_level = FATAL_ONLY
        # A pool for each of thousands of sessions would cost more than their work.
        settings.intra_op_num_threads = 1
        if self.provider != CPU:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        try:
            session = ort.InferenceSession(
                self._model(outputs), settings, providers=[self.provider], enable_fallback=0
            )
        except errors.NotImplemented as error:
            dtype = next(iter(self.inputs.values())).dtype
            raise NotImplementedError(f"{self.provider} has no such kernel for {dtype}") from error
        except errors.Fail as error:
            if "fallback to CPU" in str(error):
                raise self._fallback_error() from error
            raise
        if session.get_providers()[0] != self.provider:
            raise self._fallback_error()
        return session

    def _fallback_error(self) -> NormcheckError:
        return NormcheckError(
            f"{self.provider} does not run {self.nodes[0].op_type}: ONNX Runtime would fall back "
            f"to {CPU}, and the wrong kernel would be checked. Choose another --provider."
        )
