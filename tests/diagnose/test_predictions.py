"""A cause stands only if it also predicts the other outputs, and the kernel on other data."""

KERNELS = """
import numpy as np

def lrn(x, size, alpha, beta, bias, before):  # leaves the later channels as they are
    y = x.copy()
    for c in range(min(x.shape[:2])):
        squares = (x[:, max(0, c - before) : c - before + size] ** 2).sum(1)
        y[:, c] /= (np.float32(bias) + np.float32(alpha / size) * squares) ** np.float32(beta)
    return y

def layer_norm(x, gamma, beta, epsilon):  # one pass, so the variance of a constant row is negative
    mean = x.mean(-1, keepdims=True)
    variance = np.cumsum(x * x, -1)[..., -1:] / x.shape[-1] - mean * mean
    return (x - mean) / np.sqrt(variance + np.float32(epsilon)) * gamma + beta

def _backward(x, dy, gamma, epsilon, centred, twice=False, epsilon_of_dx=None):
    dtype = x.dtype
    x, dy, gamma = (tensor.astype(np.float32) for tensor in (x, dy, gamma))
    x = x - centred * x.mean(-1, keepdims=True)
    rstd, own = (
        1 / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(e))
        for e in (epsilon, epsilon_of_dx or epsilon)
    )
    g, xhat = dy * gamma, x * own
    slope = (g * (gamma if twice else 1) * xhat).mean(-1, keepdims=True)
    dx = own * (g - centred * g.mean(-1, keepdims=True) - xhat * slope)
    return {"dx": dx.astype(dtype), "dgamma": (dy * x * rstd).sum(0).astype(dtype)}

def rms_norm_backward(x, dy, gamma, epsilon):
    return _backward(x, dy, gamma, epsilon, centred=0, twice=True)

def layer_norm_backward(x, dy, gamma, epsilon):
    return {**_backward(x, dy, gamma, epsilon, 1), "dbeta": dy.sum(0) * np.float32(1.002)}

def instance_norm_backward(x, dy, gamma, epsilon):
    found = _backward(x, dy, gamma[:, None], epsilon, centred=1, epsilon_of_dx=1e-3)
    return {"dx": found["dx"], "dgamma": found["dgamma"].sum(-1), "dbeta": dy.sum((0, 2))}

def batch_norm_train(x, running_mean, running_var, gamma, beta, epsilon, momentum):
    mean, var, momentum = x.mean(0), x.var(0), np.float32(0.9)
    rstd = 1 / np.sqrt(var + np.float32(epsilon))
    return {
        "y": (x - mean) * rstd * gamma + beta,
        "mean": mean,
        "rstd": rstd,
        "new_running_mean": momentum * running_mean + (1 - momentum) * mean,
        "new_running_var": momentum * running_var + (1 - momentum) * var,
    }

def rms_norm(x, gamma, epsilon):
    return x.astype(np.float64)

def add_rms_norm(x, residual, gamma, epsilon):
    return x
"""
SPEC = """
cases:
- {name: a, op: lrn, shape: [2, 5, 3, 3], attrs: {size: 3}}
- {name: b, op: layer_norm, shape: [1, 256], inputs: {x: {constant: 1234}}}
- {name: c, op: rms_norm_backward, shape: [4, 256], matrix: {dtype: [float32, bfloat16]}}
- {name: d, op: layer_norm_backward, shape: [16, 64]}
- {name: e, op: instance_norm_backward, shape: [2, 3, 40]}
- {name: f, op: batch_norm_train, shape: [16, 4], attrs: {momentum: 0.25}}
- {name: g, op: rms_norm, shape: [4, 8]}
- {name: h, op: add_rms_norm, shape: [4, 8]}
"""
EXPECTED = {
    "lrn": ("window", "only at C=2"),
    "layer_norm": ("one-pass-variance", "a variance in one pass"),
    "rms_norm_backward": ("gradient", "elements of dx are wrong"),
    "layer_norm_backward": ("parameter-gradient", "dbeta is 1.002 times"),
    "instance_norm_backward": ("epsilon", "epsilon = 0.001 where the case says 1e-05, in dx alone"),
    "batch_norm_train": ("running-statistics", "momentum = 0.9 where the case says 0.25"),
    "rms_norm": ("interface", "y has dtype float64, not float32"),
    "add_rms_norm": ("interface", "output residual_out is missing"),
}


def test_faults_that_look_like_others(folder):
    folder.write("k.py", KERNELS)
    folder.write("s.yaml", SPEC)
    findings = folder.verify("s.yaml", "--impl", "k.py", status=1)["findings"]
    assert [(f["op"], f["code"]) for f in findings] == [(op, e[0]) for op, e in EXPECTED.items()]
    for finding in findings:
        assert EXPECTED[finding["op"]][1] in finding["message"]
        assert not finding["allowance"]


