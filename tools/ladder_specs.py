"""Writes the ladder specs of the suites: for every op by one rule, hard data along every axis.

A kernel may take one dtype and one layout, need its parameters, and decline any feature. So each
dtype and common layout climbs the sizes with the parameters and an epsilon off its default, and
then meets every feature alone, at sizes on each likely path. Rarer forms are combined pairwise.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from normcheck._core.layouts import AXES_BY_RANK
from normcheck._ops import all_ops
from normcheck._ops.base.op import Op

SPECS = Path(__file__).parent.parent / "specs"
FLOATS = ["float32", "float16", "bfloat16"]
BEYOND_16_BITS = 65543
# By tensor, in the op's order of inputs and outputs: a scale, and a zero point from the middle.
SCALES = [(0.05, -5), (0.03, 9), (0.04, 7), (0.08, 3)]
BLOCKED = ["NC4HW4", "NC8HW8", "NC16HW16", "NC4HW4-compact", "NC8HW8-compact"]

FEATURE_ROWS = "3x19 3x128 3x632 3x2176 3x4099 1x128 1x4224 35x256"
FEATURE_IMAGES = "2x19x3x5 1x128x1x1 2x128x4x4 1x16x35x37"
FEATURE_BLOCKS = "1x1x1x1 25x3x3x5 1x16x4x4 1x5x9x19"
CHANNELS = (1, 2, 3, 4, 7, 8, 12, 16, 17, 32, 37, 64, 67, 96, 128, 131, 256, 320, 521, 1032, 2176)
PLANES = """
    2x9x1x1 2x9x1x2 2x9x3x1 2x9x2x2 2x9x1x7 2x9x4x4 2x9x17x1 2x9x7x7 2x9x9x15 2x9x17x31 1x9x32x32
    1x9x33x37 2x32x1x1 2x32x8x8 1x32x18x20 1x16x45x47 1x128x13x21 1x8x64x72 1x8x129x131
