"""Kernels at the limits that their platforms permit pass with the allowance; faults do not."""

import pytest

KERNELS = """
import numpy as np

F32 = np.float32

def off(exact, ulps):
    '''The float32 that lies farthest from `exact` on one side, within so many ulps.'''
    exact = np.asarray(exact, "f8")
    limit = np.abs(exact) + ulps * np.spacing(np.abs(exact).astype(F32)).astype("f8")
    near = limit.astype(F32)
    beyond = (near - limit) * ulps > 0
    inside = np.where(beyond, np.nextafter(near, np.abs(exact).astype(F32)), near)
    normal = np.isfinite(inside) & (inside > 1e-37)
    return np.where(normal, np.copysign(inside, exact), exact).astype(F32)

class Exact:
    def __init__(self, side):
        self.side = side
    def divide(self, a, b, side=1):
        return F32(a) / F32(b)
    def by_root(self, a, square):
        return a / np.sqrt(square)
    def power(self, base, exponent):
        return base ** F32(exponent)
    def exp(self, a):
        return np.exp(a)

class OpenCL(Exact):
    def divide(self, a, b, side=1):
        return off(np.asarray(a, "f8") / b, 2.5 * side * self.side)
    def by_root(self, a, square):
        return self.divide(a, off(np.sqrt(square.astype("f8")), -3 * self.side))
    def power(self, base, exponent):
        return off(base.astype("f8") ** F32(exponent), -16 * self.side)
    def exp(self, a):
        return off(np.exp(a.astype("f8")), -3 * self.side)

class Vulkan(OpenCL):
    def by_root(self, a, square):
        return self.divide(a, self.divide(1, off(square.astype("f8") ** -0.5, 2 * self.side), -1))
    def power(self, base, exponent):
        exact = np.log2(base.astype("f8"))
        near_one = exact - self.side * (2.0**-21 - 2.0**-24)
        far = off(exact, -3 * self.side * np.sign(exact))
        product = F32(exponent) * np.where(abs(exact) <= 1, near_one, far).astype(F32)
        return off(np.exp2(product.astype("f8")), -(3 + 2 * abs(product)) * self.side)
    def exp(self, a):
        return off(np.exp(a.astype("f8")), -(3 + 2 * abs(a)) * self.side)

class Neon(Exact):
    def by_root(self, a, square):
        '''vrsqrte as Arm's manual defines it, and one vrsqrts.'''
        fraction, exponent = np.frexp(square.astype("f8"))
        odd = exponent % 2
        steps = np.where(odd, 512, 256)
        middle = (np.floor(fraction / (1 + odd) * steps) + 0.5) / steps
        estimate = F32(np.ldexp(np.rint(256 / np.sqrt(middle)) / 256, -(exponent + odd) // 2))
        return a * (estimate * ((3 - square * estimate * estimate) / 2))

def platform(options):
    return globals()[options["platform"]](int(options.get("side", 1)))

def standardize(x, epsilon, options, centred=True):
    math, n, fault = platform(options), x.shape[-1], options.get("fault")
    if centred:
        x = x - math.divide(x.sum(-1, keepdims=True), n)
    square = math.divide((x * x).sum(-1, keepdims=True), n - (fault == "bessel"), -1)
    return math.by_root(x, square + F32(epsilon)) * F32(1.003 if fault == "gain" else 1)

def rms_norm(x, gamma, epsilon, options):
    return standardize(x, epsilon, options, centred=False) * gamma

def layer_norm(x, gamma, beta, epsilon, options):
    return standardize(x, epsilon, options) * gamma + beta

def instance_norm(x, gamma, beta, epsilon, activation, options):
    math, y = platform(options), standardize(x, epsilon, options) * gamma[:, None] + beta[:, None]
    return math.divide(y, 1 + math.exp(-y))

def lrn(x, size, alpha, beta, bias, before, options):
    math, padded = platform(options), np.pad(x * x, [(0, 0), (before, size - 1 - before)])
    sums = sum(padded[:, start : start + x.shape[1]] for start in range(size))
    return math.divide(x, math.power(F32(bias) + math.divide(alpha, size, -1) * sums, beta))
"""
NORMS = """
op: rms_norm
shape: [400, 4]
matrix: {C: [2, 5, 64, 1000]}
---
op: layer_norm
shape: [400, 4]
matrix: {C: [2, 5, 64, 1000], x: [{normal: [0, 1]}, {normal: [30, 1]}]}
"""
OTHERS = """
op: instance_norm
shape: [100, 4, 3]
attrs: {activation: silu}
inputs: {gamma: {uniform: [1, 9]}}
---
op: lrn
shape: [400, 8]
attrs: {size: 3, alpha: 1}
matrix: {beta: [0.1, 0.75, 3], x: [{normal: [0, 0.3]}, {normal: [0, 1000]}]}
"""
FIXED_POINT = """
import numpy as np

def layer_norm(x, gamma, beta, epsilon, quantization, options):
    '''Sums in integers, a multiplier of 12 bits, and a final shift that floors.'''
    codes, n, out = x.astype(np.int64), x.shape[-1], quantization["y"]
    centred = codes * n - codes.sum(-1, keepdims=True)
    floor = epsilon * (n / quantization["x"]["scale"]) ** 2
    spread = (centred * centred).sum(-1, keepdims=True) // n
    fraction, exponent = np.frexp(gamma / out["scale"] / np.sqrt(spread + floor))
    shift = (12 - exponent).astype(np.int64)
    bias = np.rint(np.ldexp(beta / out["scale"] + 0.1, shift)).astype(np.int64)
    y = (centred * np.rint(fraction * 4096).astype(np.int64) + bias) >> shift
    return np.clip(y + out["zero_point"] + int(options["slip"]), -127, 127).astype(np.int8)
"""


