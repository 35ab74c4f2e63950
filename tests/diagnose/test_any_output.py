"""Whatever a kernel returns, the diagnosis ends in a finding."""

import math
import random

import numpy as np
import pytest

from normcheck._bounds.error_model import LADDER
from normcheck._diagnose.causes import conclude
from normcheck._diagnose.examination import with_clues
from normcheck._judge.verdict import judge, with_saved
from normcheck._ops import all_ops
from normcheck._spec.loader import load_spec
from tests.conftest import golden

SPOILS = [
    lambda y, rng: np.zeros_like(y),
    lambda y, rng: np.full_like(y, np.nan),
    lambda y, rng: np.full_like(y, -np.inf),
    lambda y, rng: y * 1.3,
    lambda y, rng: y + 7,
    lambda y, rng: rng.permutation(y.ravel()).reshape(y.shape),
    lambda y, rng: np.where(rng.random(y.shape) < 0.05, 1e30, y),
    lambda y, rng: np.where(np.arange(y.size).reshape(y.shape) == y.size - 1, 5, y),
]
SAMPLES = len(SPOILS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("op", all_ops())
def test_spoilt_outputs(op):
    plans = load_spec(f"{op}.yaml", text=f"op: {op}\ncases: standard").cases
    small = [plan for plan in plans if math.prod(plan.case.shape) < 2000]
    choose, rng, failures = random.Random(0), np.random.default_rng(0), 0
    for plan, spoil in zip(choose.choices(small, k=SAMPLES), SPOILS, strict=True):
        data, model = plan.data(), choose.choice(LADDER)
        if all_ops()[op].saved and choose.random() < 0.5:
            data, _ = with_saved(data, {}, [tensor.name for tensor in all_ops()[op].saved])
        slots = all_ops()[op].output_slots(data.case)
        values = golden(data)[0]
        spoilt = choose.choice(list(slots))
        with np.errstate(all="ignore"):
            values[spoilt] = spoil(values[spoilt], rng)
        outputs = {n: slot.layout.pack(slot.dtype.round(values[n])) for n, slot in slots.items()}
        result = judge(data, outputs, model)
        if result.status == "fail":
            failures += 1
            result = with_clues(data, outputs, result, model)
            assert conclude([result])[0].cases == (data.case.id,)
    assert failures > SAMPLES / 2
