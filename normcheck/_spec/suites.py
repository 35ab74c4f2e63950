"""Where specs lie, the shipped ones among them, and how a spec is recognised again."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from normcheck._core.errors import NormcheckError, suggest

SUITES = {
    "upstream": "the five upstream tests, with their own tolerances",
    "standard": "all that a kernel needs: every op, with each feature that the kernel opts into",
    "large": "real model shapes, and a tensor of over 2^24 elements",
    "guards": "in-place runs, padding, row strides and float64, promised or not",
    "serving": "a float32 residual stream or dgamma, and the variants of gamma and beta",
    "edge": "int16, scales for each channel, tiles, strides and odd addresses, promised or not",
}
DRAWN_SUITES = ("standard", "guards", "serving", "edge")  # by rule; the others are files
SPEC_SUFFIXES = (".yaml", ".yml")


class Shipped(NamedTuple):
    """A spec of a suite. One whose cases are drawn has an op, but no file."""

    path: Path
    op: str = ""
    suite: str = ""

    @property
    def text(self) -> str:
        return f"op: {self.op}\ncases: {self.suite}\n" if self.op else ""


def shipped_specs(name: str) -> list[Shipped]:
    suite = name.casefold()
    if suite not in SUITES:
        raise NormcheckError(f"unknown suite '{name}'. {suggest(name, SUITES)}")
    if suite in DRAWN_SUITES:
        from normcheck._ops import all_ops  # slow to import

        prefix = "" if suite == "standard" else f"{suite}_"
        return [
            Shipped(Path(f"suite {suite}", f"{prefix}{op}.yaml"), op, suite) for op in all_ops()
        ]
    package = Path(__file__).parent.parent
    top = package / "_shipped_specs"  # where a wheel has them
    if not top.is_dir():
        top = package.parent / "specs"
    return [Shipped(path) for path in spec_files(top if suite == "upstream" else top / suite)]


def spec_files(folder: Path) -> list[Path]:
    """The specs at the top of `folder`, by name; none if it is missing. Hidden files are not."""
    try:
        entries = sorted(folder.iterdir()) if folder.is_dir() else []
    except OSError as error:
        raise NormcheckError(f"{folder}: cannot list the folder: {error.strerror}.") from None
    return [
        path
        for path in entries
        if path.suffix.lower() in SPEC_SUFFIXES
        and not path.name.startswith(".")
        and not path.is_dir()
    ]


def require_unique_stems(paths: Iterable[Path]) -> None:
    """Refuse two files whose cases and golden files would have the same names."""
    seen: dict[str, Path] = {}
    for path in paths:
        # Many file systems ignore letter case.
        first = seen.setdefault(path.stem.casefold(), path)
        if first.resolve() != path.resolve():
            raise NormcheckError(
                f"{first} and {path} have the same stem, '{path.stem}', which names their cases "
                "and their golden file. Rename one of them."
            )


def spec_text(content: bytes) -> str:
    """The text of a spec file, whatever its Unicode encoding and its line ends."""
    return content.decode(json.detect_encoding(content)).replace("\r\n", "\n").replace("\r", "\n")


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def spec_hash(path: Path) -> str:
    """The hash of a spec's text, which a checkout with other line ends leaves as it is."""
    try:
        return text_hash(spec_text(path.read_bytes()))
    except UnicodeDecodeError:
        return file_hash(path)
    except OSError as error:
        raise unreadable(path, error) from None


def file_hash(path: Path) -> str:
    """The hash of a file that a spec reads."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: OSError) -> NormcheckError:
    return NormcheckError(f"{path}: cannot read the file: {error.strerror}.")


def is_shipped(sha256: str) -> bool:
    """Whether this is the hash of a shipped file."""
    return sha256 in _shipped_hashes()


@cache
def _shipped_hashes() -> frozenset[str]:
    files = (spec.path for name in SUITES.keys() - DRAWN_SUITES for spec in shipped_specs(name))
    return frozenset(map(spec_hash, files))
