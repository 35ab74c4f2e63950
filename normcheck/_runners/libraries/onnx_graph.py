"""Building a small ONNX graph, and running it on one execution provider and no other."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from normcheck._core.dtypes import Array
from normcheck._core.errors import NormcheckError
from normcheck._runners.libraries.calling import require
from normcheck._runners.libraries.loading import choose, import_library, only_option

ort = import_library("onnxruntime", "onnxruntime")
onnx = import_library("onnx", "onnxruntime")

CPU = "CPUExecutionProvider"
CONTRIB = "com.microsoft"
# An op's oldest opset with today's meaning, where that is later than FIRST_OPSET.
OPSETS = {"LayerNormalization": 17, "GroupNormalization": 21, "RMSNormalization": 23}
FIRST_OPSET = 13  # and the last in which batch norm gives its saved statistics
IR_VERSION = 10
FATAL_ONLY = 4


class Provider(NamedTuple):
    name: str
    options: dict[str, str]

    def __str__(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.options.items())
        return f"{self.name} ({settings})" if settings else self.name


def provider_of(options: Mapping[str, str]) -> Provider:
    """Every other option is the provider's own."""
    available = {
        name.removesuffix("ExecutionProvider"): name for name in ort.get_available_providers()
    }
    name = choose("provider", options.get("provider", CPU), available)
    if name == CPU or "device" in options:
        only_option("onnxruntime", "provider", options, CPU)
    return Provider(name, {key: value for key, value in options.items() if key != "provider"})


@cache
def oldest_opset(op: str, tensor_type: str) -> int:
    """A newer one than needed shuts out older releases, and hides kernels that they have."""
    first = OPSETS.get(op, FIRST_OPSET)
    for opset in range(first, onnx.defs.onnx_opset_version() + 1):
        if tensor_type in onnx.defs.get_schema(op, opset).inputs[0].types:
            return opset
    raise NotImplementedError(f"ONNX has no {op} for a {tensor_type}")


def element_type(array: Array) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))


class Graph:
    """Parameters are constants, as in a real model: CoreML takes no others."""

    def __init__(self, provider: Provider, exact_attributes: bool = False) -> None:
        self.provider = provider
        self.exact_attributes = exact_attributes
        self.activation: tuple[str | None, Any] = (None, None)  # with its arguments
        self.nodes: list[Any] = []
        self.inputs: dict[str, Array] = {}
        self.constants: list[Any] = []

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

    def constant(self, array: Array) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(
            onnx.helper.make_tensor(name, element_type(array), array.shape, array.tobytes(), True)
        )
        return name

    def check_provider(self) -> None:
        """ONNX Runtime drops a provider whose libraries are missing, and only logs why."""
        probe = np.ones((1, 1, 2, 2), np.float32)
        outputs = {self.add("Relu", probe): probe}
        started = self._start(self._model(outputs), ort.SessionOptions()).get_providers()
        if self.provider.name not in started:
            raise NormcheckError(
                f"{self.provider.name} is in this build of ONNX Runtime, but cannot start. Check "
                "that its driver and libraries are installed, and on the library path. "
                "NORMCHECK_KERNEL_OUTPUT=1 shows ONNX Runtime's own reason."
            )
        self.run(outputs)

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
        name = self.add(op, x, *map(self.constant, parameters), **attributes)
        activation, arguments = self.activation
        if activation == "relu":
            name = self.add("Relu", name)
        elif activation == "clamp":
            limits = (self.constant(np.array(limit, x.dtype)) for limit in arguments)
            name = self.add("Clip", name, *limits)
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
        x = next(iter(self.inputs.values()))
        tensor_type = f"tensor({onnx.TensorProto.DataType.Name(element_type(x)).lower()})"
        needed = [oldest_opset(node.op_type, tensor_type) for node in self.nodes if not node.domain]
        opset = max(needed, default=FIRST_OPSET)
        model = helper.make_model(
            helper.make_graph(self.nodes, "normcheck", *ends, initializer=self.constants),
            opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid(CONTRIB, 1)],
            ir_version=IR_VERSION,
        )
        return bytes(model.SerializeToString())

    def _session(self, outputs: Mapping[str, Array]) -> Any:
        errors = ort.capi.onnxruntime_pybind11_state
        settings = ort.SessionOptions()
        settings.log_severity_level = FATAL_ONLY
        # A pool for each of thousands of sessions would cost more than their work.
        settings.intra_op_num_threads = 1
        if self.provider.name != CPU:
            settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        try:
            session = self._start(self._model(outputs), settings)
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
