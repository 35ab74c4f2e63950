"""Four of Liger's Triton kernels, each held to a plain torch reference by one call.

Run, after examples/liger/run, in the Python that has torch:
    PYTHONPATH=.runtimes/liger python examples/liger/references.py [NAME...]
"""

import sys

import interpreter  # noqa: F401
import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger

import normcheck


def swiglu(a, b):
    return F.silu(a) * b


def rope(q, k, cos, sin):
    def rotated(x):
        first, second = x.chunk(2, dim=-1)
        return x * cos.unsqueeze(1) + torch.cat((-second, first), dim=-1) * sin.unsqueeze(1)

    return rotated(q), rotated(k)


def cross_entropy(logits, target):
    return F.cross_entropy(logits, target, reduction="none")


def poly_norm(x, weight, bias):
    def norm(u):
        return u * torch.rsqrt(u.square().mean(-1, keepdim=True) + 1e-6)

    wide = x.float()
    terms = weight[0] * norm(wide**3) + weight[1] * norm(wide**2) + weight[2] * norm(wide)
    return (terms + bias).to(x.dtype)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float16)


torch.manual_seed(0)
angles = normal(1, 5, 8).repeat(1, 1, 2)
# For each reference, the kernel and the arguments of one call.
CHECKS = {
    swiglu: (liger.liger_swiglu, (normal(4, 64), normal(4, 64))),
    rope: (
        liger.liger_rope,
        (normal(2, 4, 5, 16), normal(2, 2, 5, 16), angles.cos(), angles.sin()),
    ),
    cross_entropy: (
        lambda logits, target: liger.liger_cross_entropy(logits, target, reduction="none"),
        (normal(4, 50), torch.tensor([3, 0, -100, 49])),
    ),
    poly_norm: (liger.liger_poly_norm, (normal(4, 64), normal(3), normal())),
}

for reference, (kernel, example) in CHECKS.items():
    if reference.__name__ in (sys.argv[1:] or [reference.__name__]):
        # The interpreter takes milliseconds for each row, so the large cases are left out.
        report = normcheck.verify(
            impl=kernel, reference=reference, example=example, backward=True, max_elements=5000
        )
        print(report, end="\n\n")
