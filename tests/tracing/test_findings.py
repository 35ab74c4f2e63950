"""On a traced op, a finding names no cause that the evidence does not bear out."""

import pytest

import normcheck

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.runtimes


def swiglu(gate, up):
    return torch.nn.functional.silu(gate) * up


def spoilt_at(*index, factor=1.5):
    def kernel(gate, up):
        y = swiglu(gate, up)
        y[index] *= factor
        return y

    return kernel


def without_tail(gate, up):
    return spoilt_at(..., slice(gate.shape[-1] // 8 * 8, None), factor=0)(gate, up)


def findings(kernel, dtype=torch.float32):
    example = torch.ones(4, 64, dtype=dtype), torch.ones(4, 64, dtype=dtype)
    report = normcheck.verify(impl=kernel, reference=swiglu, example=example, max_elements=5000)
    return report.findings


@pytest.mark.parametrize(
    ("kernel", "seen", "trigger"),
    [
        (spoilt_at(slice(2, 3)), "only at N=2", "it needs N above 2"),
        (spoilt_at(0), "only at N=0", "not tied to any size"),
        (spoilt_at(-1), "only the last 1 of", "not tied to any size"),
    ],
)
def test_a_fault_in_some_rows_is_only_described(kernel, seen, trigger):
    [finding] = findings(kernel)
    assert (finding.code, finding.fix) == ("unexplained", "")
    assert seen in finding.message and trigger in finding.trigger


def test_rows_of_zeros_up_to_the_end_are_blamed_on_a_loop_that_stops():
    [finding] = findings(spoilt_at(slice(2, None), factor=0))
    assert (finding.code, finding.fix) == ("tail", "Check the loop bounds.")
    assert "in memory are all 0" in finding.message and "it needs N above 2" in finding.trigger


def test_a_true_tail_is_named():
    [finding] = findings(without_tail)
    assert finding.code == "tail" and "last whole block" in finding.fix


def test_an_op_without_sums_is_not_told_of_its_sums():
    [other_row] = findings(lambda gate, up: swiglu(gate, up.flip(0)))
    assert other_row.code == "layout" and "all its rows hold the same data" in other_row.message
    [zeros] = findings(spoilt_at(0, factor=0), torch.float16)
    assert zeros.code == "unexplained"


def test_another_floor_under_a_divisor_is_named_as_an_epsilon():
    def reference(x):
        return torch.nn.functional.normalize(x, dim=-1)

    def kernel(x):
        return torch.nn.functional.normalize(x, dim=-1, eps=1e-6)

    example = (torch.ones(4, 64),)
    report = normcheck.verify(impl=kernel, reference=reference, example=example, max_elements=5000)
    assert report.findings[0].code == "epsilon"
    assert "behaves as epsilon = 1e-06 where the case says 1e-12" in report.findings[0].message
