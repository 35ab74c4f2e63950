"""A quick, seeded part of the benchmark, and the scoring that the whole rests on."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from benchmarks.verdicts import fixed
from benchmarks.verdicts.kernels import KERNELS, implementation
from benchmarks.verdicts.score import Score
from benchmarks.verdicts.trial import Trial, Verdict, run_trial
from normcheck._core.findings import Code

FAULTS = {
    "layer_norm": "epsilon_outside_root unbiased_variance mean_of_squares masked_lanes_in_variance "
    "statistics_of_previous_row beta_before_gamma centred_in_place atomic_adds_in_any_order",
    "rms_norm": "squares_in_half truncated_to_bfloat last_store_is_a_whole_vector",
    "batch_norm": "relu_is_relu6 nhwc_read_as_nchw no_loop_for_tail_channels codes_wrap_round",
    "lrn": "window_one_short even_window_leans_back",
    "batch_to_space_nd": "block_index_is_faster crops_swapped",
    "layer_norm_backward": "mean_term_dropped dgamma_from_raw_input",
    "batch_norm_train": "momentum_reversed",
    "add_rms_norm": "residual_not_written_back",
}
SOUND = {
    "layer_norm": "c_scalar_sums c_welford affine_in_storage_type",
    "rms_norm": "llama c_fma_lanes_newton_folded",
    "group_norm": "c_channels_then_groups",
    "layer_norm_backward": "expanded_form",
    "add_rms_norm": "sum_rounded_first",
}
SOUND_ONE = "layer_norm/c_welford"
FAULTY_ONE = "layer_norm/mean_of_squares"
SUITE = Trial("layer_norm", ())


def score(op, names, **cases):
    return Score(run_trial(Trial(op, tuple(f"{op}/{name}" for name in names.split()), **cases)))


@pytest.mark.parametrize("op", FAULTS)
def test_faults_are_caught_and_named(op):
    result = score(op, FAULTS[op])
    assert result.holds, "\n".join(result.lines())


@pytest.mark.parametrize("op", SOUND)
@pytest.mark.parametrize("cases", [{"seed": 7}, {"length": 3}, {"length": 4097}], ids=str)
def test_sound_kernels_pass(op, cases):
    result = score(op, SOUND[op], **cases)
    assert result.holds, "\n".join(result.lines())
    assert all(verdict.compared for verdict in result.verdicts)


def test_every_finding_code_has_a_fault():
    first_codes = {kernel.codes[0] for kernel in KERNELS.values() if kernel.codes}
    # The first needs a process, and the others an op or a return value that no kernel here has.
    assert first_codes == set(Code) - {Code.STATE, Code.FORMULA, Code.INTERFACE}


def test_the_command_prints_the_figures(repository):
    command = [sys.executable, "-m", "benchmarks.verdicts", "--seeds", "1", "--longest", "2"]
    patterns = ["l2_norm/times_reciprocal", "l2_norm/epsilon_floors"]
    done = subprocess.run(
        [*command, "--jobs", "1", *patterns], cwd=repository, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Faults caught:    1 of 1" in done.stdout
    assert "False alarms:     0 of 1" in done.stdout


def test_a_kernel_runs_from_the_real_command_line(folder, repository):
    impl = implementation(KERNELS[FAULTY_ONE])
    env = {"PYTHONPATH": str(repository)}
    report = folder.verify("--op", "layer_norm", "--impl", impl, status=1, env=env)
    assert report["findings"][0]["code"] == "one-pass-variance"


@pytest.mark.parametrize(
    ("verdict", "flaw"),
    [
        (Verdict(FAULTY_ONE, SUITE, 5), "missed"),
        (Verdict(FAULTY_ONE, SUITE, 5, ["a"], codes=["tail", "one-pass-variance"]), "misnamed"),
        (Verdict(FAULTY_ONE, SUITE, 5, ["a"], ["b"], ["one-pass-variance"]), "error"),
        (Verdict(SOUND_ONE, SUITE, 5, ["a"]), "false alarm"),
        (Verdict(SOUND_ONE, SUITE, 0), "no case"),
    ],
)
def test_each_flaw_fails_the_benchmark_by_name(verdict, flaw):
    result = Score([verdict])
    assert not result.holds
    assert next(result.lines()).startswith(f"{flaw}: {verdict.kernel}")


@pytest.mark.parametrize(
    ("dtype", "actual", "broken"),
    [
        (np.float32, 1.00001, ""),
        (np.float32, 1.0001, "torch"),
        (np.float32, 1.005, "ONNX torch"),
        (ml_dtypes.bfloat16, 1 + 2**-6, "Paddle"),
        (np.float16, np.nan, "ONNX Paddle torch"),
    ],
)
def test_fixed_tolerances(dtype, actual, broken):
    promised = np.array([True, False])
    rules = fixed.broken_rules(fixed.RULES, np.array([actual, 9], dtype), np.ones(2), promised)
    assert sorted(rule.split()[0] for rule in rules) == broken.split()
