"""The spec language. The fixtures are never regenerated."""

import hashlib
import json

import h5py
import jsonschema
import numpy as np
import pytest
import yaml


def golden_cases(path):
    """For each id in a golden file: a digest of its inputs, and each output's largest magnitude."""
    cases = {}
    with h5py.File(path) as file:
        for case_id in file[".normcheck/cases"]["id"]:
            digest, outputs = hashlib.sha256(), {}
            for name, dataset in sorted(file[case_id].items()):
                values = dataset[()].astype("<f8")
                if name.startswith("expected."):
                    outputs[name] = float(np.abs(values[np.isfinite(values)]).max())
                elif "." not in name and not (b"_backward" in case_id and name in ("mean", "rstd")):
                    digest.update(json.dumps([name, values.shape]).encode() + values.tobytes())
            cases[case_id.decode()] = {"inputs": digest.hexdigest()[:12], **outputs}
    return cases


@pytest.mark.parametrize("stem", ["language", "spellings"])
def test_a_released_spec_gives_the_same_cases(project, released, stem):
    project.run("generate", f"{stem}.yaml", "--jobs", 1, status=0)
    then, now = released(f"{stem}.json"), golden_cases(f"golden/{stem}.h5")
    assert list(now) == list(then)
    for case_id, facts in then.items():
        assert {key: now[case_id].get(key) for key in facts} == pytest.approx(facts), case_id


def schema_words(node):
    """Every key and every choice that a schema offers, at any depth."""
    if isinstance(node, dict):
        yield from node.get("properties", ())
        yield from node.get("enum", ())
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from schema_words(child)


def test_schema(project, released):
    schema = json.loads(project.run("schema", status=0).stdout)
    assert set(released("schema_words.json")) <= set(schema_words(schema))
    validator = jsonschema.validators.validator_for(schema)(schema)
    for document in yaml.safe_load_all((project.path / "language.yaml").read_text()):
        validator.validate(document)
