"""PASSED means checked: a run says what it ruled out, and is incomplete if that is too little."""

from xml.etree import ElementTree

import pytest

KERNELS = """
import numpy as np

def _kernel(takes=lambda x, gamma: True, supports=None, columns=None, fixed_epsilon=None):
    def rms_norm(x, gamma, epsilon):
        if not takes(x, gamma):
            raise NotImplementedError("not this one")
        wide = x.astype(np.float32)
        square = (wide * wide)[..., :columns].mean(-1, keepdims=True)
        y = wide / np.sqrt(square + np.float32(fixed_epsilon or epsilon))
        return (y if gamma is None else y * gamma.astype(np.float32)).astype(x.dtype)
    rms_norm.supports = supports or {}
    return {"rms_norm": rms_norm}

def _serving(x, gamma):
    return gamma is not None and x.shape[-1] % 128 == 0

BFLOAT16 = {"dtype": ["bfloat16"], "layout": ["NC"]}
sound = _kernel()
serving = _kernel(_serving, BFLOAT16)
first_block_only = _kernel(_serving, BFLOAT16, columns=8192)
fixed_epsilon = _kernel(_serving, BFLOAT16, fixed_epsilon=1e-5)
one_width = _kernel(lambda x, gamma: x.shape[-1] == 4096, BFLOAT16)
single_elements = _kernel(lambda x, gamma: x.shape[-1] == 1)
broken_half = _kernel(lambda x, gamma: x.dtype == np.float32, {"dtype": ["float32", "half"]})
"""
STANDARD = ("--suite", "standard", "--op", "rms_norm")


@pytest.fixture
def verify(folder):
    folder.write("k.py", KERNELS)
    return lambda name, *flags, status: folder.verify(
        "--impl", f"k.py:{name}", *flags, status=status
    )


def test_a_restricted_kernel_still_meets_every_known_mistake(verify):
    [found] = verify("serving", *STANDARD, status=0)["mistakes"]
    assert found["not_ruled_out"] == []
    shortest, longest = found["group_lengths"]
    assert shortest == 128 and longest > 65_535
    assert "epsilon is left out" in found["ruled_out"]


@pytest.mark.parametrize(
    ("name", "code"), [("first_block_only", "tail"), ("fixed_epsilon", "epsilon")]
)
def test_a_restricted_kernel_fails_on_its_fault(verify, name, code):
    report = verify(name, *STANDARD, status=1)
    assert report["findings"][0]["code"] == code and report["mistakes"] == []


def test_a_kernel_that_fails_nearly_all_is_not_said_to_decline_too_much(folder):
    folder.write(
        "wrong.py",
        """
        import numpy as np

        def layer_norm(x, gamma, beta, epsilon):
            y = (x - x.mean(-1, keepdims=True)) / np.sqrt(1.1 * x.var(-1, keepdims=True) + epsilon)
            return y * (1 if gamma is None else gamma) + (0 if beta is None else beta)
        """,
    )
    flags = "--suite standard --op layer_norm --dtype float32 --impl wrong.py"
    report = folder.verify(*flags.split(), status=1)
    assert report["summary"]["pass"] and report["problems"] == []


def test_bland_cases_leave_mistakes_open_and_say_so(folder, verify):
    folder.write("s.yaml", "op: rms_norm\nshape: [4, 64]\ndtype: bfloat16")
    [found] = verify("sound", "s.yaml", status=0)["mistakes"]
    assert "epsilon is left out" in found["not_ruled_out"]
    assert "the square root is missing" in found["ruled_out"]
    text = folder.run("verify", "s.yaml", "--impl", "k.py:sound", "-v", status=0).text
    assert "Not ruled out: epsilon is left out" in text and "in groups of 64" in text


@pytest.mark.parametrize("flags", [(), ("--layout", "NC"), ("--shard", "1/2")], ids=str)
def test_declining_nearly_all_is_incomplete(verify, flags):
    [problem] = verify("single_elements", *STANDARD, *flags, status=2)["problems"]
    assert "declined so much of rms_norm" in problem and "not this one" in problem


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("one_width", ()),
        ("sound", ("-k", "/ones")),
        ("sound", ("--max-elements", "9")),
        ("single_elements", ("-k", "/ones", "-k", "/model")),
        ("sound", ("--shard", "7/40")),
    ],
    ids=str,
)
def test_filters_shards_and_one_useful_width_are_not(verify, name, flags):
    assert verify(name, *STANDARD, *flags, status=0)["summary"]["pass"]


def test_a_shard_leaves_the_others_cases_alone_if_the_kernel_declines_none(folder):
    folder.write(
        "k.py",
        """
        import numpy as np
        def softmax(x, axes):
            print("call", file=open("calls", "a"))
            powers = np.exp(x - x.max(axes, keepdims=True))
            return powers / powers.sum(axes, keepdims=True)
        """,
    )
    flags = "--suite standard --op softmax --dtype float32 --layout NC -k /model --shard 1/4"
    report = folder.verify("--impl", "k.py", *flags.split(), status=0)
    calls = (folder.path / "calls").read_text().split()
    assert report["summary"]["pass"] == len(report["cases"]) == len(calls) > 3


