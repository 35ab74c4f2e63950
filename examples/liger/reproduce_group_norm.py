"""Liger's group norm takes the variance in one pass, and rounds float16 gradients to bfloat16.

Run, after examples/liger/run, in the Python that has torch:
    PYTHONPATH=examples:.runtimes/liger python examples/liger/reproduce_group_norm.py
"""

import interpreter  # noqa: F401
import numpy as np
import one_pass_check
import torch
from liger_kernel.ops import LigerGroupNormFunction


def liger(x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
    return LigerGroupNormFunction.apply(x, gamma, beta, 1, 1, one_pass_check.EPSILON)


def normalize(row: np.ndarray) -> np.ndarray:
    return liger(torch.tensor(row).view(1, 1, -1), torch.ones(1), torch.zeros(1)).numpy()


with np.errstate(invalid="ignore"):
    one_pass_check.show({"Liger": normalize})

x = torch.linspace(-1, 1, 257, dtype=torch.float16).view(1, 1, -1)
gamma, beta = (torch.ones(1, dtype=torch.float16, requires_grad=True) for _ in range(2))
liger(x, gamma, beta).sum().backward()
print(f"\nfloat16 dbeta, a sum of 257 ones: {beta.grad.item():g}")
