from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import normcheck


def test_a_list_of_targets_stands_for_its_items(project):
    project.write("more.yaml", "{op: rms_norm, shape: [2, 5]}")
    targets = ["specs/rms.yaml", Path("more.yaml")]
    report = normcheck.verify(targets, impl=["numpy"], min_passed=np.int64(7), max_elements=1e3)
    assert (report.exit_status, report.summary["pass"]) == (0, 7)
    made = normcheck.generate(Path().glob("**/*.yaml"), out="made")
    assert sorted(path.name for path in made) == ["more.h5", "rms.h5"]


@pytest.mark.parametrize("dtype", [np.float16, np.dtype("f2"), [np.float16], "half"])
def test_a_dtype_may_be_an_object(project, dtype):
    report = normcheck.verify("specs", impl="numpy", in_process=True, dtype=dtype)
    assert [result.case.dtype.name for result in report.cases] == ["float16"] * 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"min_passed": "5"}, "`min_passed` takes a whole number, not '5'."),
        ({"seed": 1.5}, "`seed` takes a whole number, not 1.5."),
        ({"repeat": True}, "`repeat` takes a whole number"),
        ({"timeout": "1"}, "`timeout` takes a number"),
        ({"tight": "false"}, "`tight` takes True or False"),
        ({"k": [3]}, "`k` takes a string, not 3."),
        ({"results": ["a.h5"]}, "`results` takes a path"),
        ({"impl_options": ["a=b"]}, "`impl_options` takes a dict"),
        ({"impl": ["numpy", "kernels.py:wrong_tail"]}, "Call `verify` once for each."),
    ],
)
def test_verify_says_what_a_keyword_takes(project, keywords, message):
    with pytest.raises(normcheck.NormcheckError) as caught:
        normcheck.verify("specs", **{"impl": "numpy", **keywords})
    assert message in str(caught.value)


def test_so_do_generate_and_diff(project):
    for message, call in {
        "`jobs` takes a whole number": lambda: normcheck.generate("specs", jobs="2"),
        "`out` takes a path": lambda: normcheck.generate("specs", out=None),
        "`targets` takes a path": lambda: normcheck.generate({"op": "rms_norm"}),
        "`atol` takes a number": lambda: normcheck.diff("a.h5", "b.h5", atol="1e-3"),
        "`b` takes a path": lambda: normcheck.diff("a.h5", np.ones(3)),
    }.items():
        with pytest.raises(normcheck.NormcheckError, match=message):
            call()


def test_advice_names_keywords_and_leaves_a_kernels_own_words(folder):
    def rms_norm(x, gamma):
        raise NotImplementedError("build me with --tight")

    spec = folder.write("s.yaml", "{op: rms_norm, shape: [2, 5]}")
    text = str(normcheck.verify(spec, impl=rms_norm))
    assert "allow_unsupported=True" in text and "with --tight" in text and "tight=True" not in text


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"shape": (3,), "layout": "NC"}, "needs a `shape` with the sizes of NC"),
        ({"shape": "ab"}, "`shape` takes a whole number"),
        ({"layout": 3}, "`layout` takes a string"),
        ({"dtypes": ["float32"]}, "`dtypes` takes a dict"),
        ({"allow": 3}, "`allow` takes a string"),
        ({"tight": "false"}, "`tight` takes True or False"),
    ],
)
def test_an_assertion_names_a_keyword_of_the_wrong_type(keywords, message):
    x = np.ones((3, 4), np.float32)
    normcheck.assert_correct("l2_norm", x / 2, x=x, shape=np.array(x.shape), allow=None)
    with pytest.raises(normcheck.NormcheckError, match=message):
        normcheck.assert_correct("l2_norm", x / 2, x=x, **keywords)


def test_no_function_gives_way_to_another_for_its_op(folder):
    def l2_norm(x):
        return x / np.linalg.norm(x, axis=-1, keepdims=True)

    spec = folder.write("s.yaml", "{op: l2_norm, shape: [2, 5]}")
    with pytest.raises(normcheck.NormcheckError, match="a second function for l2_norm"):
        normcheck.verify(spec, impl={"L2Norm": lambda x: x, "l2_norm": l2_norm})
    module = ModuleType("kernels")
    module.l2_norm, module.L2Norm = l2_norm, type("L2Norm", (), {})
    assert normcheck.verify(spec, impl=module)
