"""`verify(impl=...)` on objects of the caller's."""

import numpy as np
import pytest

import normcheck

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")
SMALL = {"max_elements": 600, "dtype": "float32"}


def rms_norm(x, gamma, epsilon):
    y = x / np.sqrt(np.mean(x * x, -1, keepdims=True) + np.float32(epsilon))
    return y if gamma is None else y * gamma


def test_a_function_named_for_its_op_meets_the_standard_suite():
    report = normcheck.verify(impl=rms_norm, **SMALL)
    assert report and report.summary["pass"] > 10
    assert {result.case.op for result in report.cases} == {"rms_norm"}
    report.assert_passed()


def test_a_faulty_function_makes_a_false_report_that_names_the_fault():
    report = normcheck.verify(impl=lambda x, w, eps: rms_norm(x, w, 1e-3), op="rms_norm", **SMALL)
    assert not report and report.findings[0].code == "epsilon"
    with pytest.raises(AssertionError, match="epsilon") as raised:
        report.assert_passed()
    assert "normcheck verify" not in str(raised.value)


@pytest.mark.parametrize(("power", "status"), [(-0.5, 0), (0.5, 1)])
def test_a_tuple_follows_what_the_function_gives(project, power, status):
    def forward(x, gamma, epsilon):
        square = np.mean(x * x, -1) + np.float32(epsilon)
        return square ** np.float32(power), rms_norm(x, gamma, epsilon)

    forward.gives = ["rstd", "y"]
    report = normcheck.verify("specs", impl={"rms_norm": forward}, dtype="float32")
    assert report.exit_status == status


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"impl": lambda x: x}, 'op="rms_norm"'),
        ({"impl": dict}, "Give an instance"),
        ({"impl": 3}, "none of those"),
        ({"impl": rms_norm, "timeout": 1}, "a process of its own"),
        ({"impl": lambda x, banana: x, "op": "rms_norm"}, "`banana`"),
    ],
)
def test_wrong_use(keywords, message):
    with pytest.raises(normcheck.NormcheckError, match=message):
        normcheck.verify(**keywords, **SMALL)
