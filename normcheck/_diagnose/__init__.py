"""From failed cases to findings. A finding says what was observed, and a cause only if tested.

1. `examination` looks at one failed case, and gathers clues. It tries the known `mistakes`, changes
   the `steps` of the formula one at a time, and reads the `signs` and `places` of the errors. All
   that is done on a `sample` of the case, for which `scene` recomputes the op.
2. `causes` ranks the clues of many cases, and divides the failures among the best ones.
3. `investigation` puts each cause to the test by calling the kernel again, through a `lab`. It
   finds the smallest case by `shrinking`, the `triggers` of the fault, and the `allowances` that
   would admit it.

`trials` uses the known mistakes the other way round: to say which of them a case would show.
"""

from normcheck._diagnose.causes import conclude
from normcheck._diagnose.examination import with_clues

__all__ = ["conclude", "with_clues"]
