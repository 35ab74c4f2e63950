"""A C kernel that returns NC_OK is judged on the core of its op, whatever it fetched."""

import re

import pytest

from tests.counted_fuzz import fuzz_for
from tests.runners.test_embedded import assert_agreement, embedded

LAYER_NORM = """
    #include <math.h>
    #include "normcheck.h"

    enum { NOTHING, GAMMA, BETA, EPSILON, SCALES };

    static int kernel(nc_call *call) {
        const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
        /* decline */
        const nc_tensor *gamma = FORGETS == GAMMA ? NULL : nc_input(call, "gamma");
        const nc_tensor *beta = FORGETS == BETA ? NULL : nc_input(call, "beta");
        const double epsilon = FORGETS == EPSILON ? 1e-5 : nc_float(call, "epsilon");
        const double scale = FORGETS == SCALES ? 1 : y->scale, width = (double)x->c;
        for (size_t row = 0; row < x->count; row += x->c) {
            double mean = 0, squares = 0;
            for (size_t c = 0; c < x->c; c++) mean += nc_get(x, row + c) / width;
            for (size_t c = 0; c < x->c; c++) squares += pow(nc_get(x, row + c) - mean, 2);
            for (size_t c = 0; c < x->c; c++) {
                double value = (nc_get(x, row + c) - mean) / sqrt(squares / width + epsilon);
                if (gamma) value *= nc_get(gamma, c);
                nc_set(y, row + c, (value + (beta ? nc_get(beta, c) : 0)) / scale);
            }
        }
        return NC_OK;
    }

    int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
"""
SPEC = """
    op: layer_norm
    shape: [4, 32]
    inputs: {gamma: null, beta: null}
    cases:
      - {name: NOTHING}
      - {name: GAMMA, inputs: {gamma: random}}
      - {name: BETA, inputs: {beta: random}}
      - {name: EPSILON, attrs: {epsilon: 0.1}}
      - {name: SCALES, output_dtype: int8, quantization: {y: {scale: 0.03}}}
      - {name: negligible, attrs: {epsilon: 0.000010001}}
      - {name: offset, inputs: {gamma: random}, attrs: {gamma_offset: 1}}
"""
BACKWARD = """
    #include "normcheck.h"

    static int kernel(nc_call *call) {
        const nc_tensor *x = nc_input(call, "x"), *dy = nc_input(call, "dy");
        const nc_tensor *rstd = nc_input(call, "rstd"), *dx = nc_output(call, "dx");
        for (size_t n = 0, row = 0; n < x->n; n++, row += x->c) {
            const double r = nc_get(rstd, n);
            double mean = 0;
            for (size_t at = row; at < row + x->c; at++)
                mean += nc_get(dy, at) * nc_get(x, at) / x->c;
            for (size_t at = row; at < row + x->c; at++)
                nc_set(dx, at, SIGN r * (nc_get(dy, at) - nc_get(x, at) * r * r * mean));
        }
        return NC_OK;
    }

    int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
"""


@pytest.mark.parametrize("part", ["GAMMA", "BETA", "EPSILON", "SCALES"])
def test_a_forgotten_part_fails_and_the_finding_has_the_line_that_declines(folder, part):
    source = f"#define FORGETS {part}\n{LAYER_NORM}"
    verdicts = assert_agreement(folder, folder.write("k.c", source), SPEC)
    expected = dict.fromkeys(verdicts, "pass") | {"spec/offset": "unsupported"}
    assert verdicts == expected | {f"spec/{part}": "fail"}

    [finding] = folder.verify("spec.yaml", "--impl=k.c", status=1)["findings"]
    lapse = "may not apply the scales" if part == "SCALES" else f"never fetched `{part.lower()}`"
    assert lapse in finding["message"]
    [line] = re.findall(r"if \(.*;", finding["fix"])
    folder.write("k.c", source.replace("/* decline */", line))
    report = folder.verify("spec.yaml", "--impl=k.c", "--allow-unsupported", status=0)
    statuses = {case["id"]: case["status"] for case in report["cases"]}
    assert (statuses[f"spec/{part}"], statuses["spec/NOTHING"]) == ("unsupported", "pass")


def test_fuzz_and_the_embedded_judge_name_it_too(folder):
    kernel = folder.write("k.c", f"#define FORGETS GAMMA\n{LAYER_NORM}")
    folder.write("spec.yaml", "{op: layer_norm, shape: [4, 32]}")
    assert "never fetched gamma" in embedded(folder, kernel).stdout
    printed = fuzz_for(folder, 1, "spec.yaml", "--impl=k.c", status=1)
    assert "never fetched `gamma`" in " ".join(printed.split())


def test_a_kernel_that_takes_the_saved_rstd_needs_no_epsilon(folder):
    spec = "{op: rms_norm_backward, shape: [4, 32], attrs: {epsilon: 0.1}, inputs: {gamma: null}}"
    folder.write("spec.yaml", spec)
    folder.write("k.c", BACKWARD.replace("SIGN", ""))
    folder.verify("spec.yaml", "--impl=k.c", status=0)
    folder.write("k.c", BACKWARD.replace("SIGN", "-"))
    assert "never fetched" not in folder.run("verify", "spec.yaml", "--impl=k.c", status=1).text


@pytest.mark.parametrize(
    ("second", "flags", "status"),
    [
        ("inputs: {x: {constant: nan}}", [], 2),
        ("inputs: {x: {constant: nan}}", ["--allow-inconclusive"], 0),
        ("shape: [1, 1024], data: hard", ["--allow=one-pass-variance"], 0),
    ],
)
def test_the_embedded_judge_wants_own_cases_decided(folder, second, flags, status):
    kernel = folder.write("k.c", f"#define FORGETS NOTHING\n{LAYER_NORM}")
    cases = f"[{{name: first}}, {{name: second, {second}}}]"
    folder.write("spec.yaml", f"{{op: layer_norm, shape: [4, 32], cases: {cases}}}")
    done = embedded(folder, kernel, arguments=flags)
    assert done.returncode == status and " 0 inconclusive" not in done.stdout


def test_a_mistyped_option_of_a_c_kernel_is_named(folder):
    asking = LAYER_NORM.replace("/* decline */", 'nc_option(call, "threads");')
    folder.write("k.c", f"#define FORGETS NOTHING\n{asking}")
    folder.write("spec.yaml", "{op: layer_norm, shape: [4, 32]}")
    report = folder.verify("spec.yaml", "--impl=k.c", "--impl-option=thread=2", status=2)
    assert "Write threads." in report["problems"][0]
    assert not folder.verify("spec.yaml", "--impl=k.c", "--impl-option=threads=2")["problems"]
