from __future__ import annotations

import contextlib
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

import embodied_evals
from embodied_evals.cli import terminal, verdicts

NAME = "view"


def command(
    experiments: Annotated[
        list[Path], typer.Argument(metavar="EXPERIMENT...", help="One, or baseline and candidate, or an episode file.")
    ],
    port: Annotated[int, typer.Option(help="The port on 127.0.0.1.", show_default="a free one")] = 0,
    browser: Annotated[bool, typer.Option(help="Open a browser, when run from a terminal.")] = True,
    sequential: verdicts.Sequential = False,
    margin: verdicts.Margin = 0.05,
    measure: verdicts.Measure = "pass",
    show_heldout: terminal.Heldout = False,
    as_json: terminal.AsJson = False,
) -> None:
    """Serve the report to this machine, with every episode in 3-D."""
    with embodied_evals.view(
        *experiments, port=port, show_heldout=show_heldout, margin=margin, sequential=sequential, measure=measure
    ) as viewer:
        if as_json:
            terminal.print_json({"url": viewer.url})
        else:
            terminal.say("Open ", (viewer.url, "bold"), " in a browser. Ctrl-C stops the server.")
        sys.stdout.flush()
        if browser and sys.stdout.isatty():
            typer.launch(viewer.url)
        with contextlib.suppress(KeyboardInterrupt):
            threading.Event().wait()
