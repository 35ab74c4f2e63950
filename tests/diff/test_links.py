"""Links, and datasets whose values are in other files."""

import h5py
import numpy as np
import pytest

from normcheck import NormcheckError, diff

VALUES = np.arange(8, dtype="f4")


def datasets(path, **options):
    return sorted(entry.name for entry in diff(path, path, **options).entries)


@pytest.mark.parametrize("link", [lambda file: file["a"], lambda file: h5py.SoftLink("/a")])
def test_a_group_inside_itself(tmp_path, link):
    with h5py.File(tmp_path / "loop.h5", "w") as file:
        inner = file.create_group("a/b")
        inner["back"] = link(file)
    with pytest.raises(NormcheckError, match="'/a/b/back' is part of a link cycle"):
        datasets(tmp_path / "loop.h5")


def test_soft_links_count_and_skipped_paths_are_not_opened(tmp_path):
    with h5py.File(tmp_path / "links.h5", "w") as file:
        file["a/x"] = [1]
        file["a/near"] = h5py.SoftLink("x")
        file["b"] = h5py.SoftLink("/a")
        file["away"] = h5py.ExternalLink("missing.h5", "/")
    found = datasets(tmp_path / "links.h5", exclude="away")
    assert found == ["/a/near", "/a/x", "/b/near", "/b/x"]


def test_links_that_double_the_paths_at_each_level(tmp_path, monkeypatch):
    path = tmp_path / "doubling.h5"
    with h5py.File(path, "w") as file:
        group = file.create_group("0")
        group["x"] = [1]
        for level in range(1, 11):
            below, group = group, file.create_group(str(level))
            group["left"] = group["right"] = below
    with pytest.raises(NormcheckError, match=r"the limit is 5,000.*NORMCHECK_MAX_REPEATED_PATHS"):
        datasets(path)
    monkeypatch.setenv("NORMCHECK_MAX_REPEATED_PATHS", "1e4")
    assert len(datasets(path)) == 2**11 - 1


def test_links_to_nothing_compare_as_links(files):
    def side(**targets):
        return {"x": 1, **{name: h5py.SoftLink(target) for name, target in targets.items()}}

    both = side(same="/gone", through="x/y")
    report = files.write(both, both).diff()
    assert (report.exit_status, report.summary["equal"]) == (0, 3)
    files.write(side(moved="/p", half="/p", only="/p"), side(moved="/q", half="x"))
    assert {entry.name: entry.reason for entry in files.diff().differences} == {
        "/moved": "a link to nothing: /p in A, /q in B",
        "/half": "A is a link to nothing, B is a dataset",
        "/only": "only in A",
    }


def external_link(file):
    file["x"] = h5py.ExternalLink("source.h5", "/g/v")


def linked_group(file):
    file["away"] = h5py.ExternalLink("source.h5", "g")
    file["x"] = h5py.SoftLink("away/v")


def virtual(file, parts=(slice(0, 4), slice(4, 8))):
    layout = h5py.VirtualLayout((8,), "f4")
    for part in parts:
        layout[part] = h5py.VirtualSource("source.h5", "g/v", (8,))[part]
    file.create_virtual_dataset("x", layout)


def wholly_virtual(file):
    layout = h5py.VirtualLayout((8,), "f4")
    layout[...] = h5py.VirtualSource("source.h5", "g/v", (8,))
    file.create_virtual_dataset("x", layout)


def external_storage(file):
    file.create_dataset("x", (8,), "f4", external=[("source.raw", 0, 32)]).attrs["units"] = "m"


def write_sources(folder, values):
    with h5py.File(folder / "source.h5", "w") as file:
        file["g/v"] = values
    values.tofile(folder / "source.raw")


def write_side(folder, write, values=VALUES, other=1):
    folder.mkdir(exist_ok=True)
    write_sources(folder, values)
    with h5py.File(folder / "main.h5", "w") as file:
        file["other"] = other
        write(file)
    return folder / "main.h5"


