"""Random formulas, against their plain evaluation in NumPy: no false alarm, and no blind bound."""

import math
import os
import random
import re

import ml_dtypes
import numpy as np
import pytest

from normcheck._bounds.error_model import STANDARD, ErrorModel
from normcheck._diagnose.causes import conclude
from normcheck._diagnose.examination import with_clues
from normcheck._diagnose.trials import trials
from normcheck._judge import passes
from normcheck._judge.verdict import judge
from normcheck._spec.fills.kinds import KINDS
from normcheck._spec.loader import plan_case
from tests.conftest import golden

FORMULAS = int(os.environ.get("NORMCHECK_FORMULAS", "150"))
UNARY = ["abs", "sqrt", "rsqrt", "exp", "log", "tanh", "erf", "sigmoid", "silu", "gelu", "relu"]
GROUPED = ["sum", "mean", "max", "logsumexp", "softmax", "log_softmax"]
OVER = {"x": "all", "z": "all", "g": "axes", "r": "rest", "s": "none"}


def compose(chance, depth):
    if depth == 0 or chance.random() < 0.1:
        return chance.choice(["x", "x", "x", "z", "z", "g", "r", "s", "a", "2", "0.1", "1e-5"])
    first, second = compose(chance, depth - 1), compose(chance, depth - 1)
    return chance.choice(
        [
            f"({first} {chance.choice('+-*/')} {second})",
            f"({first} {chance.choice('+-*')} {second})",
            f"{chance.choice(UNARY)}({first})",
            f"{chance.choice(['sqrt', 'rsqrt', 'log'])}({first} * {first} + 1e-5)",
            f"{chance.choice(GROUPED)}({first})",
            f"{chance.choice(['rms', 'standardize'])}({first}, 1e-5)",
            f"-{first}",
        ]
    )


def functions(shape, real, running):
    """`running` sums in one lane, and takes the other usual form of each function."""

    def whole(v):
        return np.broadcast_to(np.asarray(v, real), np.broadcast_shapes(np.shape(v), (1, shape[1])))

    def total(v):
        return np.cumsum(whole(v), -1)[:, -1:] if running else whole(v).sum(-1, keepdims=True)

    def mean(v):
        return total(v) * real(1 / shape[1]) if running else total(v) / shape[1]

    def largest(v):
        return whole(v).max(-1, keepdims=True)

    def erf(v):
        return np.vectorize(math.erf, otypes=[real])(v)

    def sigmoid(v):
        return (1 + np.tanh(v / 2)) / 2 if running else 1 / (1 + np.exp(-v))

    def logsumexp(v):
        return largest(v) + np.log(total(np.exp(v - largest(v))))

    def softmax(v):
        powers = np.exp(whole(v) - largest(v))
        return np.exp(whole(v) - logsumexp(v)) if running else powers / total(powers)

    def rms(v, eps):
        root = np.sqrt(mean(v * v) + real(eps))
        return whole(v) * (1 / root) if running else whole(v) / root

    return {
        **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "tanh")},
        "rsqrt": lambda v: 1 / np.sqrt(v),
        "erf": erf,
        "sigmoid": sigmoid,
        "silu": lambda v: v * sigmoid(v),
        "gelu": lambda v: v * real(0.5) * (1 + erf(v * real(math.sqrt(0.5)))),
        "relu": lambda v: np.maximum(v, real(0)),
        "sum": total,
        "mean": mean,
        "max": largest,
        "logsumexp": logsumexp,
        "softmax": softmax,
        "log_softmax": lambda v: whole(v) - logsumexp(v),
        "rms": rms,
        "standardize": lambda v, eps: rms(v - mean(v), eps),
    }


def planned(formula, shape, **keys):
    words = set(re.findall(r"\b[a-z]\b", formula))
    define = {
        "inputs": {n: over for n, over in OVER.items() if n in words},
        "outputs": {"y": formula},
    }
    define |= {"attrs": {"a": 0.3}} if "a" in words else {}
    return plan_case({"op": "composed", "define": define, "shape": list(shape), **keys}).data()


def inputs_of(data):
    shapes = {"all": data.case.shape, "axes": (1, -1), "rest": (-1, 1), "none": (1, 1)}
    return {name: values.reshape(shapes[OVER[name]]) for name, values in data.inputs.items()}


