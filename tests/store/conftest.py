import pytest

import normcheck

SPEC = """
op: layer_norm
shape: [2, 3]
matrix: {dtype: [float32, bfloat16]}
"""


@pytest.fixture
def golden(folder):
    """A golden file of two small cases, without its spec."""
    spec = folder.write("tiny.yaml", SPEC)
    [path] = normcheck.generate(spec, out=folder.path / "golden")
    spec.unlink()
    return path
