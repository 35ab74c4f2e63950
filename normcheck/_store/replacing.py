"""Whether a golden or result file can be replaced at no loss, and whether it has to be."""

from functools import partial
from pathlib import Path

from normcheck._core.errors import NormcheckError
from normcheck._core.outputs import FileKind
from normcheck._store.kinds import Kind
from normcheck._store.reader import CaseFile


def _is_untouched(kind: Kind, path: Path) -> bool:
    """Whether nothing in the file was changed, which its checksums show, or added to it."""
    try:
        with CaseFile(path) as file:
            if file.kind != kind or file.has_additions():
                return False
            for row in file.rows:
                file.tensors(row)
    except NormcheckError:
        return False
    return True


GOLDEN_FILE = FileKind("a golden file", partial(_is_untouched, "golden"))
RESULT_FILE = FileKind("a result file", partial(_is_untouched, "results"))


def differ(old: Path, new: Path) -> bool:
    """Whether two files hold different things, whichever versions of normcheck wrote them.

    A row has the checksum of each of its tensors, so no tensor needs to be read.
    """
    try:
        with CaseFile(old) as first, CaseFile(new) as second:
            return (first.header, first.rows) != (second.header, second.rows)
    except NormcheckError:
        return True
