"""The derived backward passes of random formulas, against torch's eager autograd.

autograd must never fail, most cases must be conclusive, and a wrong gradient must be caught.
NORMCHECK_GRADIENTS sets the number of formulas.
"""

import os
import random
import re
from collections import Counter
from functools import partial

import numpy as np
import pytest

from normcheck._formula.expression import PRIMITIVES
from normcheck._judge.verdict import judge
from normcheck._ops import op_for
from normcheck._spec.fills.kinds import KINDS
from normcheck._spec.loader import plan_case

pytestmark = pytest.mark.runtimes

FORMULAS = int(os.environ.get("NORMCHECK_GRADIENTS", "60"))
DTYPES = ["float32", "float16", "bfloat16"]
LETTERS = "NCW"
OVER = {"x": "all", "z": "all", "g": "axes", "r": "rest", "s": "none", "p": "C"}
LEAVES = ["x", "x", "x", "z", "z", "g", "r", "s", "p", "a", "2", "0.1"]
UNARY = ["abs", "sqrt", "rsqrt", "exp", "log", "tanh", "erf", "sigmoid", "silu", "gelu", "relu"]
UNARY += ["sin", "cos", "softplus", "gelu_tanh"]
STAIRS = ["sign", "round", "floor", "ceil", "trunc"]  # no gradient passes these
# Each takes two formulas, or just the first.
OTHERS = {
    "maximum": "maximum({}, {})",
    "minimum": "minimum({}, {})",
    "where": "where(x > 0.5, {}, {})",
    "clamp": "clamp({}, -0.5, 2)",
    "leaky_relu": "leaky_relu({}, 0.25)",
    "pow": "pow(abs({}) + 0.5, 1.5)",
}
# These compute nothing. tests/benchmarks/test_census.py holds their gradients to autograd.
PLUMBING = ["slice", "chunk", "select", "gather", "cat", "expand", "float32", "half", "detach"]
REDUCING = ["sum", "mean", "max", "logsumexp"]
SOFTMAXES = ["softmax", "log_softmax"]
NORMS = ["rms", "standardize"]


def compose(chance, depth, leaves=LEAVES):
    if depth == 0 or chance.random() < 0.1:
        return chance.choice(leaves)
    first, second = (compose(chance, depth - 1, leaves) for _ in range(2))
    axes = chance.choice(["", "", "", ", C", ", N", ", CW"])
    return chance.choice(
        [
            f"({first} {chance.choice('+-*/')} {second})",
            f"({first} {chance.choice('+-*')} {second})",
            f"{chance.choice(UNARY * 2 + STAIRS)}({first})",
            f"{chance.choice(['sqrt', 'rsqrt', 'log'])}({first} * {first} + 1e-3)",
            f"{chance.choice(REDUCING + SOFTMAXES)}({first}{axes})",
            f"{chance.choice(NORMS)}({first}, 1e-5{axes})",
            f"-{first}",
            chance.choice(list(OTHERS.values())).format(first, second),
        ]
    )


def random_outputs(chance):
    """y, and at times a reduced output and a further one like x, which may both use y."""
    outputs = {"y": f"x {chance.choice('+-*')} {compose(chance, 3)}"}
    if chance.random() < 0.5:
        outputs["y"] = f"{compose(chance, 3)} {chance.choice('**/')} {chance.choice(UNARY)}(x)"
    if chance.random() < 0.3:
        inner = compose(chance, 1, [*LEAVES, "y"])
        outputs["t"] = f"{chance.choice(REDUCING)}(x * {inner}{chance.choice(['', ', C', ', NW'])})"
    if chance.random() < 0.3:
        outputs["u"] = f"z {chance.choice('+*')} {compose(chance, 2, [*LEAVES, *outputs])}"
    return outputs


def planned(outputs, **keys):
    words = set(re.findall(r"\b[a-z]\b", " ".join(outputs.values())))
    inputs = {name: over for name, over in OVER.items() if name in words}
    define = {"inputs": inputs, "outputs": outputs, "backward": True}
    define |= {"attrs": {"a": 0.3}} if "a" in words else {}
    return plan_case({"op": "composed", "define": define, **keys}).data()


def random_cases(seed):
    chance = random.Random(seed)
    outputs = random_outputs(chance)
    keys = {
        "shape": [chance.choice([2, 5]), chance.choice([1, 3, 4]), chance.choice([2, 7, 33, 130])],
        "layout": LETTERS,
        "attrs": {"axes": chance.choice(["W", "W", "CW"])},
        "data": chance.choice([None, chance.choice(["mixed", *KINDS])]),
        "seed": seed,
    }
    return [(outputs, planned(outputs, dtype=dtype, **keys)) for dtype in DTYPES]


