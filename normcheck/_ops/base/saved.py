"""The mean and rstd that a forward pass saves for the backward one."""

import numpy as np

from normcheck._bounds.estimate import Amount, Estimate, Term
from normcheck._bounds.normalized import Normalized
from normcheck._bounds.reduction import Reduction
from normcheck._core.findings import Code
from normcheck._ops.base.op import Outputs, TensorSpec


def saved_statistics(over: str, centred: bool = True) -> tuple[TensorSpec, ...]:
    names = ("mean", "rstd") if centred else ("rstd",)
    return tuple(TensorSpec(n, over, "statistic", fault_code=Code.WRONG_STATISTICS) for n in names)


def saved_estimates(normalized: Normalized, group: Reduction) -> Outputs:
    """One value for each group."""

    def once(values: Amount) -> Amount:
        return values if isinstance(values, float) else group.per_group(values)

    moments, rstd = normalized.moments, group.per_group(normalized.rstd)
    finite = np.isfinite(group.per_group(moments.variance))
    terms = tuple(Term(name, once(error), rstd) for name, error in normalized.rstd_errors.items())
    mean, mean_terms = np.asarray(once(moments.mean)), (Term("mean", once(moments.mean_error)),)
    return {
        "mean": Estimate(mean, mean_terms, 1 / rstd, judged=finite),
        "rstd": Estimate(rstd, terms, rstd, judged=finite & np.isfinite(rstd)),
    }
