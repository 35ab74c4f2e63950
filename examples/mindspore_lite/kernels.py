"""MindSpore Lite's instance norm. `--impl-option threads=N` sets how channels are split up."""

from __future__ import annotations

import mindspore_lite
import nnacl
import numpy as np

BLOCK_WIDTHS = {"NC4HW4-compact": 4, "NC8HW8-compact": 8}


def describe(options: dict[str, str]) -> dict[str, object]:
    return {"versions": {"mindspore-lite": mindspore_lite.__version__}}


def instance_norm(
    x: np.ndarray,
    gamma: np.ndarray | None,
    beta: np.ndarray | None,
    epsilon: float,
    layout: str,
    output_layout: str,
    shape: dict[str, int],
    options: dict[str, str],
    out: np.ndarray,
) -> None:
    channels = shape["C"]
    gamma = np.ones(channels, np.float32) if gamma is None else gamma
    beta = np.zeros(channels, np.float32) if beta is None else beta
    if gamma.dtype != np.float32:
        raise NotImplementedError("gamma and beta must be float32")
    threads = int(options.get("threads", "2"))
    if output_layout == ("NHWC" if layout in BLOCK_WIDTHS else layout):
        nnacl.run(layout, x, out, gamma, beta, epsilon, shape, threads)
    elif output_layout == layout:
        # Most cases want x's layout back. Repacking lets the blocked kernels meet them too.
        nhwc = np.full((shape["N"], shape["H"] * shape["W"], channels), np.nan, np.float32)
        nnacl.run(layout, x, nhwc, gamma, beta, epsilon, shape, threads)
        blocks = np.split(nhwc, range(BLOCK_WIDTHS[layout], channels, BLOCK_WIDTHS[layout]), axis=2)
        out[...] = np.hstack([block.reshape(shape["N"], -1) for block in blocks])
    else:
        raise NotImplementedError(f"no kernel reads {layout} and writes {output_layout}")


instance_norm.supports = {"dtype": ["float32"], "layout": [*nnacl.KERNELS]}
