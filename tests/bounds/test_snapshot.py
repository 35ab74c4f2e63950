"""No bound grows or shrinks without a new revision, as golden files rely on that number."""

import pytest

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.error_model import REVISION
from tests.bounds import snapshot

ADVICE = "If that is meant, raise REVISION and run `python -m tests.bounds.snapshot`."


@pytest.mark.parametrize("op", snapshot.NUMERIC_OPS)
def test_a_bound_is_the_recorded_one(op):
    revision, before = snapshot.recorded()
    now = snapshot.sizes(op)
    assert revision == REVISION, ADVICE
    assert now.keys() == {key for key in before if key.split()[0] == op}, ADVICE
    assert snapshot.changed(before, now) == [], ADVICE


@pytest.mark.parametrize("factor", [0.98, 1.02])
def test_a_small_change_to_one_term_is_noticed(monkeypatch, factor):
    growth = Arithmetic.growth
    monkeypatch.setattr(Arithmetic, "growth", lambda self, count: factor * growth(self, count))
    assert snapshot.changed(snapshot.recorded()[1], snapshot.sizes("rms_norm_backward"))
