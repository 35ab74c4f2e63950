"""The census's references, on small cases. The benchmark has all sizes, and the planted faults."""

import pytest

import normcheck

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.runtimes

from benchmarks.census.kernels import fused, with_gradient_fault  # noqa: E402
from benchmarks.census.references import CENSUS, example_of  # noqa: E402


def verify(kernel, name, example):
    settings = {"example": example, "backward": True, "max_elements": 200}
    return normcheck.verify(impl=kernel, reference=CENSUS[name][0], **settings)


@pytest.mark.parametrize("name", CENSUS)
def test_a_reference_run_eagerly_in_bfloat16_never_fails(name):
    report = verify(CENSUS[name][0], name, example_of(name, torch.bfloat16))
    assert report.summary["pass"] > 5 and report.exit_status != 1, str(report)


@pytest.mark.parametrize("name", ["clamped_swiglu", "token_shift", "cross_entropy"])
def test_a_gradient_that_moves_data_is_judged_sharply(name):
    example = example_of(name, torch.float32)
    sound = fused(CENSUS[name][0], example)
    assert verify(sound, name, example)
    assert verify(with_gradient_fault(sound, 1e-4), name, example).exit_status == 1


def test_a_gradient_fault_shows_where_three_norms_in_float32_share_a_bfloat16_input():
    reference, example = CENSUS["poly_norm"][0], example_of("poly_norm", torch.bfloat16)
    faulty = with_gradient_fault(fused(reference, example), 0.03)
    report = normcheck.verify(impl=faulty, reference=reference, example=example, backward=True)
    assert report.exit_status == 1
