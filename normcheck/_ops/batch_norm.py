from normcheck._ops.base.common import (
    ACTIVATION,
    EPSILON,
    X,
    beta,
    channel_mean,
    channel_variance,
    gamma,
)
from normcheck._ops.base.formula import PER_CHANNEL, FormulaOp
from normcheck._ops.base.op import Attribute


class BatchNorm(FormulaOp):
    name = "batch_norm"
    formula = "y = standardize_by(x, mean, var, epsilon) * gamma + beta"
    grouping = PER_CHANNEL
    inputs = (X, channel_mean("mean"), channel_variance("var"), gamma("C"), beta("C"))
    attributes = (
        EPSILON,
        Attribute("momentum", "float", 0.9, "has no effect at inference", inert=True),
        *ACTIVATION,
    )
    min_rank = 2
