"""The ops, found by looking: each module of this package defines the op of its name."""

import importlib
import pkgutil
from functools import cache, lru_cache

from normcheck._core.case import Case, Definition
from normcheck._core.errors import NormcheckError, squash, suggest
from normcheck._ops.base.backward import Backward
from normcheck._ops.base.defined import DefinedOp
from normcheck._ops.base.op import Op

_OTHER_SPELLINGS = {
    "localresponsenorm": "lrn",
    "batchtospace": "batch_to_space_nd",
    "spacetobatch": "space_to_batch_nd",
    "meanstdnorm": "mean_stddev_norm",
    "fusedaddrmsnorm": "add_rms_norm",
}


@cache
def all_ops() -> dict[str, Op]:
    ops = {}
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        for defined in vars(module).values():
            if getattr(defined, "name", "") == found.name:
                ops[found.name] = defined() if isinstance(defined, type) else defined
    return ops


def find_op(text: str) -> Op | None:
    """The op that `text` is a spelling of: LayerNorm, layernorm, layer_normalization."""
    ops = all_ops()
    if text in ops:
        return ops[text]
    spelling = squash(text).replace("normalization", "norm").replace("normalisation", "norm")
    names = {squash(name): name for name in ops} | _OTHER_SPELLINGS
    return ops.get(names.get(spelling, ""))


def get_op(text: str) -> Op:
    op = find_op(text)
    if op is None:
        raise NormcheckError(f"unknown op '{text}'. {suggest(text, all_ops())}")
    return op


def op_name(text: str) -> str:
    return get_op(text).name


def op_for(case: Case) -> Op:
    return get_op(case.op) if case.define is None else defined_op(case.op, case.define)


@lru_cache(maxsize=256)
def defined_op(name: str, definition: Definition) -> Op:
    forward = DefinedOp(name, definition)
    return Backward(forward, name) if definition.backward else forward