def test_an_error_that_fades_with_the_groups_size_is_not_taken_for_rounding(folder):
    source = """
        import numpy as np

        def layer_norm_backward(x, dy, epsilon):
            rstd = 1 / np.sqrt(x.var(-1, keepdims=True) + np.float32(epsilon))
            xhat = (x - x.mean(-1, keepdims=True)) * rstd
            slope = (dy * xhat).sum(-1, keepdims=True) / (x.shape[-1] - 1)
            return {"dx": rstd * (dy - dy.mean(-1, keepdims=True) - xhat * slope)}
    """
    folder.write("k.py", source)
    spec = "{op: layer_norm_backward, inputs: {gamma: null}, matrix: {shape: [4x64, 4x96, 4x128]}}"
    folder.write("s.yaml", spec)
    [finding] = folder.verify("s.yaml", "--impl", "k.py", status=1)["findings"]
    assert finding["code"] == "gradient"
    assert "the variance's term in dx is divided by n - 1" in finding["message"]


def test_two_faults_with_one_code_are_two_findings(folder):
    source = """
        import numpy as np

        def lrn(x, size, alpha, beta, bias):
            before, wide = (size - 1) // 2, x.astype(np.float64)
            windows = (wide[:, max(c - before, 0) : c + before + 1] for c in range(x.shape[1]))
            sums = np.stack([(window**2).sum(1) for window in windows], 1)
            return (wide / (int(bias) + alpha / size * sums) ** beta).astype(x.dtype)
    """
    folder.write("k.py", source)
    flags = "--suite=standard --op=lrn --dtype=float32 --max-elements=3000 --impl=k.py"
    found = folder.verify(*flags.split(), status=1)["findings"]
    assert {finding["message"].partition(":")[0] for finding in found} == {
        "the window ends one channel short",
        "bias is cut to an integer",
    }


def test_a_softmax_that_flushes_subnormals_is_told_so(folder):
    source = """
        import numpy as np

        def softmax(x):
            powers = np.exp(x - x.max(-1, keepdims=True))
            y = powers / powers.sum(-1, keepdims=True)
            return np.where(y < np.finfo(y.dtype).tiny, 0 * y, y)
    """
    folder.write("k.py", source)
    folder.write("s.yaml", "{op: softmax, shape: [2, 64], inputs: {x: {ramp: [0, 200]}}}")
    [finding] = folder.verify("s.yaml", "--impl=k.py", status=1)["findings"]
    assert finding["allowance"] == "flush-to-zero"


def test_a_clamped_argument_is_placed_at_its_function(folder):
    source = """
        import numpy as np

        def gate(x, z):
            return x * z / (1 + np.exp(-np.maximum(z, np.float32(-10))))
    """
    folder.write("k.py", source)
    define = "{inputs: {x: all, z: all}, outputs: {y: x * silu(z)}}"
    inputs = "{z: {uniform: [-14, 6]}}"
    folder.write("s.yaml", f"{{op: gate, define: {define}, shape: [8, 64], inputs: {inputs}}}")
    [finding] = folder.verify("s.yaml", "--impl=k.py", status=1)["findings"]
    assert finding["code"] == "activation"
    assert "only where the argument of silu(z) is -10" in finding["message"]


def test_the_second_sample_is_not_taken_for_a_size_limit(folder):
    source = """
        import numpy as np

        def modulated_layer_norm(x, scale, shift, epsilon):
            rstd = 1 / np.sqrt(x.var(-1, keepdims=True) + np.float32(epsilon))
            return (x - x.mean(-1, keepdims=True)) * rstd * (1 + scale[0]) + shift[0]
    """
    folder.write("k.py", source)
    folder.write("s.yaml", "{op: modulated_layer_norm, shape: [2, 16, 256]}")
    [finding] = folder.verify("s.yaml", "--impl=k.py", status=1)["findings"]
    assert finding["code"] == "affine"


def test_a_loop_that_stops_early_is_placed_though_its_rows_are_wrong_too(folder):
    source = """
        import numpy as np

        def rms_norm(x, gamma, epsilon):
            y = np.zeros_like(x)
            y[0] = x[-1] / np.sqrt((x[-1] ** 2).mean() + np.float32(epsilon)) * gamma
            return y
    """
    folder.write("k.py", source)
    folder.write("s.yaml", "{op: rms_norm, shape: [5, 12]}")
    [finding] = folder.verify("s.yaml", "--impl=k.py", status=1)["findings"]
    assert "the last 48 of the 60 elements of y in memory are all 0" in finding["message"]
