"""Compare two files of arrays.

Start at `compare_files` in `files.py`, which both the command and the function `diff` call. It
opens the files, and `by_path.py` or `by_case.py` pairs their tensors. `comparing.py` then reads
each pair box by box: `screens.py` sets aside the elements that change no figure, and `measuring.py`
takes the figures of the rest. They end in the records of `results.py`, which `report.py` shows.

Importing this package loads neither NumPy nor h5py.
"""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from normcheck._core.keywords import one_value
from normcheck._diff.options import DiffOptions, FilePart
from normcheck._diff.results import DiffReport

__all__ = ["DiffReport", "diff"]


def diff(
    a: str | PathLike[str],
    b: str | PathLike[str],
    *,
    atol: float | None = None,
    rtol: float | None = None,
    ulp: float | None = None,
    exact: bool = False,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    as_stored: bool = False,
    allow_unwritten: bool = False,
    attrs: bool = False,
    follow_links: bool = False,
    fail_worse: float | None = None,
) -> DiffReport:
    """Compare the file `a` with the expected file `b`, as `normcheck diff` does.

    The files agree if the report's `exit_status` is 0. Raises NormcheckError for wrong use, for
    an unreadable file, and for cases whose inputs are unequal.
    """
    options = DiffOptions.from_arguments(locals())
    from normcheck._diff.files import compare_files

    one_value("a", a, Path)
    one_value("b", b, Path)
    return compare_files(FilePart.parse(a), FilePart.parse(b), options)
