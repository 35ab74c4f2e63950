import pytest

from normcheck._core.errors import NormcheckError
from normcheck._spec.loader import load_spec
from normcheck._spec.suites import (
    SUITES,
    is_shipped,
    require_unique_stems,
    shipped_specs,
    spec_files,
    spec_hash,
)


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
        ops = {plan.case.op for plan in load_spec(spec.path, text=spec.text).cases}
        assert not spec.op or ops <= {spec.op}
