"""Compare two files of arrays. Importing this package loads neither NumPy nor h5py."""

from collections.abc import Iterable
from os import PathLike

from normcheck._diff.operands import Operand
from normcheck._diff.options import Options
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

    options = Options(
        atol=atol,
        rtol=rtol,
        ulp=ulp,
        exact=exact,
        include=(include,) if isinstance(include, str) else tuple(include),
        exclude=(exclude,) if isinstance(exclude, str) else tuple(exclude),
        as_stored=as_stored,
        allow_unwritten=allow_unwritten,
        attrs=attrs,
        follow_links=follow_links,
    )
    return compare_files(Operand.parse(a), Operand.parse(b), options)
