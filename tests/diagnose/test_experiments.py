"""Each kernel's fault has a known trigger, which the experiments must find."""

import re
import shlex

import pytest
import yaml

KERNEL = """
import numpy as np

def rms_norm(x, gamma, epsilon, gamma_offset, seen={{}}):
    wide, width = x.astype(np.float32), x.shape[-1]
    rstd = 1 / np.sqrt((wide * wide).mean(-1, keepdims=True) + np.float32(epsilon))
    gain = np.float32(1) if gamma is None else gamma.astype(np.float32) + np.float32(gamma_offset)
    {fault}
    return (wide * rstd * gain).astype(x.dtype)
"""
SPEC = "{op: rms_norm, shape: [5, 8], matrix: {%s}}"
ESTIMATED = "rstd = (rstd.view(np.uint32) & 0xFFFFE000).view(np.float32)"


@pytest.fixture
def diagnose(folder):
    def run(fault, matrix, *flags):
        folder.write("k.py", KERNEL.format(fault=fault))
        folder.write("s.yaml", SPEC % matrix)
        return folder.verify("s.yaml", "--impl", "k.py", *flags, status=1)["findings"]

    return run


@pytest.mark.parametrize(
    ("when", "matrix", "trigger", "shape"),
    [
        ("width > 8192", "C: [64, 12000]", "only where C is above 8,192", [1, 8193]),
        (
            "600 <= width <= 630",
            "C: [617]",
            "only where C is above 599 and below 640",
            [1, 600],
        ),
        ("len(x) > 33", "N: [70]", "only where N is above 33", [34, 1]),
        ("x.size > 4000", "C: [1000]", "only where N * C is above 4,000", [5, 801]),
        ("width % 8", "C: [16, 19]", "only where C is not a multiple of 8", [1, 1]),
        ("width % 4 == 0", "C: [16, 19]", "only where C is a multiple of 4", [1, 4]),
        ("gamma is None", "gamma: [null]", "only without gamma", [1, 1]),
        (
            "len(x) == 1 and gamma_offset",
            "N: [1], gamma_offset: [1]",
            "only with a non-default gamma_offset; only where N is 1",
            [1, 1],
        ),
        ("x.dtype == np.float16", "dtype: [float16]", "only in float16, not in float32", [1, 1]),
        ("True", "C: [40]", "not tied to any size, type or feature that was tried", [1, 1]),
    ],
)
def test_the_trigger_and_the_smallest_case(folder, diagnose, when, matrix, trigger, shape):
    [finding] = diagnose(f"if {when}: rstd = -rstd", matrix)
    assert finding["trigger"] == trigger
    assert yaml.safe_load(finding["spec"])["shape"] == shape
    folder.write("smallest.yaml", finding["spec"])
    folder.verify("smallest.yaml", "--impl", "k.py", status=1)


def test_a_crash_without_gamma_is_not_taken_for_the_fault_under_study(diagnose):
    [finding] = diagnose("gamma.shape; rstd = -rstd", "C: [8]")
    assert "inputs" not in yaml.safe_load(finding["spec"])


def test_a_fault_that_needs_an_earlier_call(folder, diagnose):
    [finding] = diagnose("gain = seen.setdefault(width, gain)", "C: [8, 9], seed: [0, 1, 2]")
    assert finding["code"] == "state"
    printed = folder.run("verify", "s.yaml", "--impl", "k.py", "-v", status=1).stdout
    commands = re.findall(r"^ +normcheck (.*)", printed, re.M)
    assert len(commands) == len(finding["cases"]) == 4
    for command in commands:
        folder.run(*shlex.split(command), status=1)
    for earlier, later in finding["calls"]:
        folder.run("verify", "s.yaml", "--impl", "k.py", "--case", later, status=0)
        assert earlier.partition(",")[0] == later.partition(",")[0]


def test_an_allowance_is_offered_if_every_case_then_passes(folder, diagnose):
    [finding] = diagnose(ESTIMATED, "C: [8, 64]")
    # 13 of float32's 23 bits are cut off, which errs by less than 2^-10.
    assert finding["code"] == "low-precision" and finding["allowance"] == "rsqrt-bits=10"
    assert "--allow rsqrt-bits=10" in finding["fix"]
    folder.verify("s.yaml", "--impl", "k.py", "--allow", "rsqrt-bits=10", status=0)


@pytest.mark.parametrize("when", ["width > 40", "gamma_offset"])
def test_none_is_offered_for_an_error_that_a_size_or_a_feature_triggers(diagnose, when):
    [finding] = diagnose(f"if {when}: {ESTIMATED}", "C: [8, 64], gamma_offset: [0, 1]")
    assert finding["code"] != "low-precision"
    assert "--allow" not in finding["fix"]


