"""Files that are broken, or not what they seem, are refused with the cause."""

import random
import re
import shutil

import h5py
import numpy as np
import pytest

import normcheck
from normcheck._core.errors import NormcheckError
from normcheck._store.reader import CaseFile

X = "tiny/layer_norm[dtype=float32]/x"


def contents(path):
    with CaseFile(path) as file:
        tensors = [{n: t.tobytes() for n, t in file.tensors(row).items()} for row in file.rows]
    with h5py.File(path) as plain:
        spec = plain[".normcheck/spec"][()]
    return file.kind, file.version, file.header, spec, file.rows, tensors


def test_no_flipped_byte_changes_what_is_read(golden):
    sound, original = contents(golden), golden.read_bytes()
    generator = random.Random(0)
    refused = 0
    positions = range(0, len(original), 13)
    for position in positions:
        flipped = bytearray(original)
        flipped[position] ^= generator.randrange(1, 256)
        golden.write_bytes(flipped)
        try:
            assert contents(golden) == sound, f"byte {position} went unnoticed"
        except NormcheckError as error:
            assert "damaged" in str(error), position
            refused += 1
    # The rest lie in the one block of 2 KiB that HDF5 reserves for small data and never reads.
    assert refused >= len(positions) - 2048 // positions.step


def test_a_damaged_file_is_not_written_over(folder, golden):
    spec = folder.write("tiny.yaml", "{op: layer_norm, shape: [2, 3]}")
    original = golden.read_bytes()
    headers = [found.end() + 8 for found in re.finditer(b"OHDR", original)]
    assert len(headers) > 10
    for position in headers:
        flipped = bytearray(original)
        flipped[position] ^= 1
        golden.write_bytes(flipped)
        with pytest.raises(NormcheckError, match="would be overwritten"):
            normcheck.generate(spec, out=golden.parent)
        assert golden.read_bytes() == flipped


def test_every_truncation_is_called_damaged(golden):
    original = golden.read_bytes()
    for length in [*range(0, 100, 3), *range(100, len(original), 211), len(original) - 1]:
        golden.write_bytes(original[:length])
        with pytest.raises(NormcheckError, match="damaged"):
            contents(golden)


def test_verify_refuses_a_flipped_value(folder, golden):
    with h5py.File(golden, "r+") as file:
        file[X][1, 2] += 1e-6
    done = folder.run("verify", golden, "--impl", "numpy", status=2)
    assert "damaged" in done.text and "checksum" in done.text and X in done.text


def test_a_large_tensor_that_is_damaged_is_refused_each_time(folder):
    spec = folder.write("large.yaml", "{op: l2_norm, shape: [1100, 1000]}")
    [golden] = normcheck.generate(spec, out=folder.path)
    with h5py.File(golden, "r+") as file:
        file["large/l2_norm/allowed.y"][-1, -1] += 1
    with CaseFile(golden) as file:
        assert set(file.tensors(file.rows[0], ["x"])) == {"x"}
        for _ in range(2):
            with pytest.raises(NormcheckError, match=r"allowed\.y' does not match its checksum"):
                file.tensors(file.rows[0])


def test_an_edited_table_is_refused(golden):
    with h5py.File(golden, "r+") as file:
        table = file[".normcheck/cases"][()]
        table["details"][0] = table["details"][0].replace(b"1e-05", b"1e-03")
        file[".normcheck/cases"][...] = table
    with pytest.raises(NormcheckError, match="table of cases does not match"):
        contents(golden)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        ("op: layer_norm\n", "not an HDF5 file"),
        ("", "empty"),
    ],
)
def test_what_a_file_is_instead(golden, text, cause):
    golden.write_text(text)
    with pytest.raises(NormcheckError, match=cause):
        contents(golden)


def test_a_newer_format_asks_for_an_upgrade(golden):
    with h5py.File(golden, "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(NormcheckError, match=r"newer format version 2.*Upgrade"):
        contents(golden)


def test_a_foreign_file_is_no_golden_file(tmp_path):
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["x"] = [1.0]
    with pytest.raises(NormcheckError, match="normcheck did not write it"):
        contents(tmp_path / "plain.h5")


def external_link(file, name, values, other):
    file[name] = h5py.ExternalLink(str(other), X)


def external_storage(file, name, values, other):
    raw = other.with_suffix(".raw")
    raw.write_bytes(values.tobytes())
    file.create_dataset(name, values.shape, values.dtype, external=[(str(raw), 0, values.nbytes)])


def virtual(file, name, values, other):
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    layout[...] = h5py.VirtualSource(str(other), X, values.shape)
    file.create_virtual_dataset(name, layout)


def soft_link_outwards(file, name, values, other):
    file["door"] = h5py.ExternalLink(str(other), "/")
    file[name] = h5py.SoftLink(f"/door/{X}")


def soft_cycle(file, name, values, other):
    file[name] = h5py.SoftLink(f"/{name}")


def dangling(file, name, values, other):
    file[name] = h5py.SoftLink("/nowhere")


def unknown_filter(file, name, values, other):
    options = {"chunks": values.shape, "compression": 40000, "allow_unknown_filter": True}
    dataset = file.create_dataset(name, values.shape, values.dtype, **options)
    dataset.id.write_direct_chunk((0, 0), values.tobytes())


def huge(file, name, values, other):
    file.create_dataset(name, (1 << 19, 1 << 19), values.dtype, chunks=(64, 64))


@pytest.mark.parametrize(
    ("replace", "cause"),
    [
        (external_link, "external link"),
        (external_storage, "external storage"),
        (virtual, "virtual dataset"),
        (soft_link_outwards, "external link"),
        (soft_cycle, "link cycle"),
        (dangling, "link to nothing"),
        (unknown_filter, "filter 40000"),
        (huge, "1,099,511,627,776 bytes.*limit.*NORMCHECK_MAX_UNWRITTEN_BYTES"),
    ],
)
def test_a_dataset_that_is_not_all_here(golden, replace, cause):
    """Refused even where the other file has the right values."""
    other = shutil.copy(golden, golden.with_name("other.h5"))
    with h5py.File(golden, "r+") as file:
        values = file[X][()]
        del file[X]
        replace(file, X, values, other)
    with pytest.raises(NormcheckError, match=cause):
        contents(golden)


@pytest.mark.parametrize("shape", [(2, 4), (1, 3)])
def test_a_dataset_of_another_size(golden, shape):
    """Though it starts with the right values."""
    with h5py.File(golden, "r+") as file:
        values = np.resize(file[X][()], shape)
        del file[X]
        file[X] = values
    with pytest.raises(NormcheckError, match="damaged"):
        contents(golden)


@pytest.mark.parametrize("dtype", [">f4", "<f8"])
def test_the_same_values_in_other_bytes_are_no_damage(golden, dtype):
    sound = contents(golden)
    with h5py.File(golden, "r+") as file:
        values = file[X][()]
        del file[X]
        file[X] = values.astype(dtype)
    assert contents(golden) == sound
