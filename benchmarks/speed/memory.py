"""Memory where one sum is far larger than a box, and `assert_correct` beside torch."""

from collections.abc import Iterator
from pathlib import Path

from .measure import NORMCHECK, Line, peak_mebibytes, race_in_process, ratio

KERNELS = Path(__file__).with_name("flat_kernels.py")
BACKWARD = "op: layer_norm_backward\nshape: [8192, 4096]\ndtype: bfloat16"
BACKWARD_TENSORS = 3 * 64  # MiB of x, dy and dx
LONG_SUMS = {
    "batch_norm_train, groups of 13M": "op: batch_norm_train\nshape: [128, 3, 320, 320]",
    "group_norm, groups of 21M": "op: group_norm\nshape: [1, 40, 1024, 1024]\nattrs: {groups: 2}",
    "layer_norm, a hard row of 40M": "op: layer_norm\nshape: [1, 40000000]\ndata: mixed",
    "layer_norm_backward, 8192 x 4096": BACKWARD,
}


def long_sums(rounds: int) -> Iterator[Line]:
    for what, spec in LONG_SUMS.items():
        Path("long.yaml").write_text(spec)
        generate = (*NORMCHECK, "generate", "long.yaml", "--out", ".")
        yield f"generate {what}, MiB", peak_mebibytes(generate), 400, ""
    for what, kernels, status in (("passes", "sound", 0), ("is diagnosed", "faulty", 1)):
        verify = (*NORMCHECK, "verify", "long.h5", "--impl", f"{KERNELS}:{kernels}")
        beside = peak_mebibytes(verify, status) - BACKWARD_TENSORS
        yield f"verify it: {what}, MiB beside x, dy, dx", beside, 400, ""


def assertion(rounds: int) -> Iterator[Line]:
    """In this process, and in processor time with one thread each."""
    import torch

    from normcheck import assert_correct

    torch.set_num_threads(1)
    torch.manual_seed(0)
    x, gamma, beta = (torch.randn(shape).bfloat16() for shape in ((2048, 4096), 4096, 4096))
    y = torch.layer_norm(x, [4096], gamma, beta)

    def ours() -> None:
        assert_correct("layer_norm", y, x=x, gamma=gamma, beta=beta)

    def peer() -> None:
        exact = torch.layer_norm(x.double(), [4096], gamma.double(), beta.double())
        torch.testing.assert_close(y, exact.bfloat16())

    times = race_in_process(ours, peer, rounds=4 * rounds)
    yield ratio("assert_correct, time / torch's in float64", times, 1.5)
