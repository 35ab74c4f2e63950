"""From failed cases to findings. A finding says what was observed, and a cause only if tested.

`investigation` leads through these steps, for the failures of one op:

1. `examination` gathers the clues in one case. It tries the known `mistakes`, changes the `steps`
   of the formula one at a time, reads the `signs` and `places` of the errors, and holds them
   against the `allowances`. All that is done on a `sample`: the kernel's outputs for an `excerpt`
   of the case, which is quick to recompute.
2. `causes` ranks the clues of many cases, and divides the failures among the best ones.
3. The kernel is called again, through a `lab`. `shrinking` finds the smallest case that fails, and
   the `triggers` of the fault. `experiments` test each cause, and make a finding of it.

`trials` uses the known mistakes the other way round: to say which of them a case would show.
"""
