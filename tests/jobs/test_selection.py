import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import normcheck
from normcheck import NormcheckError
from normcheck._core.spellings import Pattern
from normcheck._jobs.config import with_defaults
from normcheck._jobs.selection import select
from normcheck._jobs.settings import from_flags


def selecting(*targets, **flags):
    return select(from_flags({"targets": targets, **flags}))


def ids(*targets, **query):
    with selecting(*targets, **query) as selection:
        return [entry.id for entry in selection.entries]


def notes(*targets):
    with select(with_defaults(from_flags({"targets": targets}))) as selection:
        return selection.notes


def labels(*targets, **query):
    return [id.partition("[")[2].rstrip("]") for id in ids(*targets, **query)]


def test_values_of_one_filter_add_up_and_filters_narrow(project):
    assert labels("specs", dtype=["half"], k=["C=4", "C=9"]) == [
        "dtype=float16,C=4",
        "dtype=float16,C=9",
    ]
    assert labels("specs", op=["RMSNorm"], k=["[dtype=*32,C=8]"]) == ["dtype=float32,C=8"]
    assert labels("specs", case=["rms/rms_norm[dtype=float32,C=4]"]) == ["dtype=float32,C=4"]


def test_a_value_that_selects_nothing_is_pointed_out(project):
    with selecting("specs", k=["C=4", "C=5"], dtype=["f32", "f16"]) as selection:
        assert selection.notes == ["-k C=5 selects no case."]


def test_a_layout_is_found_by_any_spelling(project):
    project.write(
        "ranks.yaml",
        """
        op: instance_norm
        cases:
          - {name: a, shape: [1, 2, 3, 4], matrix: {layout: [NCHW, NHWC, NC8HW8]}}
          - {name: b, shape: [1, 2, 3], matrix: {layout: [NCW, NWC]}}
        """,
    )
    assert labels("ranks.yaml", layout=["channels_last"]) == ["layout=NHWC", "layout=NWC"]
    assert labels("ranks.yaml", layout=["nChw8c"]) == ["layout=NC8HW8"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"k": ["C=?"]}, "no case is selected by -k C=?"),
        ({"k": ["C=[48]"]}, "no case is selected"),
        ({"case": ["rms/rms_norm"]}, "no case is selected"),
        (
            {"case": ["rms/rms_norm[dtype=float32,C=4]", "rms/rms_norm[dtype=flaot16,C=9]"]},
            "Did you mean 'rms/rms_norm[dtype=float16,C=9]'?",
        ),
        ({"op": ["rms_nrom"]}, "Did you mean 'rms_norm'?"),
        ({"dtype": ["flaot32"]}, "Did you mean 'float32'?"),
        ({"layout": ["NHCC"]}, "unknown layout"),
        ({"suite": ["standart"]}, "Did you mean 'standard'?"),
        ({"shard": "0/2"}, "I from 1 to N"),
        ({"shard": "3/2"}, "I from 1 to N"),
        ({"shard": "7/7"}, "is empty"),
        ({"limit": ["cases=5"]}, "--limit cases=6"),
    ],
)
def test_wrong_queries(project, query, message):
    with pytest.raises(NormcheckError) as caught:
        ids("specs", **query)
    assert message in str(caught.value)


@given(st.text("ab*", max_size=7), st.text("ab", max_size=9))
def test_patterns_agree_with_fnmatch(pattern, text):
    from fnmatch import fnmatchcase

    assert Pattern.parse(pattern).matches(text) == fnmatchcase(text, pattern)


def test_shards_hold_each_case_once_in_order(project):
    everything = ids("specs")
    shards = [ids("specs", shard=f"{number}/4") for number in (1, 2, 3, 4)]
    assert sorted(id for shard in shards for id in shard) == sorted(everything)
    assert sorted(map(len, shards)) == [1, 1, 2, 2]
    assert all(shard == sorted(shard, key=everything.index) for shard in shards)


def test_folders_are_not_searched_below_their_top(project):
    project.write("specs/deeper/other.yaml", "op: l2_norm\nshape: [3]")
    project.write("specs/site/mkdocs.yml", "site_name: ours")
    assert len(ids("specs")) == 6
    [note] = notes("specs")
    assert note.startswith("The cases in specs/deeper/ were left out")
    assert notes("specs", "specs/deeper") == []
    assert note in project.run("generate", status=0).text
    assert notes() == [note]
    normcheck.generate("specs/deeper", out="golden/deeper")
    assert "golden/deeper/, specs/deeper/ were" in notes()[0]
    with pytest.raises(NormcheckError, match="holds no golden file"):
        ids(".")
    with pytest.raises(NormcheckError, match="Did you mean 'specs'"):
        ids("spces")


def test_a_case_is_taken_once_however_it_is_named(project):
    normcheck.generate()
    assert ids("specs", "specs/rms.yaml", "golden", "./golden/rms.h5") == ids("specs")
    assert ids("specs", "golden", seed=1) == ids("specs")


def test_two_specs_with_one_stem(project):
    project.write("other/rms.yml", "op: l2_norm\nshape: [3]")
    for job in (ids, normcheck.generate):
        with pytest.raises(NormcheckError, match="same stem"):
            job("specs", "other")
    assert not Path("golden").exists()


