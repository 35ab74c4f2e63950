import json

import pytest
import yaml
from jsonschema import Draft7Validator

from normcheck._spec.families import TOP_KEYS
from normcheck._spec.recipes import BASES, CHANGES
from normcheck._spec.schema import spec_schema
from normcheck._spec.suites import SUITES, shipped_specs

VALIDATOR = Draft7Validator(spec_schema())
BASE = "op: layer_norm\nshape: [2, 3]\n"


def test_the_command_prints_a_valid_schema(folder):
    schema = json.loads(folder.run("schema", status=0).stdout)
    Draft7Validator.check_schema(schema)
    assert set(schema["properties"]) == set(TOP_KEYS)
    assert set(schema["definitions"]["recipe"]["properties"]) == {*BASES, *CHANGES, "name"}


@pytest.mark.parametrize("suite", SUITES)
def test_shipped_specs_validate(suite):
    for spec in shipped_specs(suite):
        for document in yaml.safe_load_all(spec.text or spec.path.read_text(encoding="utf-8")):
            assert [error.message for error in VALIDATOR.iter_errors(document)] == []


@pytest.mark.parametrize(
    "text",
    [
        "attrs: {epsilon: 1e-5, axes: [-1]}",
        "inputs: {x: {normal: [0, 1e-3f], clip: [0, inf]}, gamma: null, beta: random}",
        "matrix: {dtype: float16, shape: [[2, 3], 4x5], C: [1, 2], gamma: [null, {}]}",
        "matrix: {gamma+beta: [random, null]}",
        "tolerance: {atol: 1e-5, NC: {float16: {ulp: 2}}}",
        "inputs: {beta: null}\ncases: [{name: a}, {name: b, op: lrn, attrs: {size: 3}}]",
    ],
)
def test_what_loads_validates(load, text):
    assert load(BASE + text)
    VALIDATOR.validate(yaml.safe_load(BASE + text))


@pytest.mark.parametrize(
    "text",
    [
        "tolerence: {atol: 1}",
        "dtype: float17",
        "layout: NXC",
        "seed: -1",
        "attrs: {epsilom: 1}",
        "attrs: {epsilon: -1e-5}",
        "attrs: {epsilon: small}",
        "attrs: {groups: 2}",
        "inputs: {var: random}",
        "inputs: {x: null}",
        "inputs: {x: {normal: [0]}}",
        "inputs: {x: {normal: [0, 1], constant: 1}}",
        "expected: {y: {normal: [0, 1]}}",
        "matrix: {C: [0]}",
        "matrix: {gamma+var: [null]}",
        "matrix: {C: []}",
        "matrix: {shape: [2, 3]}",
        "tolerance: {atoll: 1}",
        "cases: [{seed: 1}]",
        "cases: [{name: a, attrs: {size: 3}}]",
        "cases: [{name: a, op: rms_norm, inputs: {var: null}}]",
    ],
)
def test_slips_neither_validate_nor_load(refusal, text):
    assert not VALIDATOR.is_valid(yaml.safe_load(BASE + text))
    assert refusal(BASE + text).startswith("s.yaml:3: ")
