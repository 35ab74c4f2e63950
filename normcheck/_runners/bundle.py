"""Bundles: the same messages in files, for a machine that normcheck cannot drive."""

import filecmp
import hashlib
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from normcheck._core.case import CaseData
from normcheck._core.errors import NormcheckError
from normcheck._core.output_files import OutputFile, Seal, check_outputs, writing
from normcheck._runners import worker
from normcheck._runners.compiler import HEADER
from normcheck._runners.guards import possible_modes
from normcheck._runners.messages import CallMode, Reply, Request, failure, read_reply, start_message
from normcheck._runners.needs import fact, fact_names, needs
from normcheck._runners.scaffold import fill_template
from normcheck._runners.target import Target
from normcheck._runners.worker import WireError

CASES_FILE, ANSWERS_FILE, GUIDE_FILE = "cases.wire", "answers.wire", "README.txt"
_SEAL = Seal("part of a bundle", "export", "\n# {}\n")
_SEAL_IN_C = Seal("part of a bundle", "export", "\n/* {} */\n")
_AGAIN = (
    "Give the cases and flags that were exported, or else export again and answer the new bundle."
)


def write_bundle(
    folder: Path, cases: Iterable[CaseData], target: Target, summary: str, verify_command: str
) -> tuple[int, Path | None]:
    """Write the cases and all that it takes to answer them.

    Gives the size of the cases in bytes, and where any earlier answers were moved to.
    """
    tools = {
        GUIDE_FILE: fill_template("bundle.txt", cases=summary, verify=verify_command),
        HEADER.name: HEADER.read_bytes(),
        "worker.py": Path(worker.__file__).read_bytes(),
    }
    questions = _part(folder / CASES_FILE)
    check_outputs([questions, *(_part(folder / name) for name in tools)])
    # The cases take their place last, so that a failed export leaves no bundle that seems whole.
    with questions.replacing() as pending:
        with writing(questions.path), pending.open("wb") as file:
            file.writelines(_SEAL.after(_chunks(cases, target)))
        write_tools(folder, tools)
        set_aside = _set_answers_aside(folder)
    return questions.path.stat().st_size, set_aside


def write_tools(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all of the files, or none."""
    parts = {_part(folder / name): contents for name, contents in files.items()}
    check_outputs(parts)
    with ExitStack() as all_written:
        for part, contents in parts.items():
            part.stage(contents, all_written)


def _part(path: Path) -> OutputFile:
    return OutputFile("--out", path, _SEAL_IN_C if path.suffix == ".h" else _SEAL)


def _set_answers_aside(folder: Path) -> Path | None:
    """Rename an earlier bundle's answers, which would pass for those of a runner that never ran."""
    answers = folder / ANSWERS_FILE
    if not answers.is_file():
        return None
    places = (folder / f"answers.{number}.wire" for number in itertools.count(1))
    place = next(p for p in places if not p.exists() or filecmp.cmp(p, answers, shallow=False))
    with writing(place):
        return answers.replace(place)


def _token(request: Request, mode: CallMode, options: Mapping[str, str]) -> tuple[str, str]:
    """A label that names the call, and a hash of its options, attributes and input tensors."""
    label = hashlib.sha256(ascii((request.case.id, *mode)).encode())
    digest = hashlib.sha256(ascii(sorted(options.items())).encode())
    for chunk in request.encode(request.question(mode), mode):
        digest.update(chunk)
    return label.hexdigest()[:16], digest.hexdigest()[:32]


def _chunks(cases: Iterable[CaseData], target: Target) -> Iterator[Any]:
    """The bytes of cases.wire, which has every call that the guards may want of each case."""
    yield from start_message(target)
    for data in cases:
        request = Request(data)
        op, case = request.op, request.case
        # What normcheck would hold against a Python signature, for the worker to do so itself.
        lines = [f"needs {' '.join(need.names)}" for need in needs(op, case)]
        lines += [
            f"fact {key} {worker.support_word(fact(op, case, key))}" for key in fact_names(op)
        ]
        for mode in possible_modes(request, target.repeat):
            token = "-".join(_token(request, mode, target.options))
            yield from request.message(mode, f"token {token}", *lines)
    yield from worker.encode("stop", [])


class BundleChannel:
    """Looks each request up in a file of answers."""

    def __init__(self, path: Path, options: Mapping[str, str]) -> None:
        self._path, self._options = path / ANSWERS_FILE if path.is_dir() else path, options
        # By label: the token, and where the answer lies, unless the runner died before giving it.
        self._places: dict[str, tuple[str, int | None]] = {}
        self.ids: set[str] = set()
        self._file: IO[bytes] = io.BytesIO()
        self._unanswered = ""  # while the file is read, the case that was begun last

    def start(self) -> Reply:
        try:
            self._file = self._path.open("rb")
            hello = read_reply(self._file)
            if hello.status == "ok":
                self._index()
        except FileNotFoundError:
            raise NormcheckError(
                f"{self._path} is missing. Run the kernel on {CASES_FILE}, as the bundle's "
                f"{GUIDE_FILE} says, and bring its answers back."
            ) from None
        except OSError as error:
            raise NormcheckError(f"cannot read {self._path}: {error.strerror}.") from None
        except EOFError:
            if self._unanswered:
                raise NormcheckError(
                    f"the file is truncated in {self._unanswered}. If the kernel died there, run "
                    "it again with --resume at the end of its command; else copy the file again."
                ) from None
            raise NormcheckError(
                "the file is truncated, or holds no answers. Copy it again, or answer again."
            ) from None
        except WireError as error:
            raise NormcheckError(f"the file is damaged, or holds no answers: {error}.") from None
        return hello

    def _index(self) -> None:
        """Note where each answer lies, without reading its tensors.

        A runner writes `begun` before each case, so one without an answer is where it died.
        """
        size = os.fstat(self._file.fileno()).st_size
        while True:
            position = self._file.tell()
            message = worker.read_head(self._file)
            payload = sum(worker.parse_tensor(line).size for line in message.all("output"))
            self._file.seek(min(self._file.tell() + payload, size))
            worker.read_end(self._file)
            if message.kind == "bye":
                break
            token, case = message.text("token"), message.text("id")
            is_answer = message.kind != "begun"
            self._places[token.partition("-")[0]] = token, position if is_answer else None
            self._unanswered = "" if is_answer else case
            self.ids.add(case)
        try:
            worker.read_head(self._file)
        except EOFError:
            return
        raise WireError("a second run follows the first")

    def exchange(self, request: Request, mode: CallMode) -> Reply:
        case = request.case
        label, digest = _token(request, mode, self._options)
        if label not in self._places:
            run = f"run {mode.repetition + 1} of " if mode.repetition else ""
            raise NormcheckError(f"{self._path} has no answer for {run}{case.id}. {_AGAIN}")
        token, position = self._places[label]
        if token != f"{label}-{digest}":
            raise NormcheckError(
                f"{self._path} is stale: {case.id} was answered for other data, attributes or "
                f"options. {_AGAIN}"
            )
        if position is None:
            return failure("the runner died in this case, and was resumed after it")
        try:
            self._file.seek(position)
            return read_reply(self._file, request, token)
        except (WireError, EOFError, OSError) as error:
            raise NormcheckError(f"{self._path} is damaged at {case.id}: {error}.") from None

    def close(self, patient: bool) -> None:
        self._file.close()
