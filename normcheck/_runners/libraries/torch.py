"""torch's kernels: `--impl torch [--device NAME]`.

A permuted view keeps its strides, so NHWC reaches torch as channels_last. The functions call
`torch.group_norm` and its like rather than `torch.nn.functional`, which runs the same kernels but
first turns away rows of one element. The backward ops go through autograd, as in training.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias

from normcheck._ops import get_op
from normcheck._runners.libraries.autograd import gradients, torch
from normcheck._runners.libraries.calling import (
    Kernel,
    Keywords,
    call_in_library_order,
    dtype_name,
    floor_under_norm,
    require,
)
from normcheck._runners.libraries.loading import only_option

Tensor: TypeAlias = Any
Shape = tuple[int, ...]
Numbers = tuple[float, ...] | None

functional = torch.nn.functional


def describe(options: Mapping[str, str]) -> dict[str, Any]:
    """Give the version. The worker checks and names the device, as for any torch kernel."""
    only_option("torch", "device", options, "cpu")
    return {"versions": {"torch": torch.__version__}}


def _kernel(function: Kernel) -> Kernel:
    """Make a kernel of a function that takes its tensors in the order that torch wants."""

    def run(**case: Any) -> dict[str, Tensor]:
        x = case["x"]
        require(not case.get("gamma_offset") or case["gamma"] is None, "torch has no gamma_offset")
        require(x.ndim > 1 or case.get("axes"), "torch takes at least 2 axes for this op")
        if not x.is_floating_point():
            require(x.itemsize == 1, "torch's quantized kernels take 8 bits")
            quantized = partial(_run_quantized, function.__name__)
            return call_in_library_order(quantized, case, torch.permute)
        mixed = case["param_dtype"] == "float32" and x.itemsize == 2
        require(
            mixed or case["param_dtype"] == dtype_name(x),
            "torch takes parameters in x's dtype, or in float32 for a half type",
        )
        try:
            outputs = call_in_library_order(function, case, torch.permute)
        except RuntimeError as error:
            # Later releases raise NotImplementedError for this.
            require("not implemented for" not in str(error), str(error))
            # CUDA's layer and group norm refuse mixed dtypes with this message, unlike the CPU's.
            refused = mixed and "expected scalar type" in str(error).lower()
            require(not refused, "on this device, torch takes this op's parameters in x's dtype")
            raise
        if activation := case.get("activation"):
            outputs["y"] = _activate(outputs["y"], activation, case["activation_args"])
        return outputs

    # `tensors` asks for torch tensors, and `_backward_kernel` differentiates `forward`.
    vars(run).update(tensors="torch", forward=function)
    return run


def _backward_kernel(op: str, kernel: Kernel) -> Kernel:
    """Make the kernel of the backward op `op` from the kernel of its forward op."""

    def backward(case: Keywords) -> dict[str, Tensor]:
        outputs = get_op(op).outputs
        wanted = [t.name for t in outputs if t.only_with is None or case[t.only_with] is not None]
        return gradients(vars(kernel)["forward"], case, wanted)

    return _kernel(backward)


def _activate(y: Tensor, activation: str, arguments: Numbers) -> Tensor:
    """Apply an activation as an op of its own, since torch fuses none."""
    function = torch.clamp if activation == "clamp" else getattr(functional, activation)
    return function(y, *(arguments or ()))


@_kernel
def batch_norm(
    x: Tensor, mean: Tensor, var: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> Tensor:
    # The arguments after var are training, momentum, eps and cudnn_enabled.
    return torch.batch_norm(x, gamma, beta, mean, var, False, 0.0, epsilon, True)


@_kernel
def batch_norm_train(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    gamma: Tensor,
    beta: Tensor,
    epsilon: float,
    momentum: float,
    momentum_weighs: str,
    running_variance: str,
) -> dict[str, Tensor]:
    require(running_variance == "unbiased", "torch keeps an unbiased running variance")
    weight = momentum if momentum_weighs == "new" else 1 - momentum
    new_mean, new_var = running_mean.clone(), running_var.clone()
    # What `torch.batch_norm` calls. `native_batch_norm` would bypass cuDNN.
    y, mean, rstd, *_ = torch._batch_norm_impl_index(
        x, gamma, beta, new_mean, new_var, True, weight, epsilon, True
    )
    saved = torch.promote_types(x.dtype, torch.float32)  # widening is exact, and hides no error
    return {
        "y": y,
        "mean": mean.to(saved),
        "rstd": rstd.to(saved),
        "new_running_mean": new_mean,
        "new_running_var": new_var,
    }


@_kernel
def instance_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
    # After beta come the running statistics, use_input_stats, momentum, eps and cudnn_enabled.
    return torch.instance_norm(x, gamma, beta, None, None, True, 0.0, epsilon, True)


@_kernel
def group_norm(x: Tensor, gamma: Tensor, beta: Tensor, groups: int, epsilon: float) -> Tensor:
    return torch.group_norm(x, groups, gamma, beta, epsilon)


@_kernel
def layer_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, normalized_shape: Shape, epsilon: float
) -> Tensor:
    return functional.layer_norm(x, normalized_shape, gamma, beta, epsilon)


@_kernel
def rms_norm(x: Tensor, gamma: Tensor, normalized_shape: Shape, epsilon: float) -> Tensor:
    return functional.rms_norm(x, normalized_shape, gamma, epsilon)


@_kernel
def mean_stddev_norm(x: Tensor, normalized_shape: Shape, epsilon: float) -> Tensor:
    return functional.layer_norm(x, normalized_shape, eps=epsilon)


@_kernel
def l2_norm(x: Tensor, normalized_shape: Shape, epsilon: float, epsilon_mode: str) -> Tensor:
    axes = tuple(range(-len(normalized_shape), 0))
    return functional.normalize(x, dim=axes, eps=floor_under_norm(epsilon, epsilon_mode))


@_kernel
def lrn(x: Tensor, size: int, alpha: float, beta: float, bias: float, before: int) -> Tensor:
    require(before == size // 2, "torch's window starts size // 2 channels before its own")
    planes = x if x.ndim > 2 else x.unsqueeze(-1)
    return functional.local_response_norm(planes, size, alpha, beta, bias).view_as(x)


@_kernel
def softmax(x: Tensor, normalized_shape: Shape) -> Tensor:
    return x.flatten(-len(normalized_shape)).softmax(-1).reshape(x.shape)


@_kernel
def log_softmax(x: Tensor, normalized_shape: Shape) -> Tensor:
    return x.flatten(-len(normalized_shape)).log_softmax(-1).reshape(x.shape)


@_kernel
def gated_rms_norm(
    x: Tensor, z: Tensor, gamma: Tensor, normalized_shape: Shape, epsilon: float, gate: str
) -> Tensor:
    """torch fuses neither this op nor the next, so they run step by step, as in models."""
    if gate == "first":
        gated = x.to(torch.promote_types(x.dtype, torch.float32)) * functional.silu(z)
        y = functional.rms_norm(gated, normalized_shape, eps=epsilon).to(x.dtype)
        return y if gamma is None else (y * gamma).to(x.dtype)
    return functional.rms_norm(x, normalized_shape, gamma, epsilon) * functional.silu(z)


@_kernel
def modulated_layer_norm(
    x: Tensor, scale: Tensor, shift: Tensor, axes: Shape, epsilon: float, modulation: str
) -> Tensor:
    require(axes[0] == x.ndim - len(axes), "torch normalizes the last axes")
    kept = range(x.ndim) if modulation == "token" else (0, *axes)
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    y = functional.layer_norm(x, x.shape[axes[0] :], eps=epsilon)
    return (y * (1 + scale.view(shape)) + shift.view(shape)).to(x.dtype)


layer_norm_backward = _backward_kernel("layer_norm_backward", layer_norm)
rms_norm_backward = _backward_kernel("rms_norm_backward", rms_norm)
group_norm_backward = _backward_kernel("group_norm_backward", group_norm)
instance_norm_backward = _backward_kernel("instance_norm_backward", instance_norm)
batch_norm_backward = _backward_kernel("batch_norm_backward", batch_norm_train)
l2_norm_backward = _backward_kernel("l2_norm_backward", l2_norm)
softmax_backward = _backward_kernel("softmax_backward", softmax)
log_softmax_backward = _backward_kernel("log_softmax_backward", log_softmax)
gated_rms_norm_backward = _backward_kernel("gated_rms_norm_backward", gated_rms_norm)
modulated_layer_norm_backward = _backward_kernel(
    "modulated_layer_norm_backward", modulated_layer_norm
)


def _after_residual(name: str) -> Kernel:
    """Make a kernel that adds the residual as an op of its own, as models do."""

    def fused(
        x: Tensor,
        residual: Tensor,
        gamma: Tensor,
        beta: Tensor,
        normalized_shape: Shape,
        epsilon: float,
    ) -> dict[str, Tensor]:
        summed = x + residual
        parameters = (gamma, beta) if name == "layer_norm" else (gamma,)
        y = getattr(functional, name)(summed, normalized_shape, *parameters, epsilon)
        return {"y": y, "residual_out": summed}

    return _kernel(fused)


add_rms_norm_backward = _backward_kernel("add_rms_norm_backward", _after_residual("rms_norm"))
add_layer_norm_backward = _backward_kernel("add_layer_norm_backward", _after_residual("layer_norm"))


_QUANTIZED_OPS = ("batch_norm", "instance_norm", "group_norm", "layer_norm")


def _run_quantized(op: str, case: Keywords, x: Any, normalized_shape: tuple[int, ...]) -> Any:
    """Run one of torch's kernels for int8 and uint8."""
    require(op in _QUANTIZED_OPS, "torch has no quantized kernel for this op")
    require(x.is_cpu, "torch's quantized kernels run only on the CPU")
    require(case["param_dtype"] == "float32", "torch's quantized kernels take float32 parameters")
    require(case.get("activation") is None, "torch's quantized kernels take no activation")
    of_x, of_y = case["quantization"]["x"], case["quantization"]["y"]
    codes = torch._make_per_tensor_quantized_tensor(x, of_x["scale"], of_x["zero_point"])
    gamma, beta = case["gamma"], case["beta"]
    if op == "batch_norm":
        gamma = torch.ones_like(case["mean"]) if gamma is None else gamma
        beta = torch.zeros_like(case["mean"]) if beta is None else beta
        arguments = [gamma, beta, case["mean"], case["var"]]
    elif op == "group_norm":
        arguments = [case["groups"], gamma, beta]
    elif op == "layer_norm":
        arguments = [normalized_shape, gamma, beta]
    else:
        arguments = [gamma, beta]
    kernel = getattr(torch.ops.quantized, op)
    return kernel(codes, *arguments, case["epsilon"], of_y["scale"], of_y["zero_point"]).int_repr()
