"""The commands that need no kernel: `generate`, `export`, `audit`, `list` and `schema`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from normcheck._cli.failures import print_notes, say
from normcheck._cli.options import argument, option, takes
from normcheck._core.errors import NormcheckError, suggest
from normcheck._jobs.config import find_project, with_defaults
from normcheck._jobs.settings import (
    CASES,
    ERROR_MODEL,
    FILTERS,
    REPORTS,
    REQUEST,
    Settings,
    as_words,
    names_of,
)
from normcheck._reports.progress import progress
from normcheck._reports.text import count, printable, shell_command

if TYPE_CHECKING:
    from normcheck._core.case import CaseData
    from normcheck._jobs.verification import Run

# `verify --from` has to be told all of these again, to ask the same questions and judge alike.
_EXPORTED = names_of(CASES, FILTERS, REQUEST, ERROR_MODEL, "no_config")
_EXPORTED += ["allow_unsupported", "allow_inconclusive", "min_passed"]
_TOPICS = "ops, dtypes, layouts, suites, relaxations, assumptions, implementations, or an op"


@takes("suite", "jobs", "limit", "no_config")
def generate_command(
    flags: Settings,
    specs: Annotated[
        list[Path] | None,
        argument(
            "[SPEC]...", "Specs, or folders of them. Default: specs/, or else the upstream suite."
        ),
    ] = None,
    out: Annotated[
        Path | None, option("--out", "DIR", "The folder of the golden files. Default: golden.")
    ] = None,
    check: Annotated[
        bool, option("--check", None, "Write nothing; fail if a golden file is missing or stale.")
    ] = False,
) -> None:
    """Write a golden file for each spec: inputs, expected outputs and allowed errors.

    Example:

        normcheck generate specs/layer_norm.yaml --out golden
    """
    from normcheck._core.limits import Limits
    from normcheck._jobs.case_files import left_in_subfolders
    from normcheck._jobs.generate import plan_tasks, why_stale, write_golden_files

    settings = with_defaults(flags)
    # The suite in the configuration file is for `verify`, so only the flag counts here.
    tasks = plan_tasks(specs or (), flags.suite, out, Limits.parse(settings.limit))
    if check:
        if stale := [
            f"{task.golden} is stale: {why}." for task in tasks if (why := why_stale(task))
        ]:
            raise NormcheckError("\n".join([*stale, "Run the same command without --check."]))
        say(f"{count(len(tasks), 'golden file')} up to date.")
    else:
        lines = []
        try:
            with progress("generate", sum(len(task.spec.cases) for task in tasks)) as advance:
                for file in write_golden_files(tasks, settings.jobs, advance):
                    weak = f", {file.inconclusive:,} inconclusive" if file.inconclusive else ""
                    size = f"{file.path.stat().st_size / 1e6:,.2f} MB"
                    done = "Wrote" if file.is_new else "Unchanged"
                    lines.append(f"{done} {file.path}: {count(file.cases, 'case')}{weak}, {size}")
        finally:
            say(*lines)  # once the progress bar is gone
    folders = specs or ([] if flags.suite else [find_project().specs])
    print_notes(note for task in tasks if not task.in_package for note in task.spec.notes)
    print_notes(left_in_subfolders(folders, [task.spec.path for task in tasks]))


@takes(*_EXPORTED)
def export_command(
    flags: Settings,
    out: Annotated[Path, option("--out", "DIR", "The folder to write to.")] = Path("bundle"),
    form: Annotated[
        Literal["wire", "c"],
        option("--format", None, "A bundle to answer, or C with which a kernel judges itself."),
    ] = "wire",
) -> None:
    """Write cases for a machine that normcheck cannot drive.

    The kernel answers a bundle there, and `verify --from` judges what comes back. With --format c
    the allowed errors go along, and a C kernel built with -DNORMCHECK_EMBEDDED judges itself.
    The default targets are those of verify.

    Example:

        normcheck export --suite standard --op layer_norm --out bundle
    """
    from normcheck._jobs.verify import prepare

    # The very settings that `verify --from` will have, so that both ask the same questions.
    flags = replace(flags, answers_from=out)
    settings = with_defaults(flags)
    with prepare(settings.without(REPORTS, "known_failures")) as run:
        selection = run.selection
        cases = printable(f"{count(len(selection.entries), 'case')} of {selection.source}")
        with progress("export", len(selection.entries)) as advance:
            if form == "c":
                lines = _as_c(run, settings, cases, out, advance)
            else:
                lines = _as_bundle(run, flags, cases, out, advance)
    print_notes([*settings.notes, *selection.notes])
    say(*lines)


def _as_bundle(
    run: "Run", flags: Settings, cases: str, out: Path, advance: Callable[[], None]
) -> list[str]:
    from normcheck._runners import bundle

    def loaded() -> "Iterator[CaseData]":
        for entry in run.selection.entries:
            yield entry.load()
            advance()

    repeated = as_words(flags, names_of(*_EXPORTED, "answers_from"))
    verify = shell_command(["normcheck", "verify", *repeated])
    size, earlier = bundle.write_bundle(out, loaded(), run.targets[0], cases, verify)
    return [
        *([f"Moved the earlier answers to {earlier}"] if earlier else []),
        f"Wrote {out / bundle.CASES_FILE}: {cases}, {size / 1e6:,.2f} MB",
        f"Answer it as {out / bundle.GUIDE_FILE} says, then run:",
        f"  {verify}",
    ]


def _as_c(
    run: "Run", settings: Settings, cases: str, out: Path, advance: Callable[[], None]
) -> list[str]:
    from normcheck._jobs.embed import CASES_HEADER, embed

    image = embed(run, cases, out, advance)
    flash, ram = (-(-size // 1024) for size in (image.flash, image.ram))
    unused = as_words(settings, ["known_failures", "require_all"])
    return [
        *([f"Note: the kernel's own verdict goes without {' '.join(unused)}."] if unused else []),
        f"Wrote {out / CASES_HEADER}: {cases}",
        f"On a 32-bit board they take about {flash:,} KiB of flash and {ram:,} KiB of RAM.",
        f"Build your kernel with: {shell_command(['-DNORMCHECK_EMBEDDED', '-I', str(out)])}",
    ]


@takes("op", "dtype", "layout", "limit")
def audit_command(
    flags: Settings,
    specs: Annotated[list[Path], argument("SPEC...", "Specs, golden files, or folders of either.")],
) -> int:
    """List the known wrong formulas that a spec would let through, and the cases to add.

    The exit status is 1 if any would pass. Filters audit the part that your kernel supports.

    Example:

        normcheck audit specs/paddle_lite_batch_norm.yaml
    """
    from normcheck._jobs.audit import audit
    from normcheck._jobs.selection import select
    from normcheck._reports.commands import print_audit
    from normcheck._reports.console import make_console

    with select(replace(flags, targets=tuple(specs))) as selection:
        audits = audit(selection.entries)
    print_audit(make_console(), selection.source, audits)
    print_notes(selection.notes)
    return 1 if any(found.slips for found in audits) else 0


def list_command(
    topic: Annotated[str | None, argument("[TOPIC]", f"{_TOPICS}. Default: all.")] = None,
) -> None:
    """List ops, attributes, layouts, suites, and which implementations are installed.

    Example:

        normcheck list group_norm
    """
    from normcheck._ops import OTHER_OPS, all_ops, find_op
    from normcheck._reports.console import make_console
    from normcheck._reports.listing import TOPICS, print_op, print_topic

    console = make_console()
    if topic is None or topic.lower() in TOPICS:
        for number, name in enumerate([topic.lower()] if topic else TOPICS):
            if number > 0:
                console.line()
            print_topic(console, name)
    elif op := find_op(topic):
        print_op(console, op)
    else:
        advice = suggest(topic, [*TOPICS, *all_ops()])
        raise NormcheckError(f"unknown topic '{topic}'. {advice} {OTHER_OPS}")


def schema_command() -> None:
    """Print the JSON Schema of specs, for completion and checking in editors.

    Then start a spec with the line `# yaml-language-server: $schema=normcheck.schema.json`.

    Example:

        normcheck schema > specs/normcheck.schema.json
    """
    import json

    from normcheck._spec.schema import spec_schema

    print(json.dumps(spec_schema(), indent=2))
