"""If one of these fails, run `normcheck generate` at the top of the repository."""

from pathlib import Path

import numpy as np
import pytest

import normcheck
from normcheck._store.reader import CaseFile

TOP = Path(__file__).parents[2]
SPECS = sorted((TOP / "specs").glob("*.yaml"))


def test_there_is_one_for_each_upstream_spec_and_they_are_small():
    files = sorted((TOP / "golden").iterdir())
    assert [file.name for file in files] == [f"{spec.stem}.h5" for spec in SPECS]
    assert len(files) == 5 and sum(file.stat().st_size for file in files) < 5e6


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.stem)
def test_it_is_not_stale(spec, tmp_path):
    """By hashes and within rounding: NumPy's sums may differ between machines."""
    [path] = normcheck.generate(spec, out=tmp_path)
    with CaseFile(TOP / "golden" / path.name) as committed, CaseFile(path) as fresh:
        assert committed.header == {**fresh.header, "path": f"../specs/{spec.name}"}
        for old_row, new_row in zip(committed.rows, fresh.rows, strict=True):
            assert (old_row.case, old_row.status) == (new_row.case, new_row.status)
            assert old_row.inputs_sha256 == new_row.inputs_sha256, old_row.id
            old, new = committed.outputs(old_row)["y"], fresh.outputs(new_row)["y"]
            np.testing.assert_allclose(old.allowed, new.allowed, rtol=1e-5, err_msg=old_row.id)
            assert np.all(np.abs(old.values - new.values) <= 1e-5 * new.allowed), old_row.id
            np.testing.assert_array_equal(old.literal, new.literal)
