"""The other commands, the pytest plugin and the Python calls. These have peers, but no targets."""

import sys
from collections.abc import Iterator
from pathlib import Path

from .daily import KERNEL, VERIFY, write_golden
from .measure import NORMCHECK, Line, race, race_in_process, ratio

CASES = ("--suite", "standard", "--op", "layer_norm", "--dtype", "float32")

PARAMETRIZED_TEST = """
import h5py, numpy as np, pytest, runpy

layer_norm = runpy.run_path({kernel!r})["layer_norm"]
cases = h5py.File("many.h5")["many"]

@pytest.mark.parametrize("name", cases)
def test_layer_norm(name):
    case = cases[name]
    actual = layer_norm(*(case[name][...] for name in ("x", "gamma", "beta")), 1e-5, {{}})
    np.testing.assert_allclose(actual, case["expected.y"][...], rtol=1e-4, atol=1e-5)
"""


def commands(rounds: int) -> Iterator[Line]:
    """No other tool does these jobs, so each is set against `verify` of the same cases."""
    Path("one.yaml").write_text("op: layer_norm\nshape: [64, 768]\n")
    Path("own.yaml").write_text("op: layer_norm\ncases: standard\n")
    small = (*CASES, "--max-elements", "4096")
    for what, command, cases in (
        ("show", ("show", "one/layer_norm", "--impl", KERNEL), ("one.yaml",)),
        ("explain", ("explain", "one/layer_norm"), ("one.yaml",)),
        ("generate", ("generate", "--out", "."), ("own.yaml",)),
        ("audit", ("audit",), ("own.yaml",)),
        ("export", ("export",), CASES),
        ("export --format c", ("export", "--format", "c", "--out", "c"), small),
    ):
        peer = (*VERIFY, *cases, "--allow-unsupported")
        times = race((*NORMCHECK, *command, *cases), peer, rounds=rounds, removing="*.h5")
        yield ratio(f"{what}, time / verify's", times)


def plugin(rounds: int) -> Iterator[Line]:
    golden = write_golden("many", 2000)
    Path("by_hand.py").write_text(PARAMETRIZED_TEST.format(kernel=str(KERNEL)))
    pytest = (sys.executable, "-m", "pytest", "-q")
    ours = (*pytest, f"--normcheck-target={golden}", f"--normcheck-impl={KERNEL}")
    times = race(ours, (*pytest, "by_hand.py"), rounds=rounds)
    yield ratio("pytest on 2,000 cases, time / a parametrized test's", times)


def calls(rounds: int) -> Iterator[Line]:
    import torch

    import normcheck

    torch.set_num_threads(1)
    torch.manual_seed(0)
    x, w = torch.randn(4, 64), torch.randn(64)

    def reference(x, w):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * w

    def kernel(x, w):
        return torch.rms_norm(x, w.shape, w, 1e-6)

    def by_hand(x=x, w=w):
        torch.testing.assert_close(kernel(x, w), reference(x.double(), w.double()).float())

    def by_op():
        normcheck.assert_correct("rms_norm", kernel(x, w), x=x, gamma=w, epsilon=1e-6)

    def by_reference():
        normcheck.assert_correct(reference, kernel(x, w), x=x, w=w)

    *ours, peer = race_in_process(by_op, by_reference, by_hand, rounds=100 * rounds)
    yield ratio("assert_correct on 4 x 64, time / assert_close's", [ours[0], peer])
    yield ratio("the same with a reference", [ours[1], peer])

    def verify():
        report = normcheck.verify(impl=kernel, reference=reference, example=(x, w))
        report.assert_passed()
        return report

    shapes = [result.case.shape for result in verify().cases]

    def loop():
        for shape in shapes:
            by_hand(torch.randn(shape), torch.randn(shape[-1]))

    times = race_in_process(verify, loop, rounds=rounds)
    yield ratio("verify a reference, time / a loop over its shapes", times)
