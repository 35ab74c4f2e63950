"""A case from Python values is the case that the same keys give in a spec."""

from dataclasses import replace

import numpy as np
import pytest
import yaml

from normcheck import NormcheckError
from normcheck._spec.loader import plan_case
from normcheck._spec.writing import as_yaml, case_keys

BASE = {"op": "layer_norm", "shape": [2, 3]}


def as_in_a_spec(plan):
    """Its case and fills. The id of a case in s.yaml starts with that file's stem."""
    return replace(plan.case, id=f"s{plan.case.id}"), plan.fills


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"name": "größe", "seed": 7, "dtype": "half", "attrs": {"eps": 1e-12, "axes": [-1]}},
        {"inputs": {"x": {"normal": [0, 1], "clip": [0, float("inf")]}, "gamma": None}},
        {"in_place": True, "row_padding": 3, "input_padding": "poison", "tolerance": {"ulp": 2}},
    ],
)
def test_values_give_what_their_text_gives(load, keys):
    [written], given = load(yaml.safe_dump(BASE | keys)), plan_case(BASE | keys)
    assert as_in_a_spec(given) == (written.case, written.fills)


def test_arrays_and_tuples_are_lists():
    x = np.arange(6.0).reshape(2, 3)
    plan = plan_case(BASE | {"shape": (np.int64(2), 3), "inputs": {"x": {"values": x}}})
    assert (plan.data().inputs["x"] == x).all()


@pytest.mark.parametrize(
    "keys", [{"dtpye": "f16"}, {"shape": [2, 0]}, {"attrs": {"epsilon": -1.0}}, {"in_place": 2}]
)
def test_slips_get_the_messages_of_a_spec(refusal, keys):
    with pytest.raises(NormcheckError) as caught:
        plan_case(BASE | keys)
    assert refusal(yaml.safe_dump(BASE | keys)).partition(": ")[2] == str(caught.value)


def test_a_matrix_is_refused():
    with pytest.raises(NormcheckError, match="several cases"):
        plan_case(BASE | {"matrix": {"C": [1, 2]}})


def test_a_case_written_out_reads_back(load):
    keys = {"layout": "CN", "row_padding": 3, "output_padding": "zero", "output_dtype": "f16"}
    plan = plan_case(BASE | keys)
    [again] = load(as_yaml(case_keys(plan.case)))
    assert (again.case, again.fills) == as_in_a_spec(plan)
