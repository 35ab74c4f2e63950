"""normcheck.h, through real compiled kernels."""

import dataclasses
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from normcheck._core.case import CaseData
from normcheck._core.dtypes import DTYPES, FLOAT64
from normcheck._core.errors import NormcheckError
from normcheck._runners.compiler import HEADER
from normcheck._runners.launch import open_adapter
from normcheck._runners.target import Target
from tests.runners.conftest import STRICT

PROBE = Path(__file__).parent / "kernels" / "probe.c"


def named(*cases):
    entries = (case if case.startswith("{") else f"{{name: {case}}}" for case in cases)
    return f"{{op: rms_norm, shape: [3, 7], cases: [{', '.join(entries)}]}}"


@pytest.fixture
def probe(bench, build):
    def run(spec, sanitized=False, **settings):
        return bench.run(f"cmd:exec {build('probe.c', sanitized)}", spec, **settings)

    return run


def test_the_helpers_serve_every_layout_and_dtype_under_the_sanitizers(probe, bench):
    spec = """
        op: rms_norm
        layout: NCHW
        shape: [2, 7, 3, 2]
        attrs: {axes: C}
        input_padding: poison
        cases:
          - name: layouts
            matrix:
              layout: [NCHW, NHWC, CHWN, NC4HW4, NC16HW16, NC4HW4-compact]
              row_padding: [0, 3]
              in_place: [false, true]
          - {name: across, layout: NC4HW4-compact, output_layout: NHWC}
          - {name: deep, layout: NC4DHW4, shape: [2, 5, 2, 3, 4], output_layout: NDHWC}
          - {name: flat, layout: C, shape: [5]}
          - {name: dtypes, matrix: {dtype: [float64, float16, bfloat16]}}
          - name: codes
            quantization: {y: {scale: 0.03125}}
            matrix: {output_dtype: [int8, uint8, float8_e4m3fn, float8_e5m2]}
          - {name: loud}
    """
    outcomes = probe(spec, sanitized=True, repeat=2)
    assert len(outcomes) == 35
    for name, outcome in outcomes.items():
        assert (outcome.status, outcome.codes) == ("pass", []), (name, outcome.reason)
    assert bench.implementation.versions["probe"] == "1.2"
    assert bench.implementation.device.startswith("cpu")


def test_lists_arrive_flat(probe):
    spec = "{op: batch_to_space_nd, shape: [1, 2, 300], dtype: int8, attrs: {block_shape: [1]}}"
    (outcome,) = probe(spec).values()
    assert (outcome.status, outcome.codes) == ("pass", [])


def test_statistics_over_groups_or_no_axis_are_read(bench, build):
    spec = """
        cases:
          - {name: g, op: group_norm_backward, shape: [2, 3, 4], layout: NWC, attrs: {groups: 2}}
          - {name: scalar, op: layer_norm_backward, shape: [5]}
    """
    outcomes = bench.run(f"cmd:{build('touch.c', sanitized=True)}", spec)
    reasons = [outcome.reason for outcome in outcomes.values()]
    assert reasons == ["the kernel returned NC_OK, but never fetched `dy`"] * 2


def test_each_guard_has_its_finding(probe):
    expected = {
        "unwritten": ("unwritten", "elements of y"),
        "{name: unwritten-codes, output_dtype: int8}": ("unwritten", "elements of y"),
        "after": ("out-of-bounds", "past the end of y"),
        "{name: before-shared, in_place: true}": ("out-of-bounds", "before the start of x"),
        "before": ("out-of-bounds", "before the start of y"),
        "{name: between, row_padding: 1}": ("out-of-bounds", "between the rows of y"),
        "modified": ("input-modified", "input x"),
        "flaky": ("nondeterministic", "y differs"),
        "{name: lanes, layout: NC44, input_padding: poison}": ("padding", "input's padding"),
    }
    outcomes = probe(named(*expected), repeat=2)
    for outcome, (code, message) in zip(outcomes.values(), expected.values(), strict=True):
        assert outcome.codes == [code]
        assert message in outcome.messages[0]


def test_each_way_to_die_costs_one_case(probe):
    expected = {
        "dies-segfault": "killed by SIGSEGV (Segmentation fault)\nlast output:\nlast words",
        "dies-abort": "killed by SIGABRT (Aborted)\nlast output:\nlast words",
        "dies-exit": "exited with status 0\nlast output:\nlast words",
        "dies-hang": "timed out after 1 s\nlast output:\nlast words",
        "refuses": "no tiles\\\nleft",
        "seven": "the kernel returned 7, not NC_OK",
    }
    outcomes = probe(named(*expected, "sound"), timeout=1, options={"what": "tiles"})
    assert outcomes.pop("sound").status == "pass"
    assert {name: (o.status, o.reason) for name, o in outcomes.items()} == {
        name: ("error", reason) for name, reason in expected.items()
    }