def test_many_failures_are_diagnosed_by_a_sample_and_all_are_listed(diagnose):
    fault = "rstd = 1 / (np.sqrt((wide * wide).mean(-1, keepdims=True)) + np.float32(epsilon))"
    [finding] = diagnose(fault, f"C: {list(range(3, 103))}, epsilon: [0.1]")
    assert finding["message"].endswith("that reproduces the outputs in 24 of 24 examined cases")
    assert len(set(finding["cases"])) == 100


def test_the_cases_of_a_run_give_a_trigger_without_experiments(diagnose):
    matrix = "C: [16, 19, 21, 24, 32, 37], seed: [0, 1, 2, 3]"
    [finding] = diagnose("if width % 8: rstd = rstd * np.abs(wide)", matrix, "--in-process")
    assert finding["code"] == "tail"
    assert re.fullmatch("only where C is not a multiple of [248]", finding["trigger"])


def test_a_kernel_in_this_process_is_diagnosed_from_the_cases_alone(diagnose):
    [finding] = diagnose("gain = gain + 1", "C: [8]", "--in-process")
    assert (finding["code"], finding["trigger"], finding["spec"]) == ("affine", "", "")


@pytest.mark.parametrize(
    ("total", "spread", "words"),
    [("int16", "int64", "codes overflows a 16-bit"), ("int64", "int32", "overflows a 32-bit")],
)
def test_integer_sums_that_wrap_are_named(folder, total, spread, words):
    folder.write(
        "k.py",
        f"""
        import numpy as np

        def mean_stddev_norm(x, epsilon, quantization):
            n, codes = x.shape[-1], x.astype(np.int64)
            total = codes.sum(-1, keepdims=True).astype(np.{total}).astype(np.int64)
            spread = (n * (codes**2).sum(-1, keepdims=True) - total**2).astype(np.{spread})
            y = (n * codes - total) / np.sqrt(np.maximum(spread, 0) + epsilon * n**2)
            return np.rint(y / quantization["y"]["scale"]).clip(-128, 127).astype(np.int8)
        """,
    )
    spec = "{op: mean_stddev_norm, shape: [9, 999], dtype: int8, data: hard, quantization: %s}"
    folder.write("s.yaml", spec % "{x: {scale: 1}, y: {scale: 0.03}}")
    [finding] = folder.verify("s.yaml", "--impl", "k.py", status=1)["findings"]
    assert finding["code"] == "overflow" and words in finding["message"]


def test_a_parameter_from_a_wrong_position_in_some_rows(diagnose):
    [finding] = diagnose(
        "gain = np.stack([np.roll(gain, n % 2) for n in range(len(x))])", "C: [40]"
    )
    assert finding["code"] == "affine"
    assert finding["message"] == "a failing case passes once gamma is the same at every position"


def test_a_few_elements_that_get_another_rows_statistics(diagnose):
    fault = "rstd = np.where(np.arange(width) % 7 == 3, rstd[::-1], rstd)"
    [finding] = diagnose(fault, "C: [40]")
    assert finding["code"] == "wrong-statistics"
    assert finding["message"] == "a failing case passes once all its groups hold the same data"


@pytest.mark.parametrize(
    ("row", "extra", "code"),
    [("n * width", "0", "layout"), ("n * step", "0 * row[width]", "padding")],
    ids=["wrong stride", "masked by zero"],
)
def test_a_wrong_stride_is_told_from_a_gap_that_is_masked_badly(folder, row, extra, code):
    source = f"""
        #include <math.h>
        #include "normcheck.h"

        static int kernel(nc_call *call) {{
            const nc_tensor *x = nc_input(call, "x");
            float *y = nc_output(call, "y")->data;
            size_t width = x->shape[1], step = nc_stride(x, 0);
            for (size_t n = 0; n < x->shape[0]; n++) {{
                const float *row = (const float *)x->data + {row};
                float sum = {extra};
                for (size_t c = 0; c < width; c++) sum += row[c] * row[c];
                float rstd = 1 / sqrtf(sum / width + nc_float(call, "epsilon"));
                for (size_t c = 0; c < width; c++) y[n * width + c] = row[c] * rstd;
            }}
            return NC_OK;
        }}

        int main(int argc, char **argv) {{ return nc_main(argc, argv, kernel); }}
    """
    folder.write("k.c", source)
    spec = "{op: rms_norm, shape: [5, 8], inputs: {gamma: null}, memory: {x: {gap: {N: 3}}}}"
    [finding] = folder.verify(folder.write("s.yaml", spec), "--impl=k.c", status=1)["findings"]
    assert finding["code"] == code
