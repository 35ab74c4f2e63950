"""`export --format c`: the kernel's own verdicts are those of `verify`."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.ops.test_fixed_point import SCALED, SCALED_WIDTHS
from tests.runners.conftest import SANITIZERS, STRICT
from tests.runners.test_memory import IMAGES

KERNELS = Path(__file__).parent / "kernels"
# probe.c takes its fault from the case's name.
PROBED = """
    op: rms_norm
    shape: [3, 7]
    cases:
      - {name: types, data: hard, matrix: {dtype: [float64, float32, float16, bfloat16]}}
      - name: codes
        quantization: {y: {scale: {C: [0.03, 0.01]}}}
        matrix: {output_dtype: [int8, uint8, int16, float8_e4m3fn, float8_e5m2, float8_e4m3fnuz]}
      - {name: unwritten, matrix: {output_dtype: [float32, int8, int16]}}
      - {name: after}
      - {name: before, matrix: {in_place: [false, true]}}
      - {name: between, row_padding: 1}
      - {name: modified}
      - {name: lanes, layout: NC44, matrix: {input_padding: [zero, poison]}}
      - {name: zeros, layout: NC44, output_padding: zero}
      - {name: refuses}
      - {name: seven}
      - {name: idle}
      - {name: fixed, attrs: {epsilon: 0.1}}
      - {name: no-gamma}
      - {name: dense, memory: {gap: {N: 1}}}
      - {name: other, op: l2_norm}
      - {name: moved, op: batch_to_space_nd, shape: [1, 2, 3], attrs: {block_shape: [1]}}
      - {name: strict, matrix: {dtype: [float32, float16]}, tolerance: {atol: 0}}
      - {name: overflows, dtype: float16, inputs: {gamma: {constant: 60000}}}
      - name: special
        inputs: {x: {set: [{at: {N: 0, C: 0}, value: nan}, {at: {N: 1, C: 2}, value: inf}]}}
      - {name: undefined, attrs: {epsilon: 0}, inputs: {x: {constant: 0}}}
      - {name: 'odd "name" \\ ??/ é'}
"""
ROWS = r"""
    #include <math.h>
    #include "normcheck.h"

    static int kernel(nc_call *call) {
        const int quantizes = nc_is_op(call, "rms_norm_quant");
        nc_gives(call, quantizes ? "y scale" : "y rstd");
        const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
        const nc_tensor *extra = nc_output(call, quantizes ? "scale" : "rstd");
        const int fault = (int)strtol(strchr(nc_case_id(call), '/') + 1, NULL, 10);
        for (size_t n = 0, row = 0; n < x->n; n++, row += x->c) {
            double sum = 0, most = 0;
            for (size_t c = 0; c < x->c; c++) {
                sum += pow(nc_get(x, row + c), 2);
                most = fmax(most, fabs(nc_get(x, row + c)));
            }
            const double rstd = 1 / sqrt(sum / (double)x->c + 1e-5);
            const double scale = quantizes ? most * rstd / 127 : 1;
            nc_set(extra, n, (quantizes ? scale : rstd) * (fault == 1 ? 1.001 : 1));
            for (size_t c = 0; c < x->c; c++) {
                const double value = nc_get(x, row + c) * rstd / scale;
                nc_set(y, row + c, fault == 2 && c == 5 ? -value : value);
                if (fault == 3 && fabs(nc_get(y, row + c)) > fabs(value))
                    ((uint16_t *)y->data)[row + c]--;
            }
        }
        return NC_OK;
    }

    int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
"""
ROW_CASES = """
    op: rms_norm
    shape: [4, 256]
    inputs: {gamma: null}
    cases:
      - {name: 0-saved}
      - {name: 1-saved}
      - {name: 2-saved}
      - {name: 0-rounded, dtype: bfloat16}
      - {name: 3-truncated, dtype: bfloat16}
      - {name: 0-dynamic, op: rms_norm_quant}
      - {name: 1-dynamic, op: rms_norm_quant}
      - {name: 2-dynamic, op: rms_norm_quant}