def test_without_own_cases_it_is_the_standard_suite(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    with selecting(op=["lrn"]) as selection:
        assert selection.source == "suite standard"
        assert all(entry.shipped for entry in selection.entries)


def test_a_changed_spec_makes_its_golden_file_stale(project):
    normcheck.generate()
    spec = Path("specs/rms.yaml")
    spec.write_bytes(spec.read_bytes().replace(b"\n", b"\r\n"))
    assert len(ids()) == 6
    spec.write_text(spec.read_text() + "seed: 1\n")
    for targets in ([], ["golden"], ["golden/rms.h5"]):
        with pytest.raises(NormcheckError, match=r"rms.h5 is stale: specs/rms.yaml has changed"):
            ids(*targets)
    spec.unlink()
    assert len(ids()) == 6


def test_staleness_moves_with_the_checkout(project, monkeypatch):
    project.write("old/specs/data.yaml", "op: l2_norm\nshape: [2]\ninputs: {x: {file: x.npy}}")
    np.save("old/specs/x.npy", np.float32([3, 4]))
    normcheck.generate("old/specs", out="old/golden")
    Path("old").rename("new")
    monkeypatch.chdir("new/golden")
    assert ids(".") == ["data/l2_norm"]
    np.save("../specs/x.npy", np.float32([3, 5]))
    with pytest.raises(NormcheckError, match=r"stale: \.\./specs/x\.npy"):
        ids(".")


def test_a_bare_run_wants_a_golden_file_for_each_spec(project):
    with pytest.raises(NormcheckError, match=r"no golden file for specs/rms\.yaml"):
        ids()
    normcheck.generate()
    project.write("specs/new.yaml", "op: l2_norm\nshape: [3]")
    with pytest.raises(NormcheckError, match=r"no golden file for specs/new\.yaml"):
        ids()
    assert len(ids("golden")) == 6
    assert "for want of a golden file: specs/new.yaml" in notes("golden")[0]
    assert notes("golden", "specs/new.yaml") == []
    project.write("normcheck.toml", 'targets = ["golden"]')
    with pytest.raises(NormcheckError, match=r"no golden file for specs/new\.yaml"):
        notes()


def test_own_cases_that_the_teams_filters_leave_out(project):
    project.write("specs/l2.yaml", "op: l2_norm\nshape: [3]")
    project.write("normcheck.toml", 'op = "rms_norm"')
    normcheck.generate()
    said = ["normcheck.toml has --op rms_norm, which leaves out your case l2/l2_norm."]
    assert notes() == notes("specs/l2.yaml", "specs/rms.yaml") == said
    assert notes("specs/rms.yaml") == []


def test_a_wide_case_that_the_matrix_of_the_top_level_narrows(project):
    spec = """
        op: l2_norm
        matrix: {C: [4, 8]}
        cases:
          - {name: tall, shape: [64, 1]}
          - {name: own, shape: [2, 64], matrix: {C: [9]}}
          - {name: wide, shape: [2, 4096]}
    """
    [note] = notes(project.write("l2.yaml", spec).name)
    assert note.startswith("l2.yaml:6: no case has C=4096")


def test_a_golden_file_is_not_taken_over_by_a_namesake_of_its_spec(project):
    [golden] = normcheck.generate()
    before = golden.read_bytes()
    other = project.write("elsewhere/rms.yaml", "op: l2_norm\nshape: [3]")
    with pytest.raises(NormcheckError, match=r"is the golden file of specs/rms\.yaml"):
        normcheck.generate(other)
    assert golden.read_bytes() == before


@pytest.mark.parametrize("flag", ["python", "device", "provider"])
def test_an_empty_value_is_not_taken_for_the_default(project, flag):
    with pytest.raises(NormcheckError, match=f"--{flag} is empty"):
        ids("specs", **{flag: ""})


@pytest.mark.parametrize("mark", ["normcheck.toml", "pyproject.toml", "golden/.keep"])
def test_a_project_has_one_root(project, monkeypatch, mark):
    project.write(mark, "[tool.normcheck]\njobs = 1")
    monkeypatch.chdir("specs")
    assert normcheck.generate() == normcheck.generate("rms.yaml") == [Path("../golden/rms.h5")]
    assert len(ids()) == 6
    with pytest.raises(NormcheckError, match="would be taken for a golden file"):
        normcheck.verify(impl="numpy", results="../golden/r.h5")


def test_a_project_within_a_project_says_what_it_hides(project, monkeypatch):
    project.write("normcheck.toml", "jobs = 1")
    project.write("inner/specs/l2.yaml", "op: l2_norm\nshape: [3]")
    monkeypatch.chdir("inner")
    assert normcheck.generate() == [Path("golden/l2.h5")]
    assert ids() == ["l2/l2_norm"]
    assert "The cases beside ../normcheck.toml were left out" in notes()[0]


def test_a_bare_run_compares_a_golden_file_from_elsewhere_with_its_namesake(project):
    project.write("elsewhere/rms.yaml", "op: l2_norm\nshape: [3]")
    normcheck.generate("elsewhere")
    with pytest.raises(NormcheckError, match=r"stale: specs/rms\.yaml"):
        ids()
    assert notes("golden") == ["golden/rms.h5 was made from another spec than specs/rms.yaml."]


def test_a_seed_needs_the_spec(project):
    def x(*targets, seed):
        with selecting(*targets, seed=seed) as selection:
            return selection.entries[0].load().inputs["x"].tolist()

    normcheck.generate()
    assert x("golden", seed=None) == x("specs", seed=0) != x("specs", seed=1) == x("golden", seed=1)
    shutil.rmtree("specs")
    with pytest.raises(NormcheckError, match="--seed needs the spec"):
        x("golden", seed=1)
