"""The contract of Python kernels: keywords, returns, support and slips."""

import ast
import sys

import pytest

from normcheck._core.errors import NormcheckError

ROWS = "{op: rms_norm, shape: [3, 8]}"
RMS = "x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(1e-5))"
# Hands its keywords back as the reason, with each array as its dtype and shape.
TELL = """
def _tell(**given):
    show = lambda v: (v.dtype.name, v.shape) if isinstance(v, np.ndarray) else v
    raise NotImplementedError(repr({name: show(value) for name, value in given.items()}))
"""


def keywords(bench, op, spec, **settings):
    outcomes = bench.python(f"{TELL}\n{op} = _tell", spec, **settings)
    return {name: ast.literal_eval(outcome.reason) for name, outcome in outcomes.items()}


def test_kwargs_takes_everything_but_out(bench):
    spec = """
        op: layer_norm
        layout: NCHW
        shape: [2, 19, 5, 7]
        attrs: {axes: CW}
        inputs: {beta: null}
        matrix: {layout: [NHWC, NC4HW4]}
    """
    options = {"a": "b=c\nd\\n é"}
    plain, blocked = keywords(bench, "layer_norm", spec, options=options).values()
    assert plain == {
        "x": ("float32", (2, 5, 7, 19)),
        "gamma": ("float32", (7, 19)),
        "beta": None,
        "axes": (2, 3),
        "axis_names": "CW",
        "epsilon": 1e-5,
        "layout": "NHWC",
        "output_layout": "NHWC",
        "output_dtype": "float32",
        "param_dtype": "float32",
        "quantization": None,
        "options": options,
        "shape": {"N": 2, "C": 19, "H": 5, "W": 7},
        "row_padding": 0,
    }
    assert blocked["x"] == ("float32", (2, 5, 5, 7, 4))
    assert (blocked["axes"], blocked["axis_names"], blocked["shape"]["C"]) == (None, "CW", 19)


def test_attributes_and_quantization_arrive_in_their_forms(bench):
    spec = """
        op: batch_to_space_nd
        shape: [6, 1, 2, 2]
        dtype: uint8
        attrs: {block_shape: [2, 3], crops: [[0, 1], [2, 0]]}
        quantization: {x: {scale: 0.5, zero_point: 3}, y: {scale: 0.5, zero_point: 3}}
    """
    (given,) = keywords(bench, "batch_to_space_nd", spec, in_process=True).values()
    assert (given["block_shape"], given["crops"]) == ((2, 3), ((0, 1), (2, 0)))
    assert given["quantization"] == {name: {"scale": 0.5, "zero_point": 3} for name in "xy"}
    spec = """
        op: batch_norm
        shape: [2, 3]
        cases: [{name: plain}, {name: fused, attrs: {activation: clamp, activation_args: [0, 6]}}]
    """
    given = keywords(bench, "batch_norm", spec, in_process=True)
    assert (given["plain"]["activation"], given["plain"]["activation_args"]) == (None, None)
    assert (given["fused"]["activation"], given["fused"]["activation_args"]) == ("clamp", (0, 6))
    assert given["plain"]["mean"] == ("float32", (3,))


def test_what_a_function_does_not_name_is_unsupported(bench):
    spec = """
        op: rms_norm
        layout: NCW
        shape: [2, 4, 8]
        inputs: {gamma: null}
        cases:
          - {name: plain}
          - {name: last, layout: NWC, shape: [2, 8, 4]}
          - {name: gamma, inputs: {gamma: random}}
          - {name: epsilon, attrs: {epsilon: 1e-3}}
          - {name: axes, attrs: {axes: C}}
          - {name: layout, layout: NC4W4}
          - {name: output_layout, output_layout: NWC}
          - {name: output_dtype, output_dtype: float16}
          - {name: row_padding, row_padding: 3}
          - {name: out, in_place: true}
    """
    outcomes = bench.python(f"def rms_norm(x): return {RMS}", spec)
    assert [outcomes.pop(name).status for name in ("plain", "last")] == ["pass", "pass"]
    assert len(outcomes) == 8
    for name, outcome in outcomes.items():
        assert outcome.status == "unsupported"
        assert f"`{name}`" in outcome.reason


