"""The ops, found by looking: each subclass of `Op` with a `name`, in any module of this folder."""

import difflib
import importlib
import pkgutil
from functools import cache, lru_cache

from normcheck._core.case import Case, Definition
from normcheck._core.errors import NormcheckError, squash
from normcheck._ops.base.backward import Backward
from normcheck._ops.base.defined import DefinedOp
from normcheck._ops.base.op import Op

OTHER_OPS = (
    "For any other op, write its formula under `define` in a spec, or give its torch reference: "
    "normcheck.verify(impl=kernel, reference=reference, example=(x, w))."
)
_TYPO_SIMILARITY = 0.75  # below this, two names share no more than a word such as "norm"
_OTHER_SPELLINGS = {
    "localresponsenorm": "lrn",
    "batchtospace": "batch_to_space_nd",
    "spacetobatch": "space_to_batch_nd",
    "meanstdnorm": "mean_stddev_norm",
    "fusedaddrmsnorm": "add_rms_norm",
}


@cache
def all_ops() -> dict[str, Op]:
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    classes = {each for module in modules for each in vars(module).values() if type(each) is type}
    ops = [each() for each in classes if issubclass(each, Op) and hasattr(each, "name")]
    ops += [Backward(op, op.backward) for op in ops if op.backward]
    return {op.name: op for op in sorted(ops, key=lambda op: op.name)}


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
        near = difflib.get_close_matches(text.casefold(), all_ops(), n=1, cutoff=_TYPO_SIMILARITY)
        hint = f"Did you mean '{near[0]}'?" if near else "`normcheck list` shows the built-in ones."
        raise NormcheckError(f"unknown op '{text}'. {hint} {OTHER_OPS}")
    return op


def op_name(text: str) -> str:
    return get_op(text).name


def op_for(case: Case) -> Op:
    return get_op(case.op) if case.define is None else defined_op(case.op, case.define)


@lru_cache(maxsize=256)
def defined_op(name: str, definition: Definition) -> Op:
    forward = DefinedOp(name, definition)
    return Backward(forward, name) if definition.backward else forward