"""

# The backward passes that run over rows of tokens only, and the families that they go without.
OVER_TOKENS = (
    "add_layer_norm_backward",
    "add_rms_norm_backward",
    "gated_rms_norm_backward",
    "l2_norm_backward",
    "log_softmax_backward",
    "modulated_layer_norm_backward",
    "softmax_backward",
)
NOT_FOR_TOKENS = (
    "pixels",
    "axes_of",
    "heads",
    "limit_C",
    "limit_H",
    "one_row",
    "bare",
    "epsilon_2",
)

Family = dict[str, Any]


class Ladder:
    def __init__(self, op: Op) -> None:
        self.op = op
        self.attrs = {a.name: a.usual for a in op.attributes if a.usual is not None}
        self.by_rows = any(attribute.kind == "axes" for attribute in op.attributes)
        images = ["NCHW", "NHWC", "NC4HW4"] if op.quantizable else ["NCHW", "NHWC"]
        self.layouts = ["NC"] if self.by_rows else images
        self.plain = self.layouts[:2]
        self.one_shape = "3x256" if self.by_rows else "2x32x4x4"
        self.trials = {
            f"{attribute.name}_{number}": attrs
            for attribute in op.attributes
            for number, attrs in enumerate(attribute.trials, start=1)
        }
        inputs = (tensor for tensor in op.inputs if not tensor.late)
        self.optional = {tensor.name: tensor.meaning for tensor in inputs if tensor.optional}
        self.variants: dict[str, Any] = {name: {"attrs": a} for name, a in self.trials.items()}
        for count in range(1, len(self.optional) + 1):
            for names in itertools.combinations(self.optional, count):
                self.variants["_".join(["without", *names])] = {"inputs": dict.fromkeys(names)}

    def fitted(self, shapes: str, attrs: Mapping[str, Any]) -> list[str]:
        """`shapes` reads like "2x8 3x16". Each is raised to one that the op takes."""
        attrs = {a.name: a.default for a in self.op.attributes} | self.attrs | dict(attrs)
        sizes = (tuple(map(int, shape.split("x"))) for shape in shapes.split())
        return ["x".join(map(str, self.op.nearest_shape(attrs, shape))) for shape in sizes]

    def family(self, name: str, shapes: str, **keys: Any) -> Family:
        fitted = self.fitted(shapes, keys.get("attrs", {}))
        matrix = {"shape": list(dict.fromkeys(fitted)), **keys.pop("matrix", {})}
        # Last, as neighbours that differ only in layout share their data and their reference.
        if len(layouts := keys.pop("layouts", self.layouts)) > 1:
            matrix["layout"] = layouts
        if len(fitted) == 1:
            keys["shape"] = matrix.pop("shape")[0]
        return {
            "name": name,
            "layout": AXES_BY_RANK[fitted[0].count("x") + 1],
            **keys,
            "matrix": matrix,
        }

    def families(self) -> Iterator[Family]:
        yield from self.row_sizes() if self.by_rows else self.image_sizes()
        yield from self.features()
        if self.op.quantizable:
            yield from self.eight_bits()
        if self.op.quantizable and self.by_rows and self.optional:
            yield from self.eight_bit_outputs()
        yield from self.calls()
        yield from self.limits()

    def row_sizes(self) -> Iterator[Family]:
        family = self.family
        yield family("columns", "7x1" if self.op.forward else "9x1", matrix={"C": "ladder"})
        many = "8x128 16x128 33x128 64x128 130x128 259x128 17x19 259x19 67x1152 17x4224"
        yield family("rows", many)
        yield family("tall", "1031x128 4099x8", data="hard")
        kinds = {"data": ["spike", "seams", "offset"]}
        yield family("one_row", "1x19 1x128 1x632 1x1536 1x4099 1x8320", matrix=kinds)
        yield family("few_rows", "2x1024 2x8320 4x384 5x4099", data="spike")
        yield family("three_rows", "3x1536 3x8320", data="ramp")
        last = {"attrs": {"axes": "W"}}
        yield family("tokens", "2x5x19 2x5x128 3x3x632 2x5x1536 1x9x4099", **last)
        yield family("heads", "2x3x2x19 2x3x2x128 1x5x2x632", **last)
        pixels, layouts = "2x19x3x5 1x128x3x3 2x640x2x3 1x32x17x19", ["NCHW", "NHWC", "NC4HW4"]
        yield family("pixels", pixels, attrs={"axes": "C"}, layouts=layouts)
        for shape, layouts in (("3x5x8", ["NCW", "NWC"]), ("3x5x2x8", ["NCHW", "NHWC"])):
            letters = layouts[0]
            counts = range(1, len(letters) + 1)
            every = ["".join(axes) for n in counts for axes in itertools.combinations(letters, n)]
            keys = {"layouts": layouts, "combine": "pairwise", "matrix": {"axes": every}}
            yield family(f"axes_of_{letters}", shape, **keys)

    def image_sizes(self) -> Iterator[Family]:
        family = self.family
        yield family("channels", " ".join(f"2x{channels}x2x3" for channels in CHANNELS))
        yield family(
            "planes", FEATURE_IMAGES + " 4x2x67x71 4x1x2x1031" if self.op.exact else PLANES
        )
        yield family("batches", "1x16x3x3 3x16x3x3 17x32x2x2 67x9x1x3 259x16x1x1 1031x8x2x2")

        blocked = [layout for layout in BLOCKED if layout not in self.layouts]
        yield family("blocks", f"{FEATURE_IMAGES} 2x37x8x8", layouts=blocked, combine="pairwise")
        if self.op.exact:
            return
        yield family("lines", "2x19x17 1x128x8 1x16x1031", layouts=["NCW", "NWC"])
        yield family("volumes", "2x19x2x3x3 1x32x5x8x8", layouts=["NCDHW", "NDHWC"])
        if self.op.min_rank <= 2:
            yield family("vectors", "1x128 5x19 35x384 1031x16", layouts=[])

    def features(self) -> Iterator[Family]:
        for name, keys in self.variants.items():
            yield self.feature(name, **keys)
        if not self.optional:
            return
        yield self.feature("wide_parameters", param_dtype="float32", matrix={"dtype": FLOATS[1:]})
        neutral = {name: {"constant": int(kind == "gain")} for name, kind in self.optional.items()}
        yield self.family("identity", self.one_shape, inputs=neutral, layouts=self.plain)
        for name, attrs in self.trials.items():
            keys = {"attrs": attrs, "inputs": dict.fromkeys(self.optional), "layouts": self.plain}
            yield self.family(f"bare_{name}", self.one_shape, **keys)

    def feature(self, name: str, **keys: Any) -> Family:
        if self.by_rows:
            return self.family(name, FEATURE_ROWS, data="spike", **keys)
        shapes = FEATURE_BLOCKS if self.op.exact else FEATURE_IMAGES
        return self.family(name, shapes, **{"layouts": self.plain, **keys})

    def calls(self) -> Iterator[Family]:
        """One call after another with the same sizes, or some of them, and all else changed."""
        shapes = "9x256 6x256 3x512" if self.by_rows else "2x32x4x4 1x32x4x4 1x64x2x4"
        yield self.family("calls", shapes, matrix={"seed": [0, 1]}, layouts=self.plain)
        alike = defaultdict(list)
        for attrs in self.trials.values():
            *others, (name, value) = attrs.items()
            alike[name, json.dumps(others), self.fitted(self.one_shape, attrs)[0]].append(value)
        varied = [(*key, values) for key, values in alike.items() if len(values) > 1]
        for number, (name, others, shape, values) in enumerate(varied, start=1):
            attrs = {**dict(json.loads(others)), name: values[0]}
            family = self.family(f"calls_{number}", shape, attrs=attrs, layouts=self.plain)
            family["matrix"][name] = values[:3]
            yield family

    def eight_bits(self) -> Iterator[Family]:
        """Kernels for these formats take no other, so each meets the sizes and features anew."""
        if self.by_rows:
            shapes = "9x3 9x16 9x67 9x128 9x632 9x1536 3x4099 1x128 1x4224 35x64"
            few, long = "9x67 3x384", "1x8320 1x139264"
        else:
            shapes = f"{FEATURE_IMAGES} 2x3x8x8 2x37x2x3 3x521x1x2 1x8x64x72"
            few, long = "2x19x3x5 2x128x4x4", "1x1x374x376"
        for dtype in ("int8", "uint8"):
            keys = {"dtype": dtype, "layouts": self.plain, "quantization": self.scales(dtype)}
            yield self.family(dtype, shapes, **keys)
            for name, variant in self.variants.items():
                yield self.family(f"{dtype}_{name}", few, **variant, **keys)
            if self.by_rows or (self.op.min_rank > 2 and not self.op.exact):
                # Integer sums overflow only in long groups, at the ends of the range.
                ends = {"data": ["offset", "huge"]}
                yield self.family(f"{dtype}_long", long, matrix=ends, **keys)
            if self.optional:
                coded = {name: _scale(dtype, 0.01, -11) for name in self.optional}
                coded_keys = keys | {"quantization": keys["quantization"] | coded}
                if all(t.optional or t.name in self.op.like_x for t in self.op.inputs):
                    yield self.family(f"{dtype}_parameters", few, **coded_keys)
            for number, factor in enumerate((1, 1.7), start=1):
                keys["quantization"] = self.scales(dtype, factor)
                yield self.family(f"{dtype}_call_{number}", self.one_shape, **keys)

    def scales(self, dtype: str, factor: float = 1) -> dict[str, Any]:
        tensors = [t.name for t in (*self.op.inputs, *self.op.outputs) if t.name in self.op.like_x]
        return {
            name: _scale(dtype, round(scale * factor, 4), round(zero_point * factor))
            for name, (scale, zero_point) in zip(tensors, SCALES, strict=False)
            if name == tensors[0] or not self.op.exact
        }

    def eight_bit_outputs(self) -> Iterator[Family]:
        """As serving kernels give them, with and without a zero point."""
        output = self.op.outputs[0].name
        for dtype, zero_point in (("int8", 0), ("float8_e4m3fn", 0), ("uint8", 13), ("int8", -9)):
            name = f"to_{dtype}_off_zero" if zero_point else f"to_{dtype}"
            keys = {
                "output_dtype": dtype,
                "quantization": {output: _scale(dtype, 0.02, zero_point)},
            }
            if zero_point:
                yield self.family(name, "9x67 3x384", **keys)
                continue
            yield self.feature(name, **keys)
            if len(self.op.outputs) == 1:
                halves = {"dtype": FLOATS[1:]}
                yield self.family(f"{name}_limit", f"{BEYOND_16_BITS}x8", matrix=halves, **keys)
            for feature, variant in self.variants.items():
                if "epsilon" not in feature:
                    yield self.family(f"{name}_{feature}", "3x384", **variant, **keys)
            for number, scale in enumerate((0.02, 0.034), start=1):
                keys["quantization"] = {output: _scale(dtype, scale, 0)}
                yield self.family(f"{name}_call_{number}", "3x256", **keys)

    def limits(self) -> Iterator[Family]:
        """More along one axis than a 16-bit grid or counter holds."""
        if self.by_rows:
            yield self.family("limit_rows", f"{BEYOND_16_BITS}x8")
        if not (self.op.exact or self.op.forward):
            # The product of its halves' counts overflows 32 bits, as in a merge of two variances.
            shape = "1x139264" if self.by_rows else "1x2x363x367"
            yield self.family("limit_group", shape, data="ramp", layouts=self.plain)
        attrs = {"axes": "W"} if self.by_rows else {"groups": 1} if "groups" in self.attrs else {}
        dtypes = itertools.cycle(FLOATS)
        for rank in (4,) if self.op.exact else (3, 4):
            for axis, letter in enumerate(AXES_BY_RANK[rank]):
                shape = [1] * (rank - 1) + [2]
                shape[axis] = BEYOND_16_BITS
                keys = {"attrs": attrs, "dtype": next(dtypes), "layouts": []}
                yield self.family(f"limit_{letter}_of_{rank}", "x".join(map(str, shape)), **keys)

    def guards(self) -> Iterator[Family]:
        """The promises of the guards suite, on the same paths."""
        if not self.op.exact:
            yield self.feature("in_place", in_place=True)
        for dtype, other in itertools.permutations(FLOATS, 2) if self.optional else ():
            if other != "float32":
                keys = {"dtype": dtype, "param_dtype": other, "layouts": self.plain}
                yield self.family(f"{other}_parameters_of_{dtype}", self.one_shape, **keys)
        for gap in (3, 16):
            yield self.feature(f"padded_rows_{gap}", row_padding=gap)
        if not self.by_rows:
            blocked = {"layouts": BLOCKED[:2]}
            yield self.feature("poisoned_padding", input_padding="poison", **blocked)
            for name, variant in {"plain": {}, **self.variants}.items():
                keys = {"output_padding": "zero", **variant, **blocked}
                yield self.family(f"zero_padding_{name}", "2x19x3x5", **keys)


def _scale(dtype: str, scale: float, from_middle: int) -> dict[str, float]:
    return {"scale": scale, "zero_point": from_middle + (128 if dtype == "uint8" else 0)}


def _spec(ladder: Ladder, families: Iterator[Family]) -> str:
    top = {
        "op": ladder.op.name,
        "data": "mixed",
        "attrs": ladder.attrs,
        "matrix": {"dtype": FLOATS},
    }
    lines = [f"{key}: {_flow(value)}" for key, value in top.items()]
    cases = (f"  - {_flow(family)}" for family in families)
    return "\n".join(["# Written by tools/ladder_specs.py.", *lines, "cases:", *cases, ""])


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        value = {key: entry for key, entry in value.items() if entry != {}}
    return json.dumps(value).replace('"', "")


def specs() -> Iterator[tuple[Path, str]]:
    for name, op in all_ops().items():
        if op.outputs[0].scaled_by:  # its own spec climbs the sizes
            continue
        ladder = Ladder(op)
        skipped = NOT_FOR_TOKENS if name in OVER_TOKENS else ()
        families = (f for f in ladder.families() if not f["name"].startswith(skipped))
        yield SPECS / "standard" / f"ladder_{name}.yaml", _spec(ladder, families)
        yield SPECS / "guards" / f"guard_ladder_{name}.yaml", _spec(ladder, ladder.guards())


if __name__ == "__main__":
    for path, text in specs():
        path.write_text(text, encoding="utf-8")
