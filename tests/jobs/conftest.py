import pytest

SPEC = """
op: rms_norm
shape: [3, 8]
matrix:
  dtype: [float32, float16]
  C: [4, 8, 9]
"""

# Sound; the other objects differ from it in one way each.
KERNELS = """
import types
import numpy as np

def rms_norm(x, gamma, epsilon):
    wide = x.astype(np.float32)
    root = np.sqrt((wide * wide).mean(-1, keepdims=True) + np.float32(epsilon))
    return (wide / root * gamma.astype(np.float32)).astype(x.dtype)

def variant(when, instead):
    def kernel(x, gamma, epsilon):
        y = rms_norm(x, gamma, epsilon)
        return instead(y) if when(x) else y
    return types.SimpleNamespace(rms_norm=kernel)

def refuse(y):
    raise NotImplementedError("not yet")

wrong_tail = variant(lambda x: x.shape[-1] == 9, lambda y: y * y.dtype.type(1.5))
raises = variant(lambda x: x.shape[-1] == 9, lambda y: {}["oops"])
no_half = variant(lambda x: x.dtype == np.float16, refuse)
nothing = variant(lambda x: True, refuse)
"""


@pytest.fixture
def project(folder, monkeypatch):
    """The current folder, with a spec of six cases and kernels for it."""
    folder.write("specs/rms.yaml", SPEC)
    folder.write("kernels.py", KERNELS)
    monkeypatch.chdir(folder.path)
    return folder
