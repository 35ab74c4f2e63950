"""Random choices that spread evenly, and are the same on every platform."""

import random
from collections.abc import Hashable, Sequence
from typing import TypeVar

Level = TypeVar("Level")


class Dealer:
    """Deals the levels of each factor like cards, so that none comes again before all have come.

    Every factor has a deck of its own, which is shuffled apart from the others. So the levels of
    different factors meet in changing combinations. A factor is something to choose, such as the
    dtype, and its levels are the choices. A level that is listed twice comes twice as often.

    Only `Random.random` is used, as Python promises the same sequence for no other method.
    """

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random
        self._decks: dict[Hashable, list[int]] = {}

    def deal(self, factor: Hashable, levels: Sequence[Level]) -> Level:
        deck = self._decks.setdefault((factor, len(levels)), [])
        if not deck:
            deck += range(len(levels))
        return levels[deck.pop(self.between(0, len(deck) - 1))]

    def one_in(self, times: int, factor: Hashable) -> bool:
        return self.deal(factor, range(times)) == 0

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self._random() * (high - low + 1))

    def pick(self, levels: Sequence[Level]) -> Level:
        return levels[self.between(0, len(levels) - 1)]
