"""Which combinations of a matrix become cases."""

import itertools
from collections.abc import Iterator, Sequence

# Between two powers of two, where kernels change path, lie an odd size and multiples of 8 and of
# 128 that leave a remainder. The rest are the widths of models. Users' ids depend on this list.
LADDER = (
    *(1, 2, 3, 4, 6, 7, 8, 12, 15, 16, 17, 24, 31, 32, 37, 56, 63, 64, 67, 96, 100, 120, 128),
    *(131, 160, 248, 255, 256, 257, 352, 384, 512, 521, 632, 640, 768, 1023, 1024),
    *(1031, 1120, 1152, 1280, 1536, 2048, 2053, 2168, 2176, 2560, 4096, 4099, 4216, 4224, 5120),
    *(8192, 8209, 8320, 12288, 14336, 16384, 16411, 16512, 32771),
)
COMBINATIONS = ("all", "pairwise")

Choice = tuple[int, ...]  # a position in each list


def choices(lengths: Sequence[int], pairwise: bool) -> Iterator[Choice]:
    """The combinations of lists of these lengths, with the last list varying fastest."""
    if not pairwise or len(lengths) < 3:
        return itertools.product(*map(range, lengths))
    longest_first = sorted(range(len(lengths)), key=lambda key: -lengths[key])
    rows = _all_pairs([lengths[key] for key in longest_first])
    places = [longest_first.index(key) for key in range(len(lengths))]
    return iter(sorted({tuple(row[place] for place in places) for row in rows}))


def _all_pairs(lengths: Sequence[int]) -> list[list[int]]:
    """Combinations in which every two values of any two lists meet.

    It starts from the product of the first two lists, and adds one list at a time. Each row takes
    the new list's value that covers the most missing pairs, and new rows cover what is left.
    """
    rows = [list(pair) for pair in itertools.product(range(lengths[0]), range(lengths[1]))]
    for column, length in enumerate(lengths[2:], start=2):
        missing = {
            (earlier, theirs, own)
            for earlier in range(column)
            for theirs in range(lengths[earlier])
            for own in range(length)
        }

        def pairs(row: list[int], own: int) -> set[tuple[int, int, int]]:
            return {(earlier, theirs, own) for earlier, theirs in enumerate(row)}

        for row in rows:
            # Starting from another value in each row spreads those that add nothing new.
            values = [(sum(row) + step) % length for step in range(length)]
            gains = [len(pairs(row, own) & missing) for own in values]
            own = values[gains.index(max(gains))]
            missing -= pairs(row, own)
            row.append(own)
        while missing:
            own = min(missing)[2]
            row = [
                next((v for v in range(lengths[earlier]) if (earlier, v, own) in missing), 0)
                for earlier in range(column)
            ]
            missing -= pairs(row, own)
            rows.append([*row, own])
    return rows
