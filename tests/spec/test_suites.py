import pytest

from normcheck._core.errors import NormcheckError
from normcheck._ops import all_ops
from normcheck._spec.loader import load_spec
from normcheck._spec.suites import (
    SUITES,
    is_shipped,
    op_of,
    require_unique_stems,
    spec_files,
    spec_hash,
    suite_paths,
)
from tools import ladder_specs


def test_a_folder_is_not_searched_below_its_top(folder):
    for name in ("b.yml", "a.YAML", "c.txt", "._a.yaml", "deep/d.yaml", "e.yaml/f.yaml"):
        folder.write(name, "")
    assert [path.name for path in spec_files(folder.path)] == ["a.YAML", "b.yml"]
    assert spec_files(folder.path / "missing") == []


def test_a_spec_is_shipped_by_its_text(folder):
    text = suite_paths("upstream")[0].read_text(encoding="utf-8")
    assert is_shipped(spec_hash(folder.write("copy.yaml", text)))
    assert not is_shipped(spec_hash(folder.write("edited.yaml", text + "seed: 1\n")))


def test_unknown_suite():
    with pytest.raises(NormcheckError, match="Did you mean 'standard'"):
        suite_paths("standart")


def test_two_specs_with_one_stem(folder):
    first, second = folder.write("a/s.yaml", ""), folder.write("b/S.yml", "")
    require_unique_stems([first, folder.path / "b/../a/s.yaml"])
    with pytest.raises(NormcheckError, match=r"s\.yaml and .*S\.yml have the same stem"):
        require_unique_stems([first, second])


def test_the_ladder_specs_are_what_their_rule_writes():
    for path, text in ladder_specs.specs():
        assert path.read_text(encoding="utf-8") == text, "Run `make golden`."


@pytest.mark.parametrize("suite", SUITES)
def test_shipped_specs_pass_the_checks_that_a_run_leaves_out(suite):
    for path in suite_paths(suite):
        ops = {plan.case.op for plan in load_spec(path).cases}
        assert op_of(path) not in all_ops() or ops == {op_of(path)}
