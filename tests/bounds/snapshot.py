"""The size of each op's bound, by dtype and error model. Run this module to record it anew.

The inputs are made here, so that a change to `data: hard` does not look like one to a bound.
"""

import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from normcheck._bounds.error_model import LADDER, REVISION, ErrorModel
from normcheck._ops import all_ops
from normcheck._spec.loader import plan_case
from tests.conftest import golden

FILE = Path(__file__).with_suffix(".txt")
MODELS = (*LADDER, ErrorModel(one_rounding=True, depth=8))
DTYPES = ("float64", "float32", "float16", "bfloat16", "int8")
NUMERIC_OPS = [name for name, op in all_ops().items() if not op.exact]
REQUIRED = {"groups": 2, "size": 3}
# Each is tried on every op that has its attributes. The short rows lie far from zero, which
# brings out the terms that long sums would hide.
VARIANTS = {
    "long": ([6, 4, 150], {}),
    "short": ([6, 4, 3], {}),
    "bare": ([6, 4, 3], {}),
    "gemma": ([6, 4, 3], {"gamma_offset": 1}),
    "relu": ([6, 4, 3], {"activation": "relu"}),
    "silu": ([6, 4, 3], {"activation": "silu"}),
    "leaky": ([6, 4, 3], {"activation": "leaky_relu"}),
    "first": ([6, 4, 3], {"gate": "first"}),
    "add": ([6, 4, 3], {"epsilon_mode": "add"}),
}
# Libraries round exp and sums differently, and the file has four digits.
SLACK = 2e-3


def cases(name):
    op = all_ops()[name]
    optional = {tensor.name: None for tensor in op.inputs if tensor.optional}
    for variant, (shape, attrs) in VARIANTS.items():
        if not attrs.keys() <= op.keywords or (variant == "bare" and not optional):
            continue
        if any(a.choices and attrs.get(a.name) not in (None, *a.choices) for a in op.attributes):
            continue
        attrs = attrs | {key: value for key, value in REQUIRED.items() if key in op.keywords}
        keys = {"op": name, "shape": shape, "attrs": attrs}
        keys |= {"inputs": optional} if variant == "bare" else {}
        for dtype in DTYPES if op.quantizable else DTYPES[:-1]:
            scaled = {tensor: {"scale": 0.05, "zero_point": 3} for tensor in op.like_x}
            codes = {"quantization": scaled} if dtype == "int8" else {}
            data = plan_case(keys | codes | {"dtype": dtype}).data()
            yield f"{name} {variant} {dtype}", _with_fixed_inputs(op, data, variant != "long")


def _with_fixed_inputs(op, data, has_offset):
    inputs = {}
    for name, slot in op.input_slots(data.case).items():
        values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(slot.shape)
        if name in op.like_x:
            values = (values + 3 * has_offset) * (20 if slot.dtype.is_integer else 1)
        inputs[name] = slot.dtype.round(np.abs(values) if "var" in name else values)
    return replace(data, inputs=inputs)


def sizes(name):
    """For each output of each case, the geometric mean of its allowed errors under each model."""
    found = {}
    for label, data in cases(name):
        for model in MODELS:
            for output, allowed in golden(data, model)[1].items():
                telling = allowed[np.isfinite(allowed) & (allowed > 0)]
                size = np.exp(np.log(telling).mean()) if telling.size else 0.0
                found.setdefault(f"{label} {output}", []).append(size)
    return found


def recorded():
    """The revision that the file was written for, and its sizes."""
    heading, _, *rows = FILE.read_text().splitlines()
    pairs = (row.split(": ") for row in rows)
    return int(heading.split()[-1]), {key: list(map(float, row.split())) for key, row in pairs}


def changed(before, now):
    return [
        f"{key}, {model.name}: {old:.4g} is now {new:.4g}"
        for key in now
        if key in before
        for model, old, new in zip(MODELS, before[key], now[key], strict=True)
        if abs(new - old) > SLACK * old
    ]


def main():
    now = {key: row for name in NUMERIC_OPS for key, row in sizes(name).items()}
    revision, before = recorded()
    if revision == REVISION and (changes := changed(before, now)):
        sys.exit(f"{changes[0]}\nRaise REVISION in error_model.py first.")
    rows = (f"{key}: {' '.join(f'{size:.4g}' for size in row)}" for key, row in now.items())
    names = " ".join(model.name for model in MODELS)
    FILE.write_text("\n".join([f"revision {REVISION}", names, *rows, ""]))


if __name__ == "__main__":
    main()