"""


def embedded(folder, kernel, *flags, arguments=()):
    """What the kernel prints of itself, with its exit status."""
    folder.run("export", "spec.yaml", "--format", "c", "--out", "c", *arguments, status=0)
    build = ["cc", "-DNORMCHECK_EMBEDDED", "-I", "c", *flags, kernel, "-lm", "-o", "judge"]
    subprocess.run(build, cwd=folder.path, check=True)
    return subprocess.run("./judge", cwd=folder.path, capture_output=True, text=True)


def assert_agreement(folder, kernel, spec, *flags):
    folder.write("spec.yaml", spec)
    done = embedded(folder, kernel, "-DNORMCHECK_VERBOSE", "-std=c99", *STRICT, *flags)
    own = dict(re.findall(r"(spec/.*)\n  (\w+)", done.stdout))
    env = {"CFLAGS": " ".join(flag for flag in flags if flag.startswith("-D"))}
    report = folder.verify("spec.yaml", "--impl", kernel, env=env)
    assert own == {case["id"]: case["status"] for case in report["cases"]}, done.stderr
    assert done.returncode == report["exit_status"]
    return own


def test_every_kind_of_verdict_agrees(folder):
    verdicts = assert_agreement(folder, KERNELS / "probe.c", PROBED)
    assert set(verdicts.values()) == {"pass", "fail", "error", "unsupported", "inconclusive"}


def test_layouts_agree_under_the_sanitizers(folder):
    verdicts = assert_agreement(folder, KERNELS / "probe.c", IMAGES, *SANITIZERS)
    assert set(verdicts.values()) == {"pass"}


@pytest.mark.parametrize("fault", ["NEVER_READS", "FORGETS_OUTPUT_SCALE", "KEEPS_FIRST_SCALE"])
def test_unread_scales_agree(folder, fault):
    assert_agreement(folder, KERNELS / "codes.c", SCALED, f"-DFAULT={fault}")


def test_scales_that_one_path_ignores_agree(folder):
    fault = "-DFAULT=SKIPS_THEM_ON_ONE_PATH"
    verdicts = assert_agreement(folder, KERNELS / "codes.c", SCALED_WIDTHS, fault)
    assert list(verdicts.values()) == ["fail", "pass", "fail"]


def test_saved_statistics_truncation_and_dynamic_scales_agree(folder):
    verdicts = assert_agreement(folder, folder.write("rows.c", ROWS), ROW_CASES)
    assert verdicts == {name: "pass" if "/0" in name else "fail" for name in verdicts}


def test_the_worst_element_is_printed_even_under_fast_math(folder):
    folder.write(
        "spec.yaml",
        "{op: rms_norm, name: 2-, shape: [1, 8], inputs: {gamma: null, x: {constant: 3}}}",
    )
    done = embedded(folder, folder.write("rows.c", ROWS), "-O2", "-ffast-math")
    assert done.returncode == 1
    assert re.search(
        r"y at N=0 C=5 is -0.999999\d+, not from 0.99999\d+ to 1\S*; 1 of 8", done.stdout
    )


def test_the_error_model_and_the_least_number_of_passes_go_along(folder):
    folder.write("spec.yaml", ROW_CASES)
    kernel, allowed = folder.write("rows.c", ROWS), ["-k", "truncated", "--allow", "truncation"]
    assert embedded(folder, kernel, arguments=allowed).returncode == 0
    assert embedded(folder, kernel, arguments=[*allowed, "--min-passed", "2"]).returncode == 2


def test_a_flash_budget_names_the_filter_that_meets_it(folder):
    arguments = ["export", "--format=c", "--suite=standard", "--op=l2_norm", "--dtype=int8"]
    arguments += ["--limit", "flash_bytes=24KiB"]
    [limit] = re.findall(r"--max-elements \d+", folder.run(*arguments, status=2).text)
    assert not (folder.path / "bundle").exists()
    [flash] = re.findall(
        r"(\d+) KiB of flash", folder.run(*arguments, *limit.split(), status=0).text
    )
    assert 8 < int(flash) <= 24


def test_a_file_of_the_users_own_is_not_replaced(folder):
    folder.write("spec.yaml", ROW_CASES)
    own = folder.write("c/normcheck_cases.h", "/* mine */")
    folder.run("export", "spec.yaml", "--format=c", "--out=c", status=2)
    assert [*own.parent.iterdir()] == [own] and own.read_text() == "/* mine */"
