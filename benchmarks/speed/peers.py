"""What a team would write without normcheck. Run as `python peers.py NAME ARGUMENTS`."""

import sys

import numpy as np


def instance_norm(x, gamma, beta, epsilon, out):
    """Plane by plane, so that the kernel's memory is its input and its output."""
    for n, c in np.ndindex(x.shape[:2]):
        centred = x[n, c] - x[n, c].mean()
        out[n, c] = centred / np.sqrt(np.mean(centred**2) + epsilon) * gamma[c] + beta[c]


def test_by_hand():
    """The usual test: a few hundred shapes of normal data, against a reference in float64."""
    from layer_norms import layer_norm

    random = np.random.default_rng(0)
    widths = [*range(2, 72), *(2**power + step for power in range(7, 13) for step in range(-2, 3))]
    for rows in (1, 3, 16, 67):
        for width in widths:
            x = random.standard_normal((rows, width), np.float32)
            gamma, beta = random.random((2, width), np.float32)
            expected = layer_norm(x.astype(np.float64), gamma, beta, 1e-5, {})
            np.testing.assert_allclose(layer_norm(x, gamma, beta, 1e-5, {}), expected, 1e-3, 1e-4)


def verify_by_hand(golden, stem):
    import h5py
    from layer_norms import layer_norm

    with h5py.File(golden) as file:
        for case in file[stem].values():
            actual = layer_norm(*(case[name][...] for name in ("x", "gamma", "beta")), 1e-5, {})
            np.testing.assert_allclose(actual, case["expected.y"][...], rtol=1e-4, atol=1e-5)


def diff_by_hand(first, second):
    from safetensors.numpy import load_file

    a, b = load_file(first), load_file(second)
    assert a.keys() == b.keys()
    assert all(np.allclose(a[name], b[name], rtol=0, atol=1e-4) for name in a)


def generate_by_hand(path, *sizes):
    import h5py

    random, shape = np.random.default_rng(0), tuple(map(int, sizes))
    x = random.standard_normal(shape, np.float32)
    gamma, beta = random.random((2, shape[1], 1, 1), np.float32)
    wide = x.astype(np.float64)
    mean, variance = wide.mean((2, 3), keepdims=True), wide.var((2, 3), keepdims=True)
    y = (wide - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    with h5py.File(path, "w") as file:
        file.update(x=x, gamma=gamma, beta=beta, y=y)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
