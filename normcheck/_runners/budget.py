"""Time limits on the calls that normcheck makes up itself: in experiments, and in `fuzz`."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A call that takes this long, and this many times as long as the slowest before it, has hung.
# Both leave room for a busy host, and for a kernel that is compiled anew for each shape.
LEAST_PATIENCE_SECONDS = 10.0
_PATIENCE_FACTOR = 10


class OutOfBudgetError(Exception):
    """A search has used up its time or its work. That says nothing about the kernel."""


class Budget:
    """How long a kernel's calls may take. Outside `until`, only --timeout limits them."""

    def __init__(self) -> None:
        self._deadline = math.inf
        self._slowest = 0.0  # seconds, of the calls that were answered
        self._largest = 0  # elements of x, likewise

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """Within the block, a call that outlasts `deadline`, by time.monotonic, is cut off."""
        outer, self._deadline = self._deadline, min(deadline, self._deadline)
        try:
            yield
        finally:
            self._deadline = outer

    def seconds_left(self) -> float:
        """The time until the deadline. Raises OutOfBudgetError once that has passed."""
        if (left := self._deadline - time.monotonic()) <= 0:
            raise OutOfBudgetError
        return left

    def check_deadline(self) -> None:
        """Raise OutOfBudgetError if a call was cut off by the deadline, and not for hanging."""
        self.seconds_left()

    def patience(self, elements: int) -> float:
        """The seconds after which a call of this size counts as hung, unless --timeout says.

        Before any call was answered, there is no telling a slow kernel from one that hangs.
        """
        if math.isinf(self._deadline) or not self._largest:
            return math.inf
        expected = self._slowest * max(elements / self._largest, 1)
        return math.ceil(max(LEAST_PATIENCE_SECONDS, _PATIENCE_FACTOR * expected))

    def learn(self, elements: int, seconds: float) -> None:
        """Take note of a call that was answered."""
        self._slowest, self._largest = max(self._slowest, seconds), max(self._largest, elements)
