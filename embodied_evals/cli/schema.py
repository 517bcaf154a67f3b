from __future__ import annotations

from typing import Annotated

import typer

import embodied_evals
from embodied_evals.cli import terminal

NAME = "schema"


def command(
    kind: Annotated[
        str, typer.Argument(metavar="scene|task|suite|safety|mapping|policy|judge", help="The kind of file.")
    ],
    as_json: terminal.AsJson = True,
) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    terminal.print_json(embodied_evals.schema(kind))
