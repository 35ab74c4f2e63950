"""torch's int8 and uint8 kernels, from `torch.ops.quantized`."""

from typing import Any

from normcheck._runners.libraries.autograd import torch
from normcheck._runners.libraries.calling import Keywords, require

OPS = ("batch_norm", "instance_norm", "group_norm", "layer_norm")


def run_quantized(op: str, case: Keywords, x: Any, normalized_shape: tuple[int, ...]) -> Any:
    require(op in OPS, "torch has no quantized kernel for this op")
    require(x.is_cpu, "torch's quantized kernels run only on the CPU")
    require(case["param_dtype"] == "float32", "torch's quantized kernels take float32 parameters")
    require(case.get("activation") is None, "torch's quantized kernels take no activation")
    into, back = case["quantization"]["x"], case["quantization"]["y"]
    codes = torch._make_per_tensor_quantized_tensor(x, into["scale"], into["zero_point"])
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
    return kernel(codes, *arguments, case["epsilon"], back["scale"], back["zero_point"]).int_repr()
