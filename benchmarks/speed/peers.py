"""What a team would write without normcheck. Run as `python peers.py NAME ARGUMENTS`."""

import sys

import h5py
import numpy as np


def batch_norm(x, mean, var, gamma, beta, epsilon):
    mean, var, gamma, beta = (values[:, None, None] for values in (mean, var, gamma, beta))
    return (x - mean) / np.sqrt(var + np.float32(epsilon)) * gamma + beta


def instance_norm(x, gamma, beta, epsilon, out):
    """Plane by plane, so that the kernel's memory is its input and its output."""
    for n, c in np.ndindex(x.shape[:2]):
        centred = x[n, c] - x[n, c].mean()
        out[n, c] = centred / np.sqrt(np.mean(centred**2) + epsilon) * gamma[c] + beta[c]


def verify_by_hand(golden, stem):
    with h5py.File(golden) as file:
        for case in file[stem].values():
            inputs = {name: case[name][...] for name in ("x", "mean", "var", "gamma", "beta")}
            actual = batch_norm(**inputs, epsilon=1e-5)
            np.testing.assert_allclose(actual, case["expected.y"][...], rtol=1e-4, atol=1e-5)


def generate_by_hand(path, *sizes):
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
