"""Attributes: always remarked on, and counted when asked for."""

import h5py
import numpy as np
import pytest
from h5py import h5a, h5s, h5t

from normcheck import NormcheckError


def side(root=(), group=(), **own):
    def write(file):
        file["g/x"] = [1, 2]
        for owner, attributes in ((file, root), (file["g"], group), (file["g/x"], own)):
            owner.attrs.update(attributes)

    return write


def reasons(report):
    return {entry.name: entry.reason for entry in report.attributes}


def test_unequal_attributes_are_always_said(files):
    files.write(side({"by": "me"}, scale_factor=1e-5), side({}, {"n": 1}, scale_factor=2e-5))
    done = files.run("--atol", "1", "--html", "d.html", status=0)
    assert "1e-05 in A, 2e-05 in B: /g/x@scale_factor" in done.text
    assert "SAME: 1 dataset equal; 3 unequal attributes, which --attrs would count" in done.text
    assert "/g/x@scale_factor" in (files.folder.path / "d.html").read_text()
    report = files.json("--attrs", "--atol", "1", status=1)
    names = {entry["name"]: entry["status"] for entry in report["attributes"]}
    assert names == {"/@by": "missing", "/g@n": "missing", "/g/x@scale_factor": "differs"}
    assert (report["summary"]["missing"], report["summary"]["differs"]) == (2, 1)


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        (np.float32(0.5), np.float64(0.5), None),
        (np.nan, np.nan, None),
        ("m", np.bytes_("m"), None),
        (h5py.Empty("f4"), h5py.Empty("f4"), None),
        ("m", "km", '"m" in A, "km" in B'),
        (["a", "b"], ["a", "c"], '"b" in A, "c" in B, at [1]'),
        ([1, 2], [1, 2, 3], "A is [2], B is [3]"),
        (h5py.Empty("f4"), np.zeros(0, "f4"), "A is null, B is [0]"),
        (1, "1", "A holds int64, B holds string"),
        (np.array((1, 2), "i4,i4"), np.array((1, 3), "i4,i4"), "2 in A, 3 in B, at f1"),
        (np.array((1, 2), "i4,i4"), 1, "A and B have other fields"),
    ],
)
def test_attributes_compare_by_value(files, a, b, reason):
    report = files.write(side(v=a), side(v=b)).diff(attrs=True)
    assert (reasons(report).get("/g/x@v"), report.exit_status) == (reason, reason is not None)


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        ({"exclude": "history"}, {"/g/x@units"}),
        ({"exclude": "/g/x@history"}, {"/@history", "/g/x@units"}),
        ({"exclude": ["/@history", "@units"]}, {"/g/x@history"}),
        ({"exclude": "g"}, {"/@history"}),
        ({"include": "x"}, {"/g/x@history", "/g/x@units"}),
        ({"include": "units"}, {"/g/x@units"}),
    ],
)
def test_the_patterns_apply(files, patterns, names):
    sides = (side({"history": n}, history=n, units=n) for n in (1, 2))
    report = files.write(*sides).diff(attrs=True, **patterns)
    assert ({entry.name for entry in report.differences}, report.problems) == (names, ())


def test_a_group_that_has_only_attributes(files):
    def write(file):
        side()(file)
        file.create_group("settings").attrs["seed"] = 1

    assert reasons(files.write(write, side()).diff()) == {"/settings@seed": "only in A"}


def test_a_layout_that_was_applied_is_no_difference(files):
    files.write(side(layout="C"), side(layout="c", channels=2))
    assert reasons(files.diff()) == {"/g/x@channels": "only in B"}
    assert "/g/x@layout" in reasons(files.diff(as_stored=True))


def test_an_unreadable_attribute_stops_only_who_counts_it(files):
    def write(file):
        side()(file)
        h5a.create(file.id, b"odd", h5t.vlen_create(h5t.UNIX_D32LE), h5s.create_simple((1,)))

    report = files.write(write, write).diff()
    assert (report.exit_status, list(reasons(report))) == (0, ["/@odd"])
    with pytest.raises(NormcheckError, match="'/@odd' has a type"):
        files.diff(attrs=True)
    assert files.diff(attrs=True, exclude="odd").exit_status == 0