def torch_functions(case):
    """The language's functions. Each is one step, which computes in float32 and rounds once."""
    import torch

    def step(function):
        def run(v, *more):
            if not torch.is_tensor(v):  # a number
                return function(torch.full((1,) * len(case.shape), float(v)), *more)
            v = v.reshape((1,) * len(case.shape)) if v.ndim == 0 else v
            return function(v.float(), *more).to(v.dtype if v.is_floating_point() else torch.float)

        return run

    def over_axes(function, numbers=0):
        def run(v, *more):
            letters = more[numbers] if len(more) > numbers else case.attrs["axes"]
            dims = [case.layout.axes.index(letter) for letter in letters]
            sizes = [size if dim in dims else -1 for dim, size in enumerate(case.shape)]
            return function(v.expand(sizes), dims, *more[:numbers])

        return step(run)

    def on_rows(function):
        """torch's fused kernels take the last axis."""

        def run(v, dims, *more):
            last = list(range(-len(dims), 0))
            moved = v.movedim(dims, last)
            rows = moved.flatten(last[0])
            return function(rows, *more).reshape(moved.shape).movedim(last, dims)

        return run

    functional = torch.nn.functional
    reducing = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}
    reducing["logsumexp"] = torch.logsumexp
    norms = {"rms": functional.rms_norm, "standardize": functional.layer_norm}
    functions = {"gelu_tanh": step(partial(functional.gelu, approximate="tanh"))}
    for name in {*UNARY, *STAIRS, "clamp", "leaky_relu", "pow"} - functions.keys():
        functions[name] = step(getattr(torch, name, None) or getattr(functional, name))
    for name in "maximum", "minimum":
        functions[name] = lambda *both, name=name: getattr(torch, name)(*map(torch.as_tensor, both))
    functions["where"] = torch.where
    for name, f in reducing.items():
        functions[name] = over_axes(lambda v, dims, f=f: f(v, dims, keepdim=True))
    for name in SOFTMAXES:
        functions[name] = over_axes(on_rows(partial(getattr(torch, name), dim=-1)))
    for name, f in norms.items():
        functions[name] = over_axes(on_rows(lambda v, e, f=f: f(v, v.shape[-1:], eps=e)), numbers=1)
    return functions


def autograd(outputs, data):
    """The gradients by name, as a kernel would return them."""
    import torch

    case = data.case
    op = op_for(case)
    slots, wanted = op.input_slots(case), op.output_slots(case)

    def tensor(name):
        slot = slots[name]
        shape = [size if a in slot.layout.axes else 1 for a, size in case.sizes.items()]
        values = torch.tensor(np.asarray(data.inputs[name], np.float32)).reshape(shape)
        return values.to(getattr(torch, slot.dtype.name))

    leaves = {name[1:]: tensor(name[1:]).requires_grad_() for name in wanted}
    names = {**torch_functions(case), **leaves, "a": 0.3, **{a: a for a in ("N", "C", "CW", "NW")}}
    names |= {name: tensor(name) for name in OVER.keys() & slots.keys() - leaves.keys()}
    for name, formula in outputs.items():
        names[name] = eval(formula, names)
    arriving = [tensor(f"d{name}") for name in outputs]
    ends = [names[name].to(dy.dtype) for name, dy in zip(outputs, arriving, strict=True)]
    found = torch.autograd.grad(ends, list(leaves.values()), arriving)
    return {
        name: gradient.float().numpy().astype(slot.dtype.numpy).reshape(slot.shape)
        for (name, slot), gradient in zip(wanted.items(), found, strict=True)
    }


def test_the_composer_has_every_function():
    listed = {*UNARY, *STAIRS, *REDUCING, *SOFTMAXES, *NORMS, *OTHERS, *PLUMBING}
    public = (name for name, each in PRIMITIVES.items() if not each.is_internal)
    assert listed == set(filter(str.isidentifier, public))


def watched_autograd(outputs, data):
    """Also tells whether a float16 step overflowed, which the error model counts as a fault."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watch(TorchDispatchMode):
        overflowed = False

        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **(keywords or {}))
            if torch.is_tensor(result) and result.dtype == torch.float16:
                self.overflowed |= bool(result.isinf().any())
            return result

    with Watch() as watch:
        return autograd(outputs, data), watch.overflowed


def scaled(gradient, factor):
    with np.errstate(over="ignore"):
        return (gradient.astype(np.float64) * factor).astype(gradient.dtype)


def test_autograd_never_fails_and_a_wrong_gradient_nearly_always_does():
    statuses, wrong = Counter(), Counter()
    for seed in range(FORMULAS):
        for outputs, data in random_cases(seed):
            gradients, overflowed = watched_autograd(outputs, data)
            result = judge(data, gradients, ranks=False)
            if overflowed and result.status == "fail":
                continue
            assert result.status != "fail", (seed, outputs, data.case.dtype.name, result.worst)
            statuses[result.status] += 1
            for name, gradient in gradients.items() if result.status == "pass" else ():
                if np.any(np.isfinite(gradient) & (np.abs(gradient) > 1e-3)):
                    faulty = {**gradients, name: scaled(gradient, 1.125)}
                    wrong[judge(data, faulty, ranks=False).status] += 1
    assert statuses["pass"] > len(DTYPES) * FORMULAS / 2, statuses
    # A gradient may cancel, as that of z / z does, or hang on a tie in a maximum. That hides 1.5%
    # of the faults over 2,000 formulas, and nearly 4% over the first 60.
    assert wrong["fail"] >= 0.95 * wrong.total(), wrong


@pytest.mark.parametrize(
    ("gate", "data", "status"),
    [("last", "", "pass"), ("last", "data: hard", "pass"), ("first", "", "inconclusive")],
)
def test_a_gated_rms_norm_in_bfloat16_at_a_real_size(folder, gate, data, status):
    """With the gate first, the norm's input is rounded too, and those errors add up in dgamma."""
    spec = f"""
        op: gated_rms_norm_backward
        shape: [256, 512]
        dtype: bfloat16
        attrs: {{gate: {gate}}}
        {data}
    """
    folder.write("spec.yaml", spec)
    report = folder.verify("spec.yaml", "--impl", "torch")
    assert {case["status"] for case in report["cases"]} == {status}
    assert status == "pass" or "of dgamma is too wide" in report["cases"][0]["reason"]
