import math
from collections.abc import Callable, Iterator

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.moments import Moments
from normcheck._bounds.normalized import Normalized, divide
from normcheck._core.case import Case
from normcheck._core.dtypes import Array
from normcheck._core.findings import Code
from normcheck._ops.base.common import AXES, X
from normcheck._ops.base.normalization import OverAxes
from normcheck._ops.base.op import Attribute, Mistake, Scales, Tensors

_DIVISORS: dict[str, Callable[[Array, float], Array]] = {
    "max_norm": lambda squares, epsilon: np.maximum(np.sqrt(squares), epsilon),
    "max_square": lambda squares, epsilon: np.sqrt(np.maximum(squares, epsilon)),
    "add": lambda squares, epsilon: np.sqrt(squares + epsilon),
}
_FIXED_EPSILONS = (1e-6, 1e-7, 1e-10)  # of runtimes whose op has no such attribute


class L2Norm(OverAxes):
    name = "l2_norm"
    formula = "y = x / max(sqrt(sum(x^2)), epsilon), over axes"
    inputs = (X,)
    attributes = (
        AXES,
        Attribute(
            "epsilon",
            "float",
            1e-12,
            "keeps the divisor above zero",
            minimum=0,
            usual=3e-4,
            trials=({"epsilon": None},),
        ),
        Attribute(
            "epsilon_mode",
            "choice",
            "max_norm",
            "the divisor: max(sqrt(S), epsilon), sqrt(max(S, epsilon)) or sqrt(S + epsilon)",
            tuple(_DIVISORS),
            trials=({"epsilon_mode": "max_square"}, {"epsilon_mode": "add"}),
        ),
    )
    centred = False
    averages = False

    def normalize(self, case: Case, moments: Moments, arithmetic: Arithmetic) -> Normalized:
        divisor, epsilon = _DIVISORS[case.attrs["epsilon_mode"]], case.attrs["epsilon"]
        count, kept = self.group(case).count, arithmetic.statistics_type
        squares = moments.variance * count
        tiny = arithmetic.underflow(kept)
        error = moments.variance_error * count + arithmetic.statistics_unit * squares + tiny
        slack = 2 * arithmetic.unit + arithmetic.statistics_unit
        least = divisor(np.maximum(squares - error, 0), max(epsilon - tiny, 0)) * (1 - slack)
        largest = np.where(squares + error < kept.highest, squares + error, np.inf)
        most = divisor(largest, epsilon + tiny) * (1 + slack)
        return divide(moments, (divisor(squares, epsilon), least, most), epsilon, arithmetic)

    def data_scales(self, case: Case) -> Scales:
        """The faint spread is below the floor under the norm; a spike lifts a group above it."""
        floor = float(_DIVISORS[case.attrs["epsilon_mode"]](np.zeros(()), case.attrs["epsilon"]))
        return Scales(faint=floor / 2 / math.sqrt(self.group(case).count) or 0.01)

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        own = case.attrs["epsilon_mode"]
        for mode in _DIVISORS:
            if mode != own:
                name = f"epsilon is applied as in epsilon_mode {mode}"
                fix = "Apply epsilon as the case's epsilon_mode says, or set that in your spec."
                yield Mistake(
                    Code.EPSILON,
                    name,
                    fix,
                    self.with_attrs(case, tensors, arithmetic, epsilon_mode=mode),
                )
        for fixed in _FIXED_EPSILONS if own != "add" else ():
            added = self.with_attrs(case, tensors, arithmetic, epsilon_mode="add", epsilon=fixed)
            name = f"a fixed epsilon of {fixed:g} is added under the root"
            yield Mistake(Code.EPSILON, name, "Use the case's epsilon and epsilon_mode.", added)