@pytest.mark.parametrize(
    ("function", "spec", "reason"),
    [
        ("instance_norm(x, gamma, beta)", "layout: NWC", "`layout`"),
        ("rms_norm(x, gamma, axes, layout)", "layout: NC4W4", "`axis_names`"),
        ("rms_norm(x, gamma, axis_names)", "layout: NWC, attrs: {axes: W}", "`axes`"),
        ("group_norm(x, gamma, beta)", "attrs: {groups: 1}", "`groups`"),
        ("l2_norm(x)", "dtype: int8, quantization: {x: {zero_point: 3}}", "`quantization`"),
        ("batch_norm(x, mean, var, gamma, beta)", "attrs: {momentum: 0.5}", "called"),
        ("rms_norm_backward(x, dy, gamma)", "seed: 0", "called"),
        ("rms_norm(x, gamma, axis_names, layout)", "attrs: {axes: C}", "called"),
    ],
)
def test_only_what_decides_the_result_has_to_be_named(bench, function, spec, reason):
    source = f"def {function}: raise NotImplementedError('called')"
    spec = f"{{op: {function.partition('(')[0]}, shape: [2, 4, 8], {spec}}}"
    (outcome,) = bench.python(source, spec, in_process=True).values()
    assert outcome.status == "unsupported"
    assert reason in outcome.reason


def test_supports_is_read_in_any_spelling(bench):
    source = f"""
        def rms_norm(x, gamma, epsilon): return {RMS} * gamma
        rms_norm.supports = {{"dtype": [np.float32, "FP64"], "layout": "nc", "epsilon": (1e-5,)}}
    """
    spec = """
        op: rms_norm
        shape: [3, 8]
        cases:
          - {name: plain}
          - {name: dtype float16, dtype: float16}
          - {name: layout CN, layout: CN}
          - {name: epsilon 0.5, attrs: {epsilon: 0.5}}
          - {name: op, op: l2_norm}
    """
    outcomes = bench.python(source, spec)
    assert outcomes.pop("plain").status == "pass"
    assert outcomes.pop("op").reason == "there is no function for l2_norm"
    for name, outcome in outcomes.items():
        assert (outcome.status, outcome.reason) == ("unsupported", f"`supports` leaves out {name}")


def test_channels_last_is_supported_in_every_rank(bench):
    source = """
        def instance_norm(**given): raise NotImplementedError("called")
        instance_norm.supports = {"layout": ["channels_last"]}
    """
    spec = "{op: instance_norm, layout: NCW, shape: [2, 3, 4], matrix: {layout: [NCW, NWC]}}"
    reasons = [outcome.reason for outcome in bench.python(source, spec, in_process=True).values()]
    assert reasons == ["`supports` leaves out layout NCW", "called"]


SOUND = "def rms_norm(x, gamma): ...\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def rms_norm(x, gamma, eps): ...", "`eps` to `epsilon`"),
        ("def rms_norm(x, gamma, eps=1e-5): ...", "`eps` to `epsilon`"),
        ("def rms_norm(x, weight=None, **rest): ...", "`weight` to `gamma`"),
        ("def rms_norm(x, gamma, epsilom=1e-5): ...", "`epsilom` to `epsilon`"),
        ("def rms_norm(x, gamma, axis=-1): ...", "`axis` to `axes`"),
        ("def rms_norm(x, gamma, var): ...", "nothing can be passed for the parameter `var`"),
        ("def rms_norm(x, /, gamma): ...", "positional-only"),
        ("def rmsnorm(x, gamma): ...", "name it `rms_norm`"),
        (SOUND + "def LayerNorm(x): ...", "name it `layer_norm`"),
        (SOUND + "def group_nrom(x): ...", "name it `group_norm`"),
        ("def main(): ...", "no function is named for an op"),
        (SOUND + "rms_norm.supports = {'dtypes': ['float32']}", "Did you mean 'dtype'"),
        (SOUND + "rms_norm.supports = {'dtype': ['flaot32']}", "Did you mean 'float32'"),
        (SOUND + "rms_norm.supports = {'layout': ['NHCC']}", "unknown layout"),
        (SOUND + "rms_norm.supports = {'rank': ['two']}", "no value of rank"),
        (SOUND + "rms_norm.supports = ['float32']", "must be a dict"),
        (SOUND + "rms_norm.tensors = 'pytorch'", "choose 'numpy' or 'torch'"),
        ("def batch_norm(**k): ...\nbatch_norm.supports = {'activation': ['rleu']}", "'relu'"),
        (SOUND + "def describe(options): raise ValueError('no such board')", "no such board"),
        ("import no_such_library", r"No module named 'no_such_library' \(kernels.py:3\)"),
        ("def rms_norm(:", "SyntaxError.*line 3"),
        ("sys.exit(0)", "SystemExit"),
    ],
)
def test_a_slip_is_refused_with_the_right_name(bench, source, message):
    with pytest.raises(NormcheckError, match=message):
        bench.python(source, ROWS, in_process=True)


