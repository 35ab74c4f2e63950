"""The five upstream specs keep upstream's cases, vectors and tolerances."""

import itertools
import math

import numpy as np
import pytest

from normcheck._core.case import Tolerance
from normcheck._spec.loader import load_spec
from normcheck._spec.suites import shipped_specs

SPECS = {spec.path.stem: spec.path for spec in shipped_specs("upstream")}
# (mean, diff, tolerance) of TensorFlow Lite's separate-batches test
ROWS = [
    *((0, 0, 0), (0, 0.01, 2.63e-4), (0, 100, 2.63e-4), (0.01, 0, 0), (0.01, 0.01, 3.57e-4)),
    *((1, 100, 2.63e-4), (100, 0, 0), (100, 1, 2.63e-4), (100, 100, 2.63e-4)),
]


def plans(stem):
    return {plan.case.id.partition("/")[2]: plan for plan in load_spec(SPECS[stem]).cases}


def in_memory_order(plan):
    layout = plan.case.layout
    return layout.pack(plan.fills["x"]), layout.pack(plan.literals["y"])


def test_paddle_lite():
    found = plans("paddle_lite_batch_norm").values()
    assert [
        (*p.case.shape, p.case.attrs["epsilon"], p.case.attrs["momentum"]) for p in found
    ] == list(itertools.product(*[(1, 4, 7)] * 4, (1e-4, 1e-5), (0.9, 0.99)))
    assert {plan.case.tolerance for plan in found} == {Tolerance(atol=1e-2)}
    variances = np.concatenate([plan.fills["var"].array() for plan in found])
    assert 1 <= variances.min() < 2 and 4 < variances.max() <= 5


def test_arm_compute_library():
    found = plans("acl_batch_norm").values()
    cases = [plan.case for plan in found]
    assert {
        (
            "gamma" in c.inputs,
            "beta" in c.inputs,
            c.attrs["activation"],
            str(c.layout),
            str(c.dtype),
        )
        for c in cases
    } == set(
        itertools.product(
            *[(True, False)] * 2, (None, "relu", "clamp"), ("NCHW", "NHWC"), ("float32", "float16")
        )
    )
    assert {(str(c.dtype), c.tolerance.atol) for c in cases} == {
        ("float32", 1e-4),
        ("float16", 0.015),
    }
    for name, fill in (item for plan in found for item in plan.fills.items()):
        assert (0 if name == "var" else -1) <= fill.array().min() <= fill.array().max() <= 1


def test_mindspore_lite():
    cases = [plan.case for plan in plans("mindspore_instance_norm").values()]
    pairs = [(name, name) for name in ("NCHW", "NC4HW4", "NC8HW8")]
    pairs += [("NC4HW4-compact", "NHWC"), ("NC8HW8-compact", "NHWC")]
    found = {((str(c.layout), str(c.output_layout)), c.sizes["C"]) for c in cases}
    assert found >= set(itertools.product(pairs, (3, 4, 5, 7, 8, 9, 16, 19)))


def test_tflite_vectors():
    found = plans("tflite_mean_stddev")
    steps = np.array([-2, -1, 1, 2], np.float32)
    roots = [-math.sqrt(1.6), -math.sqrt(0.4), math.sqrt(0.4), math.sqrt(1.6)]
    xs = [(np.float32(mean) + steps * np.float32(diff)).tolist() for mean, diff, _ in ROWS]
    ys = [roots if diff else [0] * 4 for _, diff, _ in ROWS]
    for (mean, diff, atol), row, answer in zip(ROWS, xs, ys, strict=True):
        name = f"separate_mean_{mean}_diff_{diff}"
        x, y = in_memory_order(found[f"{name}[dtype=float32]"])
        assert (x.tolist(), y.tolist()) == ([[[row, row]]], [[[answer, answer]]])
        for dtype in ("float32", "float16"):
            assert found[f"{name}[dtype={dtype}]"].case.tolerance == Tolerance(atol)
    x, y = in_memory_order(found["nine_rows[dtype=float32]"])
    assert (x[:, 0, 0].tolist(), y[:, 0, 0].tolist()) == (xs, ys)
    x, y = in_memory_order(found["large_vector[dtype=float32]"])
    root = math.sqrt(273 / 272)
    assert x.tolist() == [[[[100] + [101, 99] * 136] * 2]]
    assert y.tolist() == [[[[0] + [root, -root] * 136] * 2]]
    tolerances = [plan.case.tolerance.atol for plan in found.values()]
    assert tolerances[18:] == [2.53e-5, 3.57e-4, 5e-7, 8.6e-4]


def test_arm_nn_vectors():
    found = plans("armnn_batch_to_space")
    for name, shape in [
        ("nhwc_1", (1, 4, 4, 1)),
        ("nhwc_2", (1, 2, 2, 1)),
        ("nhwc_3", (1, 2, 2, 3)),
    ]:
        y = in_memory_order(found[name])[1]
        assert np.array_equal(y, np.arange(1, y.size + 1).reshape(shape))
    assert found["nchw_1"].literals["y"][0, 1].tolist() == [[2, 5], [8, 11]]


def test_all_pass_and_tflites_own_figures_come_out(folder):
    report = folder.verify("--suite", "upstream", "--impl", "numpy", status=0)
    assert {case["status"] for case in report["cases"]} == {"pass"}
    assert {case["id"].partition("/")[0] for case in report["cases"]} == set(SPECS)
    assert len(SPECS) == 5
    table = folder.run("verify", SPECS["tflite_mean_stddev"], "-k", "nine_rows", status=0).text
    assert "2.53e-5" in table.replace("e-0", "e-") and "3.57e-4" in table.replace("e-0", "e-")


def test_the_single_step_kernel_fails_only_the_large_vector_in_float32(folder):
    options = ("--impl", "numpy", "--impl-option", "variance=one-pass")
    report = folder.verify(SPECS["tflite_mean_stddev"], *options, status=1)
    (failed,) = [case for case in report["cases"] if case["status"] != "pass"]
    assert (failed["id"], failed["status"]) == (
        "tflite_mean_stddev/large_vector[dtype=float32]",
        "fail",
    )
    assert failed["max_abs_error"] == pytest.approx(1.2e-4, rel=0.1)
