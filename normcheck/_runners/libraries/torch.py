"""torch's kernels: `--impl torch [--device NAME]`.

A permuted view keeps its strides, so NHWC reaches torch as channels_last. The functions call
`torch.group_norm` and its like rather than `torch.nn.functional`, which runs the same kernels but
first turns away rows of one element. The backward ops go through autograd, as in training.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias

from normcheck._ops import all_ops
from normcheck._ops.base.op import Op
from normcheck._runners.libraries import calling
from normcheck._runners.libraries.autograd import gradients, torch
from normcheck._runners.libraries.calling import Arguments, Function, Kernel, require

Tensor: TypeAlias = Any

functional = torch.nn.functional


def describe(options: Mapping[str, str]) -> dict[str, Any]:
    """Give the version. The worker checks and names the device, as for any torch kernel."""
    calling.only_option("torch", "device", options, "cpu")
    return {"versions": {"torch": torch.__version__}}


def batch_norm(case: Arguments) -> Tensor:
    tensors = case.x, case.gamma, case.beta, case.mean, case.var
    # The further arguments are training, momentum, eps and cudnn_enabled.
    return torch.batch_norm(*tensors, False, 0.0, case.epsilon, True)


def batch_norm_train(case: Arguments) -> dict[str, Tensor]:
    require(case.running_variance == "unbiased", "torch keeps an unbiased running variance")
    weight = case.momentum if case.momentum_weighs == "new" else 1 - case.momentum
    new_mean, new_var = case.running_mean.clone(), case.running_var.clone()
    # What `torch.batch_norm` calls. `native_batch_norm` would bypass cuDNN.
    y, mean, rstd, *_ = torch._batch_norm_impl_index(
        case.x, case.gamma, case.beta, new_mean, new_var, True, weight, case.epsilon, True
    )
    wide = torch.promote_types(y.dtype, torch.float32)  # widening is exact, and hides no error
    saved = {"mean": mean.to(wide), "rstd": rstd.to(wide)}
    return {"y": y, **saved, "new_running_mean": new_mean, "new_running_var": new_var}


def instance_norm(case: Arguments) -> Tensor:
    tensors = case.x, case.gamma, case.beta, None, None  # with no running statistics
    # The further arguments are use_input_stats, momentum, eps and cudnn_enabled.
    return torch.instance_norm(*tensors, True, 0.0, case.epsilon, True)


def group_norm(case: Arguments) -> Tensor:
    return torch.group_norm(case.x, case.groups, case.gamma, case.beta, case.epsilon)


def layer_norm(case: Arguments) -> Tensor:
    return functional.layer_norm(case.x, case.normalized_shape, case.gamma, case.beta, case.epsilon)


def rms_norm(case: Arguments) -> Tensor:
    return functional.rms_norm(case.x, case.normalized_shape, case.gamma, case.epsilon)


def mean_stddev_norm(case: Arguments) -> Tensor:
    return functional.layer_norm(case.x, case.normalized_shape, eps=case.epsilon)


def l2_norm(case: Arguments) -> Tensor:
    axes = tuple(range(-len(case.axes), 0))
    return functional.normalize(case.x, dim=axes, eps=calling.floor_under_norm(case))


def lrn(case: Arguments) -> Tensor:
    x, size = case.x, case.size
    require(case.before == size // 2, "torch's window starts size // 2 channels before its own")
    planes = x if x.ndim > 2 else x.unsqueeze(-1)
    return functional.local_response_norm(planes, size, case.alpha, case.beta, case.bias).view_as(x)


def softmax(case: Arguments) -> Tensor:
    return case.x.flatten(-len(case.axes)).softmax(-1).reshape(case.x.shape)


def log_softmax(case: Arguments) -> Tensor:
    return case.x.flatten(-len(case.axes)).log_softmax(-1).reshape(case.x.shape)


def gated_rms_norm(case: Arguments) -> Tensor:
    """torch fuses neither this op nor the next, so they run step by step, as in models."""
    x, gate = case.x, functional.silu(case.z)
    if case.gate != "first":
        return rms_norm(case) * gate
    gated = x.to(torch.promote_types(x.dtype, torch.float32)) * gate
    y = functional.rms_norm(gated, case.normalized_shape, eps=case.epsilon).to(x.dtype)
    return y if case.gamma is None else (y * case.gamma).to(x.dtype)


def modulated_layer_norm(case: Arguments) -> Tensor:
    x, axes = case.x, case.axes
    require(axes[0] == x.ndim - len(axes), "torch normalizes the last axes")
    kept = range(x.ndim) if case.modulation == "token" else (0, *axes)
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    y = mean_stddev_norm(case) * (1 + case.scale.view(shape)) + case.shift.view(shape)
    return y.to(x.dtype)


_FUNCTIONS: dict[str, Function] = {
    function.__name__: function
    for function in (
        *(batch_norm, batch_norm_train, instance_norm, group_norm, layer_norm, mean_stddev_norm),
        *(rms_norm, l2_norm, lrn, softmax, log_softmax, gated_rms_norm, modulated_layer_norm),
    )
}


def _backward(op: Op, function: Function, case: Arguments) -> dict[str, Tensor]:
    """Differentiate a forward function. A residual is added as an op of its own, as models do."""

    def forward(**keywords: Any) -> Any:
        if "residual" not in keywords:
            return function(Arguments(**keywords))
        summed = keywords["x"] = keywords["x"] + keywords["residual"]
        return {"y": function(Arguments(**keywords)), "residual_out": summed}

    given = vars(case)
    wanted = [t.name for t in op.outputs if t.only_with is None or given[t.only_with] is not None]
    return gradients(forward, given, wanted)


def _quantized(op: str, case: Arguments) -> Tensor:
    """Run one of torch's kernels for int8 and uint8."""
    has_kernel = op in ("batch_norm", "instance_norm", "group_norm", "layer_norm")
    require(case.x.itemsize == 1, "torch's quantized kernels take 8 bits")
    require(has_kernel, "torch has no quantized kernel for this op")
    require(case.x.is_cpu, "torch's quantized kernels run only on the CPU")
    require(case.param_dtype == "float32", "torch's quantized kernels take float32 parameters")
    require(not vars(case).get("activation"), "torch's quantized kernels take no activation")
    require(op != "group_norm" or case.x.ndim > 2, "this kernel of torch's takes 3 axes or more")
    arguments = [case.gamma, case.beta]
    if op == "batch_norm":
        gamma = torch.ones_like(case.mean) if case.gamma is None else case.gamma
        beta = torch.zeros_like(case.mean) if case.beta is None else case.beta
        arguments = [gamma, beta, case.mean, case.var]
    elif op != "instance_norm":
        arguments.insert(0, case.groups if op == "group_norm" else case.normalized_shape)
    of_x, of_y = case.quantization["x"], case.quantization["y"]
    codes = torch._make_per_tensor_quantized_tensor(case.x, of_x["scale"], of_x["zero_point"])
    kernel = getattr(torch.ops.quantized, op)
    return kernel(codes, *arguments, case.epsilon, of_y["scale"], of_y["zero_point"]).int_repr()