def test_a_declared_dtype_has_to_run(verify):
    [problem] = verify("broken_half", *STANDARD, "-k", "/model", status=2)["problems"]
    assert "declares the dtype half, but every selected case of it was declined" in problem
    verify("broken_half", *STANDARD, "-k", "/model", "--dtype", "float32", status=0)


def test_an_op_that_is_inconclusive_throughout_is_incomplete(folder):
    folder.write("a.yaml", "op: rms_norm\nshape: [4, 64]")
    folder.write("b.yaml", "op: layer_norm\nshape: [2, 4096]\ninputs: {x: {normal: [30000, 1]}}")
    report = folder.verify(
        "a.yaml", "b.yaml", "--impl=numpy", "--allow-inconclusive", "--results=r.h5", status=2
    )
    [problem] = report["problems"]
    assert problem.startswith("Every case of layer_norm that ran is inconclusive")


def test_min_passed(folder, verify):
    folder.write("s.yaml", "{op: rms_norm, shape: [4, 8], matrix: {C: [8, 9, 10]}}")
    verify("sound", "s.yaml", "--min-passed", "3", status=0)
    folder.write("normcheck.toml", "min-passed = 4")
    [problem] = verify("sound", "s.yaml", status=2)["problems"]
    assert problem == "Only 3 of the cases passed, and --min-passed asks for 4."


def test_skip_and_max_elements(folder, verify):
    folder.write("s.yaml", "{op: rms_norm, shape: [4, 8], matrix: {C: [8, 9, 10, 11, 19]}}")
    flags = ("--skip", "C=9", "--skip", "rms*=10", "--max-elements", "44")
    cases = verify("sound", "s.yaml", *flags, status=0)["cases"]
    assert [case["shape"]["C"] for case in cases] == [8, 11]
    [problem] = verify("sound", "s.yaml", "--skip", "rms", status=2)["problems"]
    assert "no case is selected by --skip rms" in problem


def test_ops_that_a_kernel_lacks_take_one_line(folder):
    folder.write("k.py", KERNELS)
    flags = ("--suite", "standard", "-k", "/ones", "--junit", "r.xml", "-v")
    text = folder.run("verify", "--impl", "k.py:sound", *flags, status=0).text
    assert text.count("ops that it lacks") == 1 and "layer_norm/" not in text
    tests = list(ElementTree.parse(folder.path / "r.xml").iter("testcase"))
    [other] = [test for test in tests if test.get("classname") != "normcheck.rms_norm"]
    assert "layer_norm" in other.find("skipped").get("message")


def test_only_a_kernel_that_declares_them_meets_the_suites_8_bit_parameters(folder):
    source = """
        import numpy as np

        def rms_norm(x, gamma, epsilon, quantization):
            given, gamma = quantization["x"], 1 if gamma is None else gamma
            real = (x.astype(np.float32) - given["zero_point"]) * given["scale"]
            y = real / np.sqrt((real * real).mean(-1, keepdims=True) + epsilon) * gamma
            codes = np.rint(y / quantization["y"]["scale"]) + quantization["y"]["zero_point"]
            return codes.clip(-128, 127).astype(np.int8)
        """
    flags = (*STANDARD, "-k", "/sizes[dtype=int8", "--impl", "float_gamma.py")
    folder.write("float_gamma.py", source)
    cases = folder.verify(*flags, status=0)["cases"]
    coded = {case["id"] for case in cases if "`param_dtype`" in (case["reason"] or "")}
    folder.write("float_gamma.py", source.replace("quantization):", "quantization, param_dtype):"))
    cases = folder.verify(*flags, status=1)["cases"]
    assert {case["id"] for case in cases if case["status"] == "fail"} == coded


@pytest.mark.parametrize("flags", [("-k", "/ones"), ("--skip", "lrn/")], ids=str)
def test_filters_on_ids_plan_no_op_that_a_python_kernel_lacks(verify, flags):
    report = verify("sound", *flags, "--max-elements=999", status=0)
    assert {case["op"] for case in report["cases"]} == {"rms_norm"}
    assert not any("leaves out no case" in note for note in report["notes"])


def test_a_filter_may_keep_a_helper_from_counting_as_a_kernel(folder):
    folder.write("k.py", KERNELS + "rms_norm = sound['rms_norm']\ndef softmax(banana, peel): pass")
    flags = ("--impl=k.py", "--max-elements=999")
    assert "`banana`" in folder.verify(*flags, status=2)["problems"][0]
    assert folder.verify(*flags, "-k", "rms_*/ones", status=0)["summary"]["pass"]


def test_an_own_case_is_listed_though_the_kernel_lacks_its_op(folder):
    folder.write("s.yaml", "{op: l2_norm, shape: [3, 8]}")
    folder.write("k.py", "def softmax(x): return x")
    flags = ["--suite=standard", "--impl=k.py", "--max-elements=30", "--junit=r.xml"]
    folder.run("verify", "s.yaml", *flags, status=1)
    assert 'name="s/l2_norm"' in (folder.path / "r.xml").read_text()
