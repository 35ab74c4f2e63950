"""Compare two files of arrays. Importing this package loads neither NumPy nor h5py."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from normcheck._core.keywords import many_values, one_value
from normcheck._diff.options import Operand, Options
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
) -> DiffReport:
    """Compare the file `a` with the expected file `b`, as `normcheck diff` does.

    The files agree if the report's `exit_status` is 0. Raises NormcheckError for wrong use, for
    an unreadable file, and for cases whose inputs are unequal.
    """
    from normcheck._diff.files import compare_files

    terms = {"atol": atol, "rtol": rtol, "ulp": ulp}
    switches = {
        "exact": exact,
        "as_stored": as_stored,
        "allow_unwritten": allow_unwritten,
        "attrs": attrs,
        "follow_links": follow_links,
    }
    options = Options(
        include=many_values("include", include, str),
        exclude=many_values("exclude", exclude, str),
        **{name: one_value(name, term, float) for name, term in terms.items() if term is not None},
        **{name: one_value(name, switch, bool) for name, switch in switches.items()},
    )
    one_value("a", a, Path)
    one_value("b", b, Path)
    return compare_files(Operand.parse(a), Operand.parse(b), options)
