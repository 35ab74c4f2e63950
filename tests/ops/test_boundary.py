"""All that is particular to an op stands in its file, so a new one needs nothing else."""

import re

import numpy as np
import pytest

from normcheck import assert_correct, verify
from normcheck._bounds.reduction import Reduction
from normcheck._bounds.values import Estimate, Term
from normcheck._ops import all_ops
from normcheck._ops.base.common import AXES, X
from normcheck._ops.base.op import Op


class Shares(Op):
    """Has a reduction, and is neither a normalization nor a window."""

    name = "shares"
    formula = "y = exp(x) / sum(exp(x))"
    inputs = (X,)
    attributes = (AXES,)

    def reductions(self, case):
        return [Reduction(case, case.attrs["axes"])]

    def evaluate(self, case, tensors, arithmetic):
        [row] = self.reductions(case)
        y = np.exp(tensors["x"]) / row.sum(np.exp(tensors["x"]))
        return {"y": Estimate(y, (Term("sum", arithmetic.growth(row.count + 16), y),), y)}


def test_an_op_of_another_kind_is_judged_and_diagnosed(monkeypatch):
    monkeypatch.setitem(all_ops(), "shares", Shares())
    x = np.random.default_rng(0).standard_normal((4, 37), np.float32)
    y = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    assert_correct("shares", y, x=x)
    y[:, 32:] = 1
    with pytest.raises(AssertionError, match=r"only at C=32\.\.36"):
        assert_correct("shares", y, x=x)


def test_a_new_op_gets_data_below_the_floor_of_its_l2_norm(monkeypatch, tmp_path):
    class Doubled(Op):
        name, formula = "doubled", "y = 2 * l2(x, epsilon, epsilon_mode)"
        attributes = all_ops()["l2_norm"].attributes

    def without_a_floor(x, epsilon):
        norm = np.linalg.norm(x.astype(float), axis=-1, keepdims=True)
        return (2 * x / np.where(norm, norm, 1)).astype(x.dtype)

    monkeypatch.setitem(all_ops(), "doubled", Doubled())
    spec = tmp_path / "spec.yaml"
    spec.write_text("{op: doubled, shape: [2, 64], attrs: {epsilon: 1e-6}, data: faint}")
    assert verify(spec, impl={"doubled": without_a_floor}).summary["fail"] == 1


def test_no_other_package_asks_for_the_class_of_an_op(repository):
    classes = {cls.__name__ for op in all_ops().values() for cls in type(op).__mro__[:-1]}
    assert {"Op", "Backward", "LocalResponseNorm"} <= classes
    for file in (repository / "normcheck").rglob("*.py"):
        if "_ops" not in file.parts:
            assert not re.search(rf"isinstance\(.*\b({'|'.join(classes)})\b", file.read_text()), (
                file
            )


def test_every_op_in_the_folder_is_found(repository):
    texts = (file.read_text() for file in (repository / "normcheck/_ops").glob("*.py"))
    names = re.findall(r'^    (?:name|backward) = "(\w+)"$', "".join(texts), re.M)
    assert sorted(names) == list(all_ops())