def _kernel(op: str, function: Function) -> Kernel:
    """Make the op's kernel of a function that takes its tensors in the order that torch wants."""

    def run(**case: Any) -> dict[str, Tensor]:
        x = case["x"]
        require(x.ndim > 1 or case.get("axes"), "torch takes at least 2 axes for this op")
        if not x.is_floating_point():
            return calling.call_in_library_order(partial(_quantized, op), case, torch.permute)
        mixed = case["param_dtype"] == "float32" and x.itemsize == 2
        require(
            mixed or case["param_dtype"] == calling.dtype_name(x),
            "torch takes parameters in x's dtype, or in float32 for a half type",
        )
        try:
            outputs = calling.call_in_library_order(function, case, torch.permute)
        except RuntimeError as error:
            # Later releases raise NotImplementedError for this.
            require("not implemented for" not in str(error), str(error))
            # CUDA's layer and group norm refuse mixed dtypes with this message, unlike the CPU's.
            refused = mixed and "expected scalar type" in str(error).lower()
            require(not refused, "on this device, torch takes this op's parameters in x's dtype")
            raise
        if activation := case.get("activation"):  # an op of its own, since torch fuses none
            activate = torch.clamp if activation == "clamp" else getattr(functional, activation)
            outputs["y"] = activate(outputs["y"], *(case["activation_args"] or ()))
        return outputs

    vars(run)["tensors"] = "torch"
    return run


_BACKWARD: dict[str, Function] = {
    op.name: partial(_backward, op, function)
    for op in all_ops().values()
    if op.forward and (function := _FUNCTIONS.get(op.forward.removeprefix("add_")))
}
KERNELS = {op: _kernel(op, function) for op, function in (_FUNCTIONS | _BACKWARD).items()}
KERNELS["describe"] = describe
