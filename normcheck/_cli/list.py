"""normcheck list"""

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


def command(topic: Topic = None) -> None:
    """List ops, attributes, layouts, suites, and which implementations are installed.

    Example:

        normcheck list group_norm
    """
    from normcheck._ops import all_ops, find_op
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
        raise NormcheckError(f"unknown topic '{topic}'. {suggest(topic, [*TOPICS, *all_ops()])}")
