"""The commands `list` and `schema`, which print what normcheck knows."""

import json
from typing import Annotated

import typer

from normcheck._core.errors import NormcheckError, suggest

Topic = Annotated[
    str | None,
    typer.Argument(
        metavar="[TOPIC]",
        help="ops, dtypes, layouts, suites, relaxations, assumptions, implementations, or an op. "
        "Default: all.",
    ),
]


def list_command(topic: Topic = None) -> None:
    """List ops, attributes, layouts, suites, and which implementations are installed.

    Example:

        normcheck list group_norm
    """
    from normcheck._ops import OTHER_OPS, all_ops, find_op
    from normcheck._reports.terminal.console import make_console
    from normcheck._reports.terminal.listing import TOPICS, print_op, print_topic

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
    from normcheck._spec.schema import spec_schema

    typer.echo(json.dumps(spec_schema(), indent=2))