def verify(folder, spec, options, *flags, status):
    folder.write("kernels.py", KERNELS)
    words = (word for option in options.split() for word in ("--impl-option", option))
    spec = folder.write("s.yaml", spec)
    return folder.verify(spec, "--impl", "kernels.py", *words, *flags, status=status)


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("platform", ["OpenCL", "Vulkan"])
def test_a_conforming_gpu_kernel(folder, platform, side):
    spec, options = f"{NORMS}---{OTHERS}", f"platform={platform} side={side}"
    cases = verify(folder, spec, options, status=1)["cases"]
    assert all("relaxed-math" in case["meets"] for case in cases)
    verify(folder, spec, options, "--allow", "relaxed-math", status=0)


def test_a_neon_root_with_one_newton_step(folder):
    verify(folder, NORMS, "platform=Neon", status=1)
    verify(folder, NORMS, "platform=Neon", "--allow", "rsqrt-bits=18", status=1)
    report = verify(folder, NORMS, "platform=Neon", "--allow", "rsqrt-bits=15", status=0)
    assert report["model"] == "rsqrt-bits=15"


@pytest.mark.parametrize("fault", ["gain", "bessel"])
def test_faults_fail_every_case_under_all_of_them(folder, fault):
    flags = ("--allow", "relaxed-math,rsqrt-bits=15,steps=1,truncation")
    spec = NORMS.replace("[30, 1]", "[1, 1]")
    report = verify(folder, spec, f"platform=Exact fault={fault}", *flags, status=1)
    assert {case["status"] for case in report["cases"]} == {"fail"}


def test_a_fixed_point_kernel_within_one_step(folder):
    folder.write("kernels.py", FIXED_POINT)
    scales = "{x: {scale: 0.1}, y: {scale: 0.02}}"
    spec = f"{{op: layer_norm, dtype: int8, shape: [64, 96], quantization: {scales}}}"
    run = (folder.write("s.yaml", spec), "--impl", "kernels.py", "--impl-option")
    folder.verify(*run, "slip=0", status=1)
    folder.verify(*run, "slip=0", "--allow", "steps=1", status=0)
    folder.verify(*run, "slip=-1", "--allow", "steps=1", status=1)
    folder.verify(*run, "slip=-1", "--allow", "steps=2", status=0)
    wide = folder.verify(*run, "slip=0", "--allow", "steps=100", status=2)
    assert wide["cases"][0]["status"] == "inconclusive"


SOFTMAXES = """
import numpy as np

def softmax(x):
    d = x.astype("f4") - x.max(-1, keepdims=True)
    e = %s
    return (e / e.sum(-1, keepdims=True)).astype(x.dtype)
"""
TEN_BITS = "(np.exp(d).view('u4') & 0xFFFFE000).view('f4')"


@pytest.mark.parametrize(
    ("exp", "enough", "too_little"),
    [
        (TEN_BITS, "exp-bits=10", "exp-bits=14"),
        (TEN_BITS, "softmax:float32:exp-bits=10", "float16:exp-bits=10"),
        (TEN_BITS, "softmax:exp-bits=10", "log_softmax:exp-bits=10"),
        ("np.exp(np.maximum(d, -30))", "floor=1e-13", "floor=1e-15"),
    ],
)
def test_an_approximate_exponential_needs_its_allowance(folder, exp, enough, too_little):
    folder.write("s.yaml", "{op: softmax, shape: [2, 64], inputs: {x: {ramp: [0, 80]}}}")
    folder.write("k.py", SOFTMAXES % exp)
    for allowance, status in (enough, 0), (too_little, 1):
        folder.run("verify", "s.yaml", "--impl=k.py", "--allow", allowance, status=status)
