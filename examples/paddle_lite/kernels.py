"""Paddle Lite's float32 batch_norm and instance_norm kernels for x86."""

from __future__ import annotations

from importlib.metadata import version

import numpy as np
import one_op


def describe(options: dict[str, str]) -> dict[str, object]:
    return {"versions": {"paddlelite": version("paddlelite")}}


def batch_norm(
    x: np.ndarray,
    mean: np.ndarray,
    var: np.ndarray,
    gamma: np.ndarray | None,
    beta: np.ndarray | None,
    epsilon: float,
    momentum: float,
) -> np.ndarray:
    return one_op.run(
        "batch_norm",
        {"X": x, "Mean": mean, "Variance": var, **_affine(x, gamma, beta)},
        ["Y", "MeanOut", "VarianceOut", "SavedMean", "SavedVariance"],
        {
            "epsilon": float(epsilon),
            "momentum": float(momentum),
            "is_test": True,
            "use_global_stats": True,
            "data_layout": "NCHW",
        },
    )


def instance_norm(
    x: np.ndarray, gamma: np.ndarray | None, beta: np.ndarray | None, epsilon: float
) -> np.ndarray:
    return one_op.run(
        "instance_norm",
        {"X": x, **_affine(x, gamma, beta)},
        ["Y", "SavedMean", "SavedVariance"],
        {"epsilon": float(epsilon)},
    )


# NHWC aborts the process.
batch_norm.supports = {"dtype": ["float32"], "layout": ["NC", "NCW", "NCHW", "NCDHW"]}
instance_norm.supports = {"dtype": ["float32"], "layout": ["NCHW", "NCDHW"]}


def _affine(
    x: np.ndarray, gamma: np.ndarray | None, beta: np.ndarray | None
) -> dict[str, np.ndarray]:
    channels = x.shape[1]
    return {
        "Scale": np.ones(channels, np.float32) if gamma is None else gamma,
        "Bias": np.zeros(channels, np.float32) if beta is None else beta,
    }