def test_the_address_sanitizer_sees_through_the_canaries(probe):
    outcome = probe(named("lanes"), sanitized=True)["lanes"]
    assert outcome.status == "error"
    assert "AddressSanitizer" in outcome.reason


def test_a_kernel_opts_into_features_but_not_out_of_the_core(probe):
    spec = named(
        "fixed",
        "{name: fixed-wrongly, attrs: {epsilon: 0.1}}",
        "no-gamma",
        "{name: dense, row_padding: 2}",
        "{name: other, op: l2_norm}",
        "idle",
    )
    assert [(outcome.status, outcome.reason[:50]) for outcome in probe(spec).values()] == [
        ("pass", ""),
        ("fail", ""),
        ("fail", ""),
        ("unsupported", "the kernel never fetched `row_padding`, so it gets"),
        ("unsupported", "not l2_norm"),
        ("error", "the kernel returned NC_OK, but never fetched `x`"),
    ]


@pytest.mark.parametrize(
    ("case", "right"),
    [
        ("fixed-eps", "epsilon"),
        ("{name: fp32, dtype: float64}", "float32"),
        ("rmsnorm", "rms_norm"),
    ],
)
def test_a_name_that_can_never_match_is_wrong_use(probe, case, right):
    with pytest.raises(NormcheckError, match=f'write "{right}"'):
        probe(named(case))


@pytest.mark.parametrize(
    "name",
    ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "int8", "int16"],
)
def test_conversions_agree_with_numpy_on_every_code_and_every_tie(bench, build, name):
    dtype = DTYPES[name]
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype.numpy)
    with np.errstate(invalid="ignore", over="ignore"):
        values = codes.astype(np.float64)
        finite = np.unique(values[np.isfinite(values)])
        ties = np.float32((finite[1:] + finite[:-1]) / 2)
        # Each is a float32, so that ml_dtypes, which goes through that, rounds only once.
        near = [ties, np.nextafter(ties, np.float32("inf")), np.nextafter(ties, -np.float32("inf"))]
        probes = np.concatenate([values, *near, [1e300, -1e300, 1e-300, np.inf]])
        limited = probes.clip(dtype.lowest, dtype.highest) if dtype.is_quantized else probes
        rounded = (np.rint(limited) if dtype.is_integer else limited).astype(dtype.numpy)
    (data,) = bench.cases("{op: rms_norm, shape: [1], inputs: {gamma: null}}").values()
    with open_adapter(Target(f"cmd:{build('convert.c', sanitized=True)}")) as adapter:
        for x, expected, source, output in (
            (codes, values, dtype, FLOAT64),
            (probes, rounded, FLOAT64, dtype),
        ):
            case = dataclasses.replace(data.case, shape=x.shape, dtype=source, output_dtype=output)
            actual = adapter.run(CaseData(case, {"x": x})).outputs["y"]
            with np.errstate(invalid="ignore"):
                np.testing.assert_array_equal(np.float64(actual), np.float64(expected))


@pytest.mark.parametrize(
    "flags", [["-x", "c++", "-std=c++11"], ["-x", "c", "-std=c99", "-DNORMCHECK_NO_POSIX"]]
)
def test_the_header_alone_is_clean(flags):
    command = ["cc", *flags, *STRICT, "-fsyntax-only", "-I", HEADER.parent, "-"]
    done = subprocess.run(command, input=b'#include "normcheck.h"\n', capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_cpp_file_is_built_with_the_flags(bench, monkeypatch):
    shutil.copy(PROBE, "my kernel.cpp")
    monkeypatch.setenv("CFLAGS", "-O0 -Wall -Wextra -Werror")
    monkeypatch.setenv("CXXFLAGS", """'-DNORMCHECK_DEVICE="a board"'""")
    assert bench.run("my kernel.cpp", named("sound"))["sound"].status == "pass"
    assert bench.implementation.device == "a board"


def test_a_failed_build_says_why(bench, monkeypatch):
    bench.write("kernel.c", "int main(void) { return missing_name; }")
    with pytest.raises(NormcheckError, match=r"(?s)does not compile.*missing_name"):
        bench.run("kernel.c", named("sound"))
    monkeypatch.setenv("CC", "no-such-compiler --flag")
    with pytest.raises(NormcheckError, match=r"'no-such-compiler'.*name it in CC"):
        bench.run("kernel.c", named("sound"))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA toolkit")
def test_nvcc_has_no_warning(tmp_path):
    source = tmp_path / "kernel.cu"
    source.write_text(
        '#include "normcheck.h"\n'
        'static int kernel(nc_call *call) { return nc_unsupported(call, "none"); }\n'
        "int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }\n"
    )
    command = ["nvcc", "-Werror", "all-warnings", "-I", HEADER.parent, "-c", source]
    subprocess.run(command, cwd=tmp_path, check=True)
