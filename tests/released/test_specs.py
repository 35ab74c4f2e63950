"""The spec language and the shipped cases. The fixtures are never regenerated."""

import hashlib
import json
import math
from collections import defaultdict

import h5py
import jsonschema
import numpy as np
import pytest
import yaml

WHOLE = 1 << 16  # of a tensor with more elements, only the two ends are hashed
END = 1 << 12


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


def shipped_cases(suite, stems):
    """Each case of these specs of a suite, as plain values, with its lazy inputs by name.

    Golden files of every suite would take too long, so this one function uses internal modules.
    Adapt it when they change; what it yields must stay the same.
    """
    from normcheck._spec.loader import load_spec
    from normcheck._spec.suites import suite_paths

    for path in suite_paths(suite):
        for plan in load_spec(path).cases if path.stem in stems else ():
            case = plan.case
            facts = {
                "id": case.id,
                "op": case.op,
                "shape": case.shape,
                "dtypes": [case.dtype.name, case.output_dtype.name, case.param_dtype.name],
                "layouts": [case.layout.name, case.output_layout.name],
                "attrs": dict(case.attrs),
                "quantization": {n: [q.scale, q.zero_point] for n, q in case.quantization.items()},
                "padding": [case.input_padding, case.output_padding, case.row_padding],
                "in_place": case.in_place,
            }
            yield facts, plan.fills


def boxes(shape):
    """A whole tensor, or else a box at its start and one at its end."""
    if math.prod(shape) <= WHOLE:
        return [tuple(slice(0, size) for size in shape)]
    first, last, room = [], [], END
    for size in reversed(shape):
        taken = min(size, room)
        room //= taken
        first.insert(0, slice(0, taken))
        last.insert(0, slice(size - taken, size))
    return [tuple(first), tuple(last)]


def case_digest(facts, inputs, attributes):
    """Covers only the named attributes, so that an op may gain others."""
    facts = {**facts, "attrs": {name: facts["attrs"][name] for name in attributes}}
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for name, tensor in sorted(inputs.items()):
        for box in boxes(tensor.shape):
            values = tensor[box]
            digest.update(json.dumps([name, tensor.shape, values.dtype.name]).encode())
            digest.update(values.tobytes())
    return digest.digest()


def suite_digests(suite, names, attributes):
    """For each `stem/name` of `names`: the number of its cases, and a digest of them all."""
    digests = defaultdict(list)
    for facts, inputs in shipped_cases(suite, {name.partition("/")[0] for name in names}):
        if (name := facts["id"].partition("[")[0]) in names:
            digests[name].append(case_digest(facts, inputs, attributes[facts["op"]]))
    return {
        name: f"{len(each)} {hashlib.sha256(b''.join(sorted(each))).hexdigest()[:12]}"
        for name, each in digests.items()
    }


@pytest.mark.parametrize("suite", ["upstream", "standard", "large", "guards"])
def test_shipped_cases_keep_their_ids_and_data(released, suite):
    then = released("suites.json")[suite]
    now = suite_digests(suite, then, released("attributes.json"))
    changed = {name: (then[name], now.get(name)) for name in then if now.get(name) != then[name]}
    assert not changed, "A released case stays as it is. Give new cases a new name."
