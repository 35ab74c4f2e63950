"""Compare two files of arrays.

`files` opens both, and has `by_path` or `by_case` pair their tensors into tasks. `running` carries
those out, in up to two processes. `comparing` turns each pair into an entry of the `results`, and
`batches` and `screens` are faster ways to the same figures. `report` shows them.

Importing this package loads neither NumPy nor h5py.
"""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from normcheck._core.keywords import many_values, one_value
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
    from normcheck._diff.files import compare_files

    numbers = {"atol": atol, "rtol": rtol, "ulp": ulp, "fail_worse": fail_worse}
    switches = {
        "exact": exact,
        "as_stored": as_stored,
        "allow_unwritten": allow_unwritten,
        "attrs": attrs,
        "follow_links": follow_links,
    }
    options = DiffOptions(
        include=many_values("include", include, str),
        exclude=many_values("exclude", exclude, str),
        **{name: one_value(name, n, float) for name, n in numbers.items() if n is not None},
        **{name: one_value(name, switch, bool) for name, switch in switches.items()},
    )
    one_value("a", a, Path)
    one_value("b", b, Path)
    return compare_files(FilePart.parse(a), FilePart.parse(b), options)
