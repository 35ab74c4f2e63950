"""The L2 norm, with the three ways in which libraries keep its divisor from zero."""

import math
from collections.abc import Iterator

import numpy as np

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.norms import L2_DIVISORS
from normcheck._core.case import Case
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Tensors
from normcheck._ops.base.common import AXES, choice, real
from normcheck._ops.base.op import Op, Scales

_FIXED_EPSILONS = (1e-6, 1e-7, 1e-10)  # of runtimes whose op has no such attribute


class L2Norm(Op):
    name = "l2_norm"
    formula = "y = l2(x, epsilon, epsilon_mode)"
    fixed_output = (-1, 1)
    attributes = (
        AXES,
        real("epsilon", 1e-12, "keeps the divisor above zero", trials=(3e-4, 1e-6)),
        choice(
            "epsilon_mode",
            tuple(L2_DIVISORS),
            "with S the sum of the squares, x is divided by max(sqrt(S), epsilon), "
            "sqrt(max(S, epsilon)) or sqrt(S + epsilon)",
        ),
    )
    backward = "l2_norm_backward"

    def data_scales(self, case: Case) -> Scales:
        """Make faint data so small that the norm of a group is half of the least divisor.

        Epsilon then decides the result, unless a spike lifts the group above that floor. If
        epsilon is 0 there is no floor, and the usual spread of 0.01 serves.
        """
        floor = float(L2_DIVISORS[case.attrs["epsilon_mode"]](np.zeros(()), case.attrs["epsilon"]))
        return Scales(faint=floor / 2 / math.sqrt(self.group(case).count) or 0.01)

    def mistakes(self, case: Case, tensors: Tensors, arithmetic: Arithmetic) -> Iterator[Mistake]:
        own = case.attrs["epsilon_mode"]
        for mode in (mode for mode in L2_DIVISORS if mode != own):
            other = self.with_attrs(case, tensors, arithmetic, epsilon_mode=mode)
            fix = "Apply epsilon as the case's epsilon_mode says, or set that in your spec."
            yield Mistake(Code.EPSILON, f"epsilon is applied as in epsilon_mode {mode}", fix, other)
        for fixed in _FIXED_EPSILONS if own != "add" else ():
            added = self.with_attrs(case, tensors, arithmetic, epsilon_mode="add", epsilon=fixed)
            name = f"a fixed epsilon of {fixed:g} is added under the root"
            yield Mistake(Code.EPSILON, name, "Use the case's epsilon and epsilon_mode.", added)
        yield from super().mistakes(case, tensors, arithmetic)