def evaluate(formula, data, real=np.float32, running=False):
    shape = data.case.shape
    names = {name: values.astype(real) for name, values in inputs_of(data).items()}
    typed = re.sub(r"(?<![\w.])\d[\d.]*(e-\d)?", r"real(\g<0>)", formula)
    with np.errstate(all="ignore"):
        y = eval(typed, {**functions(shape, real, running), **names, "a": real(0.3), "real": real})
        return np.broadcast_to(y, shape).astype(data.case.dtype.numpy)


def cases(seed):
    chance = random.Random(seed)
    formula = f"x {chance.choice('+-*')} {compose(chance, 4)}"
    if chance.random() < 0.5:
        formula = f"{compose(chance, 3)} {chance.choice('*/')} {chance.choice(UNARY)}(x)"
    shape = (9, chance.choice([1, 2, 7, 33, 300]))
    dtype = chance.choice(["float32"] * 3 + ["float16", "bfloat16", "float64"])
    for data in (None, chance.choice(["mixed", *KINDS])):
        yield formula, planned(formula, shape, dtype=dtype, seed=seed, data=data)


def test_a_plain_evaluation_never_fails_and_a_wrong_one_mostly_does():
    passed = caught = 0
    for seed in range(FORMULAS):
        for formula, data in cases(seed):
            real = np.float64 if data.case.dtype.name == "float64" else np.float32
            for running in (False, True):
                y = evaluate(formula, data, real, running)
                result = judge(data, {"y": y})
                assert result.status != "fail", (seed, formula, data.case, running, result.worst)
            if result.status == "pass" and np.any(np.isfinite(y) & (np.abs(y) > 1e-3)):
                with np.errstate(all="ignore"):
                    wrong = (y.astype(np.float64) * 1.125).astype(y.dtype)
                passed += 1
                caught += judge(data, {"y": wrong}).status == "fail"
    assert passed > FORMULAS and caught >= 0.99 * passed, (passed, caught)


def test_any_formula_can_be_diagnosed_and_audited():
    for seed in range(FORMULAS // 15):
        for formula, data in cases(seed):
            y = {"y": np.flip(evaluate(formula, data)).copy()}
            result = with_clues(data, y, judge(data, y), STANDARD)
            assert bool(conclude([result])) == (result.status == "fail"), formula
            assert trials(data, ()), formula


class Eager:
    """A tensor of a half type, each of whose operations is done in float32 and rounded."""

    def __init__(self, values, dtype):
        self.values, self.dtype = np.asarray(values).astype(dtype).astype(np.float32), dtype

    def apply(self, function, *others):
        return Eager(function(self.values, *(getattr(o, "values", o) for o in others)), self.dtype)


for operator in ("add", "sub", "mul", "truediv", "radd", "rsub", "rmul", "rtruediv"):
    method = getattr(np.ndarray, f"__{operator}__")
    setattr(Eager, f"__{operator}__", lambda self, other, f=method: self.apply(f, other))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    "formula",
    [
        "rms(x, 1e-5) * g * silu(z)",
        "rms(x * silu(z), 1e-5) * g",
        "standardize(x + z, 1e-5) * (1 + g) + r",
        "g * tanh(s * x) + r",
        "softmax(x * 0.125 + g)",
        "x * (g / sqrt(sum(x * x)))",
    ],
)
def test_every_step_may_be_stored_in_the_half_type_unless_one_rounding_is_assumed(formula, dtype):
    data = planned(formula, (16, 300), dtype=np.dtype(dtype).name)
    names = {name: Eager(values, dtype) for name, values in inputs_of(data).items()}
    for name, function in functions((16, 300), np.float32, False).items():
        names[name] = lambda v, *more, f=function: v.apply(f, *more)
    y = {"y": eval(formula, names).values.astype(dtype)}
    assert judge(data, y).status == "pass"
    once = ErrorModel(one_rounding=True)
    assert judge(data, y, once).status == "fail"
    assert judge(data, {"y": evaluate(formula, data)}, once).status == "pass"


@np.errstate(invalid="ignore")
def test_groups_may_span_boxes(monkeypatch):
    for seed in range(12):
        for formula, data in cases(seed):
            whole = golden(data)
            with monkeypatch.context() as patch:
                patch.setattr(passes, "BOX_ELEMENTS", 64)
                cut = golden(data)
            close = np.abs(cut[0]["y"] - whole[0]["y"]) <= whole[1]["y"] / 2
            assert np.all(close | ~np.isfinite(whole[0]["y"] + whole[1]["y"])), formula
            np.testing.assert_allclose(cut[1]["y"], whole[1]["y"], rtol=0.01, err_msg=formula)
