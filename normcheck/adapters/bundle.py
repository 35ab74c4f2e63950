"""Bundles: the same messages in files, for a machine that normcheck cannot drive."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from normcheck.adapters import worker
from normcheck.adapters.guards import possible_variants
from normcheck.adapters.needs import fact, fact_names, needs
from normcheck.adapters.reply import Reply, read_hello, read_reply
from normcheck.adapters.request import STOP_MESSAGE, Request, Variant, start_message
from normcheck.adapters.target import Target
from normcheck.adapters.worker import Message, WireError
from normcheck.case import CaseData
from normcheck.errors import NormcheckError

CASES_FILE, ANSWERS_FILE = "cases.wire", "answers.wire"
_AGAIN = "Export the same cases again, with the same --repeat, and answer the new bundle."


def bundle_chunks(cases: Iterable[CaseData], target: Target) -> Iterator[Any]:
    """The file of cases, piece by piece."""
    yield start_message(target.options)
    for data in cases:
        request = Request(data)
        op, case = request.op, request.case
        # What normcheck would hold against a Python signature, for the worker to do so itself.
        lines = [f"needs {' '.join(need.names)}" for need in needs(op, case)]
        lines += [f"fact {key} {worker.support_word(fact(case, key))}" for key in fact_names(op)]
        for variant in possible_variants(request, target.repeat):
            token = f"{request.label(variant)}-{request.digest(variant)}"
            yield from request.chunks(variant, (f"token {token}", *lines))
    yield STOP_MESSAGE


class BundleChannel:
    """Looks each request up in a file of answers."""

    def __init__(self, path: Path) -> None:
        self._path = path / ANSWERS_FILE if path.is_dir() else path
        self._places: dict[str, tuple[str, int]] = {}  # label: token, position in the file
        self._file: IO[bytes] = io.BytesIO()
        self._last_case = ""

    def start(self) -> Message:
        try:
            self._file = self._path.open("rb")
            hello = read_hello(self._file)
            if hello.text("status") == "ok":
                self._index()
        except FileNotFoundError:
            raise NormcheckError(
                f"{self._path} is missing. Run the kernel on {CASES_FILE}, as the bundle's "
                "README.txt says, and bring its answers back."
            ) from None
        except OSError as error:
            raise NormcheckError(f"cannot read {self._path}: {error.strerror}.") from None
        except EOFError:
            last = f" after {self._last_case}" if self._last_case else ""
            raise NormcheckError(
                f"the file is truncated{last}, or holds no answers. Either the copy is "
                "incomplete or the kernel died on the next case."
            ) from None
        except WireError as error:
            raise NormcheckError(f"the file is damaged, or holds no answers: {error}.") from None
        return hello

    def _index(self) -> None:
        size = os.fstat(self._file.fileno()).st_size
        while True:
            position = self._file.tell()
            message = worker.read_head(self._file)
            payload = sum(worker.parse_tensor(line).size for line in message.all("output"))
            self._file.seek(min(self._file.tell() + payload, size))
            worker.read_end(self._file)
            if message.kind == "bye":
                break
            token = message.text("token")
            self._places[token.partition("-")[0]] = token, position
            self._last_case = message.text("id")
        try:
            worker.read_head(self._file)
        except EOFError:
            return
        raise WireError("a second run follows the first")

    def exchange(self, request: Request, variant: Variant) -> Reply:
        label, case = request.label(variant), request.case
        if label not in self._places:
            run = f"run {variant.repetition + 1} of " if variant.repetition else ""
            raise NormcheckError(f"{self._path} has no answer for {run}{case.id}. {_AGAIN}")
        token, position = self._places[label]
        if token != f"{label}-{request.digest(variant)}":
            raise NormcheckError(
                f"{self._path} is stale: {case.id} has changed since the export. {_AGAIN}"
            )
        try:
            self._file.seek(position)
            return read_reply(self._file, request, token)
        except (WireError, EOFError, OSError) as error:
            raise NormcheckError(f"{self._path} is damaged at {case.id}: {error}.") from None

    def close(self, patient: bool) -> None:
        self._file.close()