ELSEWHERE = [external_link, linked_group, virtual, wholly_virtual, external_storage]


@pytest.mark.parametrize("write", ELSEWHERE)
def test_values_in_other_files_are_read_only_when_asked_for(tmp_path, write):
    a, b = write_side(tmp_path / "a", write), write_side(tmp_path / "b", write, VALUES + 1)
    report = diff(a, b, exclude="away")
    assert {e.name: e.verdict for e in report.entries} == {"/x": "skipped", "/other": "equal"}
    assert (report.exit_status, "--follow-links" in report.problems[0]) == (2, True)
    (entry,) = diff(a, b, exclude="away", follow_links=True).differences
    assert (entry.name, entry.figures.over, entry.figures.max_abs_error) == ("/x", 8, 1)
    assert diff(a, a, follow_links=True).exit_status == 0
    assert diff(a, write_side(tmp_path / "b", write, other=2)).exit_status == 1


@pytest.mark.parametrize("write", ELSEWHERE)
def test_a_missing_source_is_refused_though_the_current_folder_has_one(
    tmp_path, monkeypatch, write
):
    a, b = write_side(tmp_path / "a", write), write_side(tmp_path / "b", write)
    monkeypatch.chdir(b.parent)
    for source in a.parent.glob("source.*"):
        source.unlink()
    with pytest.raises(NormcheckError, match=r"needs .*a.source\.(h5|raw), which is missing"):
        diff(a, b, follow_links=True)
    assert diff(a, b, follow_links=True, exclude=["x", "away"]).exit_status == 0


@pytest.mark.parametrize("write", ELSEWHERE)
def test_a_source_that_lacks_the_values_is_refused(tmp_path, write):
    a = write_side(tmp_path, write, VALUES[:6])
    if write in (external_link, linked_group):
        h5py.File(tmp_path / "source.h5", "w").close()
    with pytest.raises(NormcheckError, match="which is missing"):
        diff(a, a, follow_links=True)


def test_the_holes_of_a_virtual_dataset_do_not_pass_for_zeros(files, tmp_path):
    def problems(write):
        return diff(files.write(write, np.zeros(8, "f4")).a, files.b, follow_links=True).problems

    write_sources(tmp_path, VALUES * 0)
    assert not problems(virtual)
    assert "never written" in problems(lambda file: virtual(file, parts=[slice(0, 4)] * 2))[0]
    with h5py.File(tmp_path / "source.h5", "w") as file:
        file.create_dataset("g/v", (8,), "f4")
    assert "never written" in problems(virtual)[0]


def test_a_virtual_dataset_that_grows_with_its_source(files, tmp_path):
    def write(file):
        layout = h5py.VirtualLayout((8,), "f4", maxshape=(None,))
        source = h5py.VirtualSource("source.h5", "g/v", (8,), maxshape=(None,))
        layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
        file.create_virtual_dataset("x", layout)

    write_sources(tmp_path, VALUES)
    assert files.write(write, VALUES).diff(follow_links=True).exit_status == 0
    (tmp_path / "source.h5").unlink()
    with pytest.raises(NormcheckError, match="which is missing"):
        files.write(write, write).diff(follow_links=True)


def test_what_lies_below_an_unfollowed_link_is_not_missing(files, tmp_path):
    write_sources(tmp_path, VALUES)
    files.write({"g": h5py.ExternalLink("source.h5", "g")}, {"g/v": VALUES})
    assert files.verdicts() == {"/g": "skipped"}
    assert files.verdicts(follow_links=True) == {"/g/v": "equal"}


def test_files_that_link_to_each_other(files):
    files.write(*({"x": h5py.ExternalLink(name, "/")} for name in ("b.h5", "a.h5")))
    with pytest.raises(NormcheckError, match="link cycle"):
        files.diff(follow_links=True)