def test_a_slip_is_status_2(folder):
    folder.write("spec.yaml", ROWS)
    folder.write("kernels.py", "def rms_norm(x, gamma, eps=1e-5): return x")
    assert "`epsilon`" in folder.run("verify", "spec.yaml", "--impl", "kernels.py", status=2).text


def test_helpers_and_own_parameters_are_no_slips(bench):
    source = f"""
        class LayerNorm: ...
        def _layer_norm(): ...
        def l1_norm(): ...
        def group_norm_ref(): ...
        def describe(array): raise ValueError
        def rmsnorm(x): return {RMS}
        def rms_norm(x, gamma, *rest, threads=4): return rmsnorm(x) * gamma
    """
    assert bench.python(source, ROWS, in_process=True)["rms_norm"].status == "pass"


@pytest.mark.parametrize(
    ("returned", "status", "reason"),
    [
        ("y", "pass", ""),
        ("{'y': y}", "pass", ""),
        ("np.asfortranarray(y)", "pass", ""),
        ("y.astype('>f4')", "pass", ""),
        ("y.astype(np.float64)", "fail", "float64"),
        ("y[None]", "fail", "shape"),
        ("y[:0]", "fail", "shape"),
        ("y[0, 0]", "fail", "shape"),
        ("y > 0", "fail", "bool"),
        ("{'out': y}", "fail", "y"),
        ("None", "error", "returned None"),
        ("y, y", "error", "returned a tuple"),
        ("'y'", "error", "not an array of numbers"),
    ],
)
def test_nothing_returned_is_cast_or_broadcast(bench, returned, status, reason):
    source = f"def rms_norm(x, gamma):\n y = {RMS} * gamma\n return {returned}"
    outcome = bench.python(source, ROWS, in_process=True)["rms_norm"]
    assert outcome.status == status
    assert reason in outcome.reason


def test_out_is_a_dict_for_several_outputs(bench):
    source = f"""
        def add_rms_norm(x, residual, gamma, out):
            out["residual_out"][...] = x = x + residual
            return {{"y": {RMS} * gamma}}
    """
    outcome = bench.python(source, "{op: add_rms_norm, shape: [3, 8]}")["add_rms_norm"]
    assert (outcome.status, outcome.codes) == ("pass", [])


@pytest.mark.parametrize(
    "impl", ["mine.py:Kernels", "mine.py:table", "mine.py:rms_norm", "mine:outer.inner", "mine"]
)
def test_kernels_may_live_in_any_object(bench, impl, monkeypatch):
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    source = f"""
        import types, numpy as np
        def rms_norm(x, gamma): return {RMS} * gamma
        class Kernels:
            def rms_norm(self, x, gamma): return rms_norm(x, gamma)
        table = {{"rms_norm": rms_norm}}
        outer = types.SimpleNamespace(inner=Kernels())
    """
    bench.write("mine.py", source)
    assert bench.run(impl, ROWS, in_process=True)["rms_norm"].status == "pass"


