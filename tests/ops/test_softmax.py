import pytest

KERNELS = """
import types
import numpy as np

def _rows(x):
    return x.reshape(-1, x.shape[-1]).astype(np.float32)

def _blocks(x):
    # Online: a running maximum and sum in each of 4 lanes, which are merged at the end.
    padded = np.pad(x, ((0, 0), (0, -x.shape[1] % 4)), constant_values=-np.inf)
    top, total = np.full((len(x), 4), np.float32(-3e38)), np.zeros((len(x), 4), np.float32)
    for block in np.split(padded, padded.shape[1] // 4, 1):
        higher = np.maximum(top, block)
        top, total = higher, total * np.exp(top - higher) + np.exp(block - higher)
    largest = top.max(1, keepdims=True)
    return largest + np.log((total * np.exp(top - largest)).sum(1, keepdims=True))

def _base_two(x):
    c = np.float32(1.4426950408889634)
    powers = np.exp2(x * c - x.max(1, keepdims=True) * c)
    return powers * (1 / powers.sum(1, keepdims=True))

def _shares(x, shift=True):
    powers = np.exp(x - shift * x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)

def _kernels(shares):
    def softmax(x):
        with np.errstate(all="ignore"):
            return shares(_rows(x)).astype(x.dtype).reshape(x.shape)
    return types.SimpleNamespace(softmax=softmax)

def _log_online(x):
    return (_rows(x) - _blocks(_rows(x))).astype(x.dtype).reshape(x.shape)

online = _kernels(lambda x: np.exp(x - _blocks(x)))
online.log_softmax = _log_online
base_two = _kernels(_base_two)
zeros = _kernels(np.zeros_like)
unshifted = _kernels(lambda x: _shares(x, shift=False))
unmasked = _kernels(lambda x: _shares(np.pad(x, ((0, 0), (0, -x.shape[1] % 8))))[:, : x.shape[1]])
"""
SPEC = """
op: softmax
shape: [9, 8]
data: hard
matrix: {C: [5, 67, 1031], dtype: [float32, bfloat16]}
"""


@pytest.fixture
def kernels(folder):
    folder.write("k.py", KERNELS)
    folder.write("s.yaml", SPEC)
    return folder


def test_online_and_base_two_forms_pass(kernels):
    cases = ("s.yaml", "--suite=standard", "--max-elements=20000")
    kernels.run("verify", *cases, "--impl", "k.py:online", status=0)
    kernels.run("verify", *cases, "--impl", "k.py:base_two", status=0)


def test_zeros_fail_although_every_answer_is_tiny(kernels):
    kernels.write("s.yaml", "{op: softmax, shape: [2, 8192], dtype: bfloat16}")
    [finding] = kernels.verify("s.yaml", "--impl", "k.py:zeros", status=1)["findings"]
    assert finding["code"] != "unwritten"  # the kernel did write its zeros


@pytest.mark.parametrize(
    ("kernel", "code", "words"),
    [
        ("unshifted", "overflow", "the maximum is not subtracted"),
        ("unmasked", "tail", "the tail is not masked"),
    ],
)
def test_the_usual_faults_are_named(kernels, kernel, code, words):
    [finding] = kernels.verify("s.yaml", "--impl", f"k.py:{kernel}", status=1)["findings"]
    assert finding["code"] == code and words in finding["message"]
