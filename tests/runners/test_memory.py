"""Tiles, strides and odd addresses, as C and Python kernels meet them."""

import os

import pytest

from tests.runners.test_header import named

IMAGES = """
    op: rms_norm
    layout: NCHW
    shape: [2, 7, 3, 5]
    attrs: {axes: C}
    input_padding: poison
    cases:
      - name: blocks
        matrix:
          layout: [NHWC4, NCHW2h2w, NC1HWC0, NCHW2c2n3c, CHWN4n]
          output_layout: [null, NCHW]
          row_padding: [0, 2]
      - {name: aligned, memory: {align: {C: 16}}, matrix: {in_place: [false, true]}}
      - {name: interleaved, memory: {x: {stride: {W: 3}, gap: {N: 5}}}}
      - {name: offset, memory: {offset: 3, gamma: {offset: 1}}, matrix: {layout: [NCHW, NC4HW4]}}
      - {name: whole-blocks, layout: NC4HW4, memory: {gap: {C: 4, H: 1}}}
      - {name: images, layout: NC4HW4-compact, memory: {gap: {N: 9}}}
"""
SLICE = "{op: rms_norm, shape: [3, 4], memory: {x: {stride: {N: 12}, offset: 4}}}"
RMS = "x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(1e-5)) * gamma"


@pytest.mark.parametrize("kind", ["c", "numpy"])
def test_sound_kernels_pass(bench, build, kind):
    impl = f"cmd:exec {build('probe.c', sanitized=True)}" if kind == "c" else kind
    outcomes = bench.run(impl, IMAGES)
    assert len(outcomes) == 27
    assert {name: o.reason for name, o in outcomes.items() if o.status != "pass" or o.codes} == {}


def test_a_slice_of_a_fused_tensor_lies_where_the_spec_says(bench):
    source = f"""
        def rms_norm(x, gamma, strides):
            assert strides["x"] == (12, 1) and x.strides == (48, 4) and x.ctypes.data % 64 == 16
            gaps = np.lib.stride_tricks.as_strided(x, (3, 8), x.strides)[:, 4:]
            assert np.isnan(gaps).all() or not gaps.any()
            return {RMS}
    """
    [outcome] = bench.python(source, SLICE).values()
    assert (outcome.status, outcome.reason) == ("pass", "")


def test_ncnns_planes_start_at_multiples_of_16_bytes(bench):
    spec = "{op: instance_norm, shape: [2, 3, 3, 3], dtype: float16, memory: {align: {C: 16}}}"
    source = "def instance_norm(x, gamma, beta, strides): raise ValueError(strides['y'])"
    [outcome] = bench.python(source, spec).values()
    assert "(48, 16, 3, 1)" in outcome.reason


@pytest.mark.parametrize("signature", ["x, gamma", "x, gamma, row_padding", "x, gamma, **others"])
def test_a_function_that_does_not_name_strides_gets_none(bench, signature):
    [outcome] = bench.python(f"def rms_norm({signature}): return {RMS}", SLICE).values()
    assert outcome.status == "unsupported" and "`strides`" in outcome.reason


@pytest.mark.parametrize("stray", [-1, 4, 11, 15])
def test_every_gap_of_an_output_is_guarded(bench, stray):
    spec = "{op: rms_norm, shape: [2, 4], memory: {y: {gap: {N: 4}, offset: 2}}}"
    source = f"""
        import ctypes
        def rms_norm(x, gamma, strides, out):
            out[...] = {RMS}
            ctypes.memset(out.ctypes.data + 4 * {stray}, 0, 4 * ({stray} != 11))
    """
    [outcome] = bench.python(source, spec).values()
    assert outcome.codes == ([] if stray == 11 else ["out-of-bounds"])


def test_the_guards_and_fetches_of_a_c_kernel(bench, build):
    spec = named(
        "{name: between, memory: {align: {N: 64}}}",
        "{name: before-offset, memory: {offset: 1}}",
        "{name: lanes, memory: {gap: {N: 1}}}",
        "{name: dense, memory: {gap: {N: 1}}}",
    )
    *faults, dense = bench.run(f"cmd:exec {build('probe.c')}", spec).values()
    assert [o.codes for o in faults] == [["out-of-bounds"], ["out-of-bounds"], ["padding"]]
    assert dense.status == "unsupported" and "nc_offset or nc_stride" in dense.reason


def test_a_runner_of_the_first_revision_is_not_sent_what_it_cannot_read(folder, repository):
    """Such a runner names no revision in its hello."""
    header = (repository / "normcheck/_runners/include/normcheck.h").read_text()
    folder.write("normcheck.h", header.replace(r"revision 2\n", ""))
    kernel = repository / "tests/released/fixtures/kernel.c"
    assert not os.system(f"cc -I {folder.path} {kernel} -lm -o {folder.path}/runner")
    folder.write("spec.yaml", SLICE)
    [case] = folder.verify("spec.yaml", "--impl", "cmd:./runner", status=2)["cases"]
    assert case["status"] == "unsupported" and "build it anew" in case["reason"]


def test_golden_and_result_files_hold_such_cases(folder):
    folder.write("images.yaml", IMAGES)
    folder.run("generate", "images.yaml", "--out", "golden", status=0)
    folder.run("generate", "images.yaml", "--out", "golden", "--check", status=0)
    report = folder.verify("golden", "--impl=numpy", "--results", "run.h5", status=0)
    assert report["summary"]["pass"] == 27
    folder.run("diff", "run.h5", "golden/images.h5", status=0)


def test_ascends_blocks_follow_the_dtype(folder):
    spec = "{op: instance_norm, shape: [1, 3, 2, 2], layout: NC1HWC0, matrix: {dtype: [f16, int8]}}"
    assert [data.case.layout.name for data in folder.cases(spec)] == ["NC16HW16", "NC32HW32"]


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        ("{stride: {N: 3}}", "each step along it holds 4 elements"),
        ("{align: {N: 24}}", "a power of two"),
        ("{gap: {H: 1}}", "Choose from: N, C"),
        ("{z: {offset: 1}}", "unknown part or tensor 'z'"),
        ("{x: {offset: 1}}, in_place: true", "`memory` sets them apart"),
    ],
)
def test_wrong_use(folder, memory, message):
    folder.write("spec.yaml", f"{{op: rms_norm, shape: [3, 4], memory: {memory}}}")
    text = folder.run("generate", "spec.yaml", status=2).text
    assert "spec.yaml:1" in text and message in text