@pytest.mark.parametrize(
    ("impl", "settings", "message"),
    [
        ("", {}, "empty"),
        ("cmd: ", {}, "empty"),
        ("trch", {}, "Did you mean 'torch'"),
        ("gone.py", {}, "no such file"),
        ("gone.c", {}, "no such file"),
        ("./runner", {}, "cmd:./runner"),
        ("k.cu", {}, "does not compile CUDA.*nvcc"),
        ("k.rs", {}, "no Python, C or C.. source"),
        ("gone.rs", {}, "unknown implementation"),
        ("cmd:./gone", {}, "status 127 at start-up\nlast output:\n.*gone"),
        ("cmd:cat", {}, "'start' message came in place of 'hello'"),
        ("cmd:true", {"in_process": True}, "--in-process is for Python kernels"),
        ("numpy", {"python": "./gone"}, "no such program"),
        ("numpy", {"python": "python3", "in_process": True}, "leave out --python"),
    ],
)
def test_an_implementation_that_cannot_run_says_why(bench, impl, settings, message):
    bench.write("runner", "")
    bench.write("k.rs", "")
    with pytest.raises(NormcheckError, match=message):
        bench.run(impl, ROWS, **settings)


@pytest.mark.parametrize("key", ["device", "provider"])
def test_a_device_that_nothing_takes_is_refused(bench, key):
    deaf = f"def rms_norm(x, gamma): return gamma * {RMS}\n"
    with pytest.raises(NormcheckError, match=f"--{key} cuda would have no effect"):
        bench.python(deaf, ROWS, options={key: "cuda"})
    for source, value in [
        (deaf, "cpu"),
        (deaf.replace("gamma)", "gamma, options)"), "cuda"),
        (deaf + "def describe(options): return {}", "cuda"),
    ]:
        assert bench.python(source, ROWS, options={key: value})["rms_norm"].status == "pass"


@pytest.mark.parametrize("flag", ["--timeout=-1", "--timeout=nan", "--repeat=-1", "--repeat=0"])
def test_a_senseless_number_is_wrong_use(folder, flag):
    folder.write("s.yaml", ROWS)
    done = folder.run("verify", "s.yaml", "--impl", "numpy", flag, status=2)
    assert flag[2:].partition("=")[0] in done.text


@pytest.mark.parametrize(
    "helper",
    ["def softmax(scores): ...", "def logsoftmax(x): ...", "softmax = max", "def lrn(x, /): ..."],
)
def test_a_helper_may_have_the_name_of_an_op_that_is_not_selected(folder, helper):
    folder.write(
        "k.py", f"import numpy as np\ndef rms_norm(x, gamma): return gamma * {RMS}\n{helper}"
    )
    folder.write("spec.yaml", ROWS)
    folder.verify("spec.yaml", "--impl=k.py", status=0)
    others = "{name: a, op: softmax}, {name: b, op: log_softmax},"
    others += "{name: c, op: lrn, attrs: {size: 3}}"
    folder.write("others.yaml", f"{{shape: [3, 8], cases: [{others}]}}")
    assert "error: k.py" in folder.run("verify", "others.yaml", "--impl=k.py", status=2).text


@pytest.mark.parametrize(
    ("reading", "key", "status", "remark"),
    [
        ('options.get("tile")', "tile", 0, ""),
        ('options.get("tile")', "tiel", 2, "Write tile."),
        ('print(options.items(), "tile" in options)', "tiles", 2, "Write tile."),
        ('options.get("tile")', "threads", 0, "never asked for --impl-option threads"),
        ("dict(options)", "threads", 0, ""),
        ('x.shape[1] == 9 and options["tile"]', "tile", 0, ""),
    ],
)
def test_an_option_that_the_kernel_never_asks_for_is_named(folder, reading, key, status, remark):
    source = f"def rms_norm(x, gamma, options):\n    {reading}\n    return gamma * {RMS}"
    folder.write("k.py", f"import numpy as np\n{source}")
    folder.write("spec.yaml", "{op: rms_norm, shape: [3, 8], matrix: {C: [8, 9]}}")
    flags = ["--impl=k.py", f"--impl-option={key}=4", "--jobs=2"]
    report = folder.verify("spec.yaml", *flags, status=status)
    remarks = " ".join(report["problems"] + report["notes"])
    assert remark in remarks and bool(remarks) == bool(remark)
