from dataclasses import replace

import pytest

from normcheck._core.errors import NormcheckError
from normcheck._ops import op_for
from normcheck._spec.loader import load_shipped, load_spec, plan_case
from normcheck._spec.suites import (
    SUITES,
    is_shipped,
    require_unique_stems,
    shipped_specs,
    spec_files,
    spec_hash,
)
from normcheck._spec.writing import case_keys, presence


def test_a_folder_is_not_searched_below_its_top(folder):
    for name in ("b.yml", "a.YAML", "c.txt", "._a.yaml", "deep/d.yaml", "e.yaml/f.yaml"):
        folder.write(name, "")
    assert [path.name for path in spec_files(folder.path)] == ["a.YAML", "b.yml"]
    assert spec_files(folder.path / "missing") == []


def test_a_spec_is_shipped_by_its_text(folder):
    text = shipped_specs("upstream")[0].path.read_text(encoding="utf-8")
    assert is_shipped(spec_hash(folder.write("copy.yaml", text)))
    assert not is_shipped(spec_hash(folder.write("edited.yaml", text + "seed: 1\n")))


def test_unknown_suite():
    with pytest.raises(NormcheckError, match="Did you mean 'standard'"):
        shipped_specs("standart")


def test_two_specs_with_one_stem(folder):
    first, second = folder.write("a/s.yaml", ""), folder.write("b/S.yml", "")
    require_unique_stems([first, folder.path / "b/../a/s.yaml"])
    with pytest.raises(NormcheckError, match=r"s\.yaml and .*S\.yml have the same stem"):
        require_unique_stems([first, second])


@pytest.mark.parametrize("suite", SUITES)
def test_shipped_specs_pass_the_checks_that_a_run_leaves_out(suite):
    for spec in shipped_specs(suite):
        checked = load_spec(spec.path, text=spec.text)
        assert not spec.op or {plan.case.op for plan in checked.cases} <= {spec.op}
        assert not spec.op or load_shipped(spec) == checked


@pytest.mark.parametrize("op", ["add_layer_norm", "rms_norm_quant", "batch_to_space_nd", "lrn"])
def test_a_drawn_case_is_one_that_a_spec_could_give(op):
    [shipped] = [spec for spec in shipped_specs("standard") if spec.op == op]
    for case in (plan.case for plan in load_shipped(shipped).cases):
        keys = case_keys(case) | {"inputs": presence(op_for(case), case.inputs)}
        assert replace(plan_case(keys).case, id=case.id, suite=case.suite) == case
