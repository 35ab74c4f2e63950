"""Golden and result files, whose format docs/reference/file-format.md describes.

A file has a group of `tensors` for each case, and a `table` that lists the cases with the checksum
of each tensor. `writer` and `reader` do the work, and `safety` turns damage into plain errors.
"""

INDEX = ".normcheck"  # the group of all that is not a case; no case's path starts with a dot
