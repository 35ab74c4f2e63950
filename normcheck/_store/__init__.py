"""Golden and result files, whose format docs/reference/file-format.md describes.

Start at `writer.py` and `reader.py`. A file has a group of datasets for each case (`tensors.py`),
and a table that lists the cases with the checksum of each dataset (`table.py`). Importing this
package loads no heavy library.
"""

from typing import Any, Literal, TypeAlias

CaseFileKind: TypeAlias = Literal["golden", "results"]

FORMAT = 1
INDEX = ".normcheck"  # the group of all that is not a case; no case's path starts with a dot
LARGE_TENSOR = 1 << 20  # a tensor of more elements than this is never held whole


def is_marked_as_ours(file: Any) -> bool:
    """Whether an open `h5py.File` is a golden or result file, or the remains of one."""
    return bool(file.id.links.exists(INDEX.encode()) or "normcheck" in file.attrs)
