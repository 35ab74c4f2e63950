"""Mistakes in the saved mean and rstd of a kernel that normalizes with the right ones."""

from collections.abc import Iterator
from functools import partial

from normcheck._core.findings import Code
from normcheck._diagnose.mistakes.scene import Computation, Scene
from normcheck._ops.base.op import Mistake, Outputs
from normcheck._ops.base.steps import Steps

_RSTD_FIX = "Save the factor that the kernel multiplies by: 1 / sqrt(variance + epsilon)."
_MEAN_FIX = "Save the mean that the kernel subtracts."


def mistakes(scene: Scene, steps: Steps) -> Iterator[Mistake]:
    if "rstd" in scene.slots:
        yield from _of_rstd(scene, steps)
    if "mean" in scene.slots:
        yield from _of_mean(scene, steps)


def _of_rstd(scene: Scene, steps: Steps) -> Iterator[Mistake]:
    count, variance = steps.group.count, steps.moments.variance
    square, root = (
        ("variance", "standard deviation") if steps.op.centred else ("mean square", "RMS")
    )
    bare = partial(steps.with_epsilon, 0.0)

    def saving(source: Computation, power: float) -> Outputs:
        rstd = source()["rstd"]
        value = rstd.value**power
        return {**scene.right, "rstd": rstd.mapped(value, abs(power) * value / rstd.value)}

    wrong: dict[str, tuple[Code, Computation, float]] = {
        f"rstd holds the {square}": (Code.WRONG_STATISTICS, bare, -2),
        f"rstd holds the {square} plus epsilon": (Code.WRONG_STATISTICS, lambda: scene.right, -2),
        f"rstd holds the {root}, not its reciprocal": (
            Code.WRONG_STATISTICS,
            lambda: scene.right,
            -1,
        ),
        f"rstd holds the {root} without epsilon": (Code.WRONG_STATISTICS, bare, -1),
        "the saved rstd lacks the square root": (Code.WRONG_STATISTICS, lambda: scene.right, 2),
        "the saved rstd lacks epsilon": (Code.EPSILON, bare, 1),
    }
    if count > 1:
        unbiased = partial(steps.with_statistics, None, variance * count / (count - 1))
        wrong["the saved rstd comes from a sum divided by n - 1"] = (Code.BESSEL, unbiased, 1)
    for name, (code, source, power) in wrong.items():
        yield Mistake(code, name, _RSTD_FIX, partial(saving, source, power))


def _of_mean(scene: Scene, steps: Steps) -> Iterator[Mistake]:
    def times(factor: float) -> Outputs:
        mean = scene.right["mean"]
        return {**scene.right, "mean": mean.mapped(mean.value * factor, abs(factor))}

    def swapped() -> Outputs:
        return {**scene.right, "mean": scene.right["rstd"], "rstd": scene.right["mean"]}

    if (count := steps.group.count) > 1:
        yield Mistake(Code.WRONG_STATISTICS, "mean holds the sum", _MEAN_FIX, partial(times, count))
    yield Mistake(Code.WRONG_STATISTICS, "the saved mean is negated", _MEAN_FIX, partial(times, -1))
    if "rstd" in scene.slots:
        fix = "Check the order of the outputs."
        yield Mistake(Code.WRONG_STATISTICS, "mean and rstd are swapped", fix, swapped)
