"""`normcheck schema`"""

import json

import typer


def command() -> None:
    """Print the JSON Schema of specs, for completion and checking in editors.

    Then start a spec with the line `# yaml-language-server: $schema=normcheck.schema.json`.

    Example:

        normcheck schema > specs/normcheck.schema.json
    """
    from normcheck._spec.schema import spec_schema

    typer.echo(json.dumps(spec_schema(), indent=2))
