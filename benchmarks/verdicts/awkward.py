"""Data on which rounding errors add up instead of cancelling, as specs for the sound kernels."""

from pathlib import Path

import numpy as np
import yaml

from .registry import F32, FLOATS

LENGTHS = (1, 2, 3, 7, 16, 64, 255, 1024, 4097, 10_000, 65_537, 1_000_003)

# Longer rows cost most of the time, so they are in float32 only, and the longest meet two ops.
LONGEST_IN_EVERY_DTYPE = 10_000
LONGEST_FOR_EVERY_OP = 65_537
OPS_FOR_ANY_LENGTH = ("layer_norm", "rms_norm")

CHANNEL_OPS = ("batch_norm", "instance_norm", "group_norm")
WITHOUT_ROWS = ("lrn", "batch_to_space_nd", "space_to_batch_nd")


def families(length: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(length)
    position, noise = np.arange(length), rng.standard_normal(length)
    return {
        "ramp": position / length * 100,
        "sorted": np.sort(noise + 3),
        "spike": np.where(position == 0, 1e4, np.abs(noise) * 1e-3),
        "one-hot": 1.0 * (position == length // 2),
        "two-valued": np.where(position < length // 3, 0.1, 0.7),
        "post-ReLU": np.maximum(noise, 0),
        "8-bit image": rng.integers(0, 256, length) / 255,
        "constant": np.full(length, 100.1),
        "offset": noise + 1000,
    }


def lengths_for(op: str, longest: int) -> list[int]:
    if op not in OPS_FOR_ANY_LENGTH:
        longest = 0 if op in WITHOUT_ROWS else min(longest, LONGEST_FOR_EVERY_OP)
    return [length for length in LENGTHS if length <= longest]


def write_spec(op: str, length: int, folder: Path) -> Path:
    """A spec with one reduction group of each family, in the order of `families`."""
    x = np.stack(list(families(length).values())).astype(np.float32)
    attrs = {"groups": len(x)} if op.startswith("group_norm") else {}
    if op.startswith(CHANNEL_OPS):
        x = x[None]
    path = folder / f"awkward_{op}_{length}.yaml"
    np.save(path.with_suffix(".npy"), x)
    spec = {
        "op": op,
        "shape": list(x.shape),
        "attrs": attrs,
        "inputs": {"x": {"file": path.with_suffix(".npy").name}},
        "matrix": {"dtype": list(FLOATS) if length <= LONGEST_IN_EVERY_DTYPE else [F32]},
    }
    path.write_text(yaml.safe_dump(spec))
    return path
