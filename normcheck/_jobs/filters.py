"""Choosing among cases. A filter selects cases and never changes one."""

import re
import zlib
from collections.abc import Sequence
from functools import cache

from normcheck._core.dtypes import parse_dtype
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import parse_layout
from normcheck._core.patterns import Pattern
from normcheck._jobs.entries import CaseEntry
from normcheck._ops import get_op


def filter_entries(
    entries: Sequence[CaseEntry],
    ops: Sequence[str],
    dtypes: Sequence[str],
    layouts: Sequence[str],
    patterns: Sequence[str],
    ids: Sequence[str],
) -> list[CaseEntry]:
    """The entries that fit one value of each filter that is given."""
    op_names = {get_op(op).name for op in ops}
    dtype_names = {parse_dtype(dtype).name for dtype in dtypes}
    for layout in layouts:
        parse_layout(layout)
    parts = [Pattern.containing(pattern) for pattern in patterns]
    whole_ids = set(ids)
    return [
        entry
        for entry in entries
        if (not ops or entry.op in op_names)
        and (not dtypes or entry.dtype in dtype_names)
        and (not layouts or any(_is_layout(entry.layout, layout) for layout in layouts))
        and (not parts or any(part.matches(entry.id) for part in parts))
        and (not ids or entry.id in whole_ids)
    ]


def take_shard(entries: Sequence[CaseEntry], shard: str) -> list[CaseEntry]:
    """Shard I/N, in spec order. The N shards hold each case once, in equal numbers."""
    numbers = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard.strip())
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise NormcheckError(f"--shard takes I/N with I from 1 to N, such as 2/4, not '{shard}'.")
    # Dealt in spec order, a matrix of two dtypes would give two shards one dtype each.
    shuffled = sorted((entry.id for entry in entries), key=lambda id: (_scramble(id), id))
    dealt = set(shuffled[int(numbers[1]) - 1 :: int(numbers[2])])
    return [entry for entry in entries if entry.id in dealt]


def _scramble(case_id: str) -> int:
    return zlib.crc32(case_id.encode(errors="replace"))


@cache
def _is_layout(name: str, spelling: str) -> bool:
    """`channels_last` is NHWC for one case and NDHWC for another."""
    layout = parse_layout(name)
    try:
        return parse_layout(spelling, len(layout.axes)) == layout
    except NormcheckError:
        return False
