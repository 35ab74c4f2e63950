"""LiteRT's mean-stddev normalization. `--impl-option device=gpu` takes its GPU path."""

from __future__ import annotations

import math
import os
from importlib.metadata import version
from pathlib import Path

import mean_stddev_model
import numpy as np


def describe(options: dict[str, str]) -> dict[str, object]:
    device = options.get("device", "cpu")
    if device not in mean_stddev_model.ACCELERATORS:
        raise ValueError(f"device is {device!r}: use cpu or gpu")
    if device == "gpu" and "VK_DRIVER_FILES" in os.environ:
        device += f" (Vulkan driver {Path(os.environ['VK_DRIVER_FILES']).name})"
    return {"versions": {"ai-edge-litert": version("ai-edge-litert")}, "device": device}


def mean_stddev_norm(x: np.ndarray, epsilon: float, options: dict[str, str]) -> np.ndarray:
    device = options.get("device", "cpu")
    half = x.dtype == np.float16
    if x.dtype != np.float32 and not (half and device == "gpu"):
        raise NotImplementedError("LiteRT runs float32, and on its GPU path float16")
    bhwc = x.shape if x.ndim == 4 else (1, 1, math.prod(x.shape[:-1]), x.shape[-1])
    # The model's ends are float32 even in half precision, so these two casts lose nothing.
    y = mean_stddev_model.run(x.astype(np.float32).reshape(bhwc), epsilon, device, half)
    return y.astype(x.dtype).reshape(x.shape)
