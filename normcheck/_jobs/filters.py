"""Choosing among cases. A filter selects cases and never changes one."""

import re
import zlib
from collections.abc import Iterable, Sequence

from normcheck._core.dtypes import parse_dtype
from normcheck._core.errors import NormcheckError
from normcheck._core.layouts import meanings
from normcheck._core.patterns import Pattern
from normcheck._jobs.entries import CaseEntry
from normcheck._jobs.settings import Settings
from normcheck._ops import get_op


def named_ops(by: Settings, entries: Iterable[CaseEntry]) -> set[str]:
    """Those of --op, in their own spelling. The cases may have ops of the user's own."""
    known = {entry.op for entry in entries} if by.op else ()
    return {op if op in known else get_op(op).name for op in by.op}


def filter_entries(entries: Sequence[CaseEntry], by: Settings) -> list[CaseEntry]:
    """The entries that fit one value of each filter that is given, and no --skip."""
    ops = named_ops(by, entries)
    dtypes = {parse_dtype(dtype).name for dtype in by.dtype}
    layouts = {name for spelling in by.layout for name in meanings(spelling)}
    wanted, skipped = ([Pattern.containing(text) for text in texts] for texts in (by.k, by.skip))
    ids = set(by.case)
    if by.max_elements is not None and by.max_elements < 1:
        raise NormcheckError(f"--max-elements takes 1 or more, not {by.max_elements}.")
    return [
        entry
        for entry in entries
        if (not ops or entry.op in ops)
        and (not dtypes or entry.dtype in dtypes)
        and (not layouts or entry.layout in layouts)
        and (not wanted or any(pattern.matches(entry.id) for pattern in wanted))
        and (not ids or entry.id in ids)
        and (by.max_elements is None or entry.elements <= by.max_elements)
        and not any(pattern.matches(entry.id) for pattern in skipped)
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
