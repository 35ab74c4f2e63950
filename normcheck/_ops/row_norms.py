"""The norms over `axes`, as transformers use them: plain, fused with a neighbour, or quantizing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from normcheck._bounds.arithmetic import Arithmetic
from normcheck._bounds.norms import L2_DIVISORS
from normcheck._bounds.reduction import Reduction
from normcheck._core.boxes import Shape
from normcheck._core.case import Case
from normcheck._core.errors import CaseError
from normcheck._core.findings import Code
from normcheck._formula.evaluation import Mistake, Tensors
from normcheck._ops.base.common import (
    AXES,
    EPSILON,
    X,
    Y,
    beta,
    choice,
    gamma,
    real,
    saved_statistics,
)
from normcheck._ops.base.op import Attribute, Op, TensorSpec, axes_over

RESIDUAL = TensorSpec("residual")
RESIDUAL_OUT = TensorSpec("residual_out", fault_code=Code.RESIDUAL)
GAMMA_OFFSET = real(
    "gamma_offset", 0.0, "added to gamma: 1 gives 1 + gamma", trials=[1], minimum=None
)
VARIANT_GAMMA_OFFSET = replace(GAMMA_OFFSET, is_variant=True)
PARAM_AXES = Attribute(
    "param_axes",
    "letters",
    None,
    "those of gamma and beta, if more than `axes`, as for a gamma for each head",
    is_variant=True,
)
CODES = replace(Y, scaled_by="scale")
SCALE = TensorSpec("scale", "scales", "statistic", fault_code=Code.QUANTIZATION)
SCALING = (
    Attribute(
        "block",
        "int",
        0,
        "channels that share a scale; 0 for all of `axes`",
        minimum=0,
        trials=(128, 128, 64, 32),
    ),
    real(
        "qmax",
        None,
        "the largest value's code; by default the dtype's highest",
        trials=[112],
        minimum=1,
    ),
    real("upper", None, "a larger value saturates", trials=[2.5]),
    real("least", 0.0, "no scale is smaller", trials=[0.02]),
)
_FIXED_EPSILONS = (1e-6, 1e-7, 1e-10)  # of runtimes whose L2 norm has no such attribute


class LayerNorm(Op):
    name = "layer_norm"
    formula = "y = standardize(x, epsilon) * (gamma_offset + gamma) + beta"
    inputs = (X, gamma("axes"), beta("axes"))
    saved = saved_statistics("rest")
    attributes = (AXES, EPSILON, VARIANT_GAMMA_OFFSET, PARAM_AXES)
    backward = "layer_norm_backward"


class RmsNorm(Op):
    name = "rms_norm"
    formula = "y = rms(x, epsilon) * (gamma_offset + gamma) + beta"
    inputs = (X, gamma("axes"), beta("axes", is_variant=True))
    saved = saved_statistics("rest", centred=False)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES)
    backward = "rms_norm_backward"


class MeanStddevNorm(Op):
    name = "mean_stddev_norm"
    formula = "y = standardize(x, epsilon)"
    attributes = (AXES, replace(EPSILON, default=1e-8))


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


class AddLayerNorm(Op):
    name = "add_layer_norm"
    formula = (
        "residual_out = x + residual; "
        "y = standardize(residual_out, epsilon) * (gamma_offset + gamma) + beta"
    )
    inputs = (X, RESIDUAL, gamma("axes"), beta("axes"))
    outputs = (Y, RESIDUAL_OUT)
    saved = saved_statistics("rest")
    attributes = (AXES, EPSILON, VARIANT_GAMMA_OFFSET, PARAM_AXES)
    backward = "add_layer_norm_backward"
    backward_x = "residual_out"


class AddRmsNorm(Op):
    name = "add_rms_norm"
    formula = (
        "residual_out = x + residual; "
        "y = rms(residual_out, epsilon) * (gamma_offset + gamma) + beta"
    )
    inputs = (X, RESIDUAL, gamma("axes"), beta("axes", is_variant=True))
    outputs = (Y, RESIDUAL_OUT)
    saved = saved_statistics("rest", centred=False)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, PARAM_AXES)
    backward = "add_rms_norm_backward"
    backward_x = "residual_out"


class GatedRmsNorm(Op):
    name = "gated_rms_norm"
    formula = "y = rms(x, epsilon) * gamma * silu(z)"
    inputs = (X, TensorSpec("z", meaning="gate"), gamma("axes"))
    attributes = (
        AXES,
        EPSILON,
        choice(
            "gate",
            ("last", "first"),
            "after the norm (Qwen3-Next), or before it (Mamba 2), as rms(x * silu(z))",
            fault_code=Code.ACTIVATION,
        ),
        PARAM_AXES,
    )
    backward = "gated_rms_norm_backward"

    def written(self, attrs: Mapping[str, Any]) -> str:
        return "y = rms(x * silu(z), epsilon) * gamma" if attrs["gate"] == "first" else self.formula


class ModulatedLayerNorm(Op):
    name = "modulated_layer_norm"
    formula = "y = standardize(x, epsilon) * (1 + scale) + shift"
    inputs = (
        X,
        TensorSpec("scale", "modulation", "parameter", "gain", default_fill=("normal", 0.0, 0.5)),
        TensorSpec("shift", "modulation", "parameter", "shift"),
    )
    attributes = (
        AXES,
        EPSILON,
        choice(
            "modulation",
            ("sample", "token"),
            "scale and shift have N and the reduced axes, or all of x's",
        ),
    )
    backward = "modulated_layer_norm_backward"

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        per_token = case.attrs["modulation"] == "token"
        return "".join(a for a in case.layout.axes if per_token or a in "N" + case.attrs["axes"])


class _Quantizing(Op):
    """It takes its codes' scales from its result. G stands for the elements that share a scale."""

    outputs: tuple[TensorSpec, ...] = (CODES, SCALE)
    quantizable = False

    def group(self, case: Case, axes: str = "") -> Reduction:
        return super().group(case, axes if case.attrs["block"] else axes.replace("G", ""))

    def axes_of(self, case: Case, tensor: TensorSpec) -> str:
        if tensor is SCALE and case.attrs["block"]:
            return case.layout.axes.replace("C", "G")
        over = "rest" if tensor is SCALE else tensor.over
        return axes_over(over, case.attrs["axes"], case.layout.axes)

    def complete(self, attrs: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        if attrs["block"] and (attrs["axes"] != "C" or len(shape) < 2):
            raise CaseError("block", "blocks lie along C. Write tokens as [N, C], or in NWC.")
        return super().complete(attrs, shape)


class LayerNormQuant(_Quantizing):
    name = "layer_norm_quant"
    formula = (
        "v = standardize(x, epsilon) * gamma + beta; "
        "y = quantize(v, qmax, upper, least, G); "
        "scale = scale_of(y)"
    )
    inputs = (X, gamma("axes"), beta("axes"))
    attributes = (AXES, EPSILON, *SCALING)


class RmsNormQuant(_Quantizing):
    name = "rms_norm_quant"
    formula = (
        "v = rms(x, epsilon) * (gamma_offset + gamma); "
        "y = quantize(v, qmax, upper, least, G); "
        "scale = scale_of(y)"
    )
    inputs = (X, gamma("axes"))
    attributes = (AXES, EPSILON, GAMMA_OFFSET, *SCALING)


class AddRmsNormQuant(_Quantizing):
    name = "add_rms_norm_quant"
    formula = (
        "residual_out = x + residual; "
        "v = rms(residual_out, epsilon) * (gamma_offset + gamma); "
        "y = quantize(v, qmax, upper, least, G); "
        "scale = scale_of(y)"
    )
    inputs = (X, RESIDUAL, gamma("axes"))
    outputs = (CODES, SCALE, RESIDUAL_OUT)
    attributes = (AXES, EPSILON, GAMMA_OFFSET, *SCALING)
