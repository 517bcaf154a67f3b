from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import embodied_evals
from embodied_evals.cli import terminal
from embodied_evals.errors import InputError
from embodied_evals.words import count

NAME = "judge"
_SHOWN = 5


def command(
    experiment: Annotated[Path, typer.Argument(metavar="EXPERIMENT", help="Of logs or of trials.")],
    file: Annotated[Path, typer.Argument(metavar="JUDGE.yaml", help="The question and the model.")],
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="In place of the file's.")] = None,
    calibrate: Annotated[bool, typer.Option("--calibrate", help="Measure it against people's labels.")] = False,
    gate: Annotated[bool, typer.Option("--gate", help="Exit with 0 only if a calibrated judge passes it.")] = False,
    in_flight: Annotated[int, typer.Option(help="How many questions are asked at once.")] = 4,
    show_heldout: terminal.Heldout = False,
    as_json: terminal.AsJson = False,
) -> None:
    """Ask a model a narrow question about each episode. It never changes a physical verdict."""
    if calibrate and gate:
        raise InputError("--calibrate asks only about labelled episodes, so it gates nothing. Run --gate after it.")
    opened = embodied_evals.Experiment(experiment)
    with terminal.progress_bar("episodes") as progress:
        options: dict[str, Any] = {"endpoint": endpoint, "calibrate": calibrate, "in_flight": in_flight}
        result = embodied_evals.judge(opened, file, progress=progress, **options)
    standing, errors = result.calibration, [each["error"] for each in result.answers if "error" in each]
    statuses = {3 * bool(errors), int(calibrate and not errors and not standing["counts"])}
    statuses |= {{True: 0, False: 1, None: 3}[result.gate], opened.exit_status} if gate else set()
    status, shown = (
        1 if 1 in statuses else max(statuses),
        [each for each in result.answers if opened.shows(each["split"], show_heldout)],
    )
    if as_json:
        terminal.print_json(asdict(result) | {"answers": shown, "exit_status": status})
        raise typer.Exit(status)
    terminal.say((result.name, "bold"), f": {result.question}")
    rate = f"{result.rate:.1%} pass ({100 * result.low:.1f}-{result.high:.1%})"
    if result.unknown == len(result.answers):
        rate = "the rate is unknown"
    terminal.say(f"{result.passed} yes, {result.failed} no, {result.unknown} unknown: {rate}")
    pace = "" if result.seconds is None else f", at {result.seconds:.2g} s an answer"
    terminal.say(f"Asked about {count(result.asked, 'episode')} anew, for {result.cost:.4g}{pace}.")
    for each in [each for each in shown if not each["passed"] and "error" not in each][:_SHOWN]:
        terminal.say(f"  {each['task']} {each['case']}  ", (each["reply"][:120], "dim"))
    if errors:
        terminal.say((f"{count(len(errors), 'episode')} got no answer: {errors[0]}", "yellow"))
    if calibrate and "confusion" in standing:
        terminal.say()
        rows = [
            [f"people {word}", *map(str, row)] for word, row in zip(("yes", "no"), standing["confusion"], strict=True)
        ]
        terminal.table(["", "judge yes", "judge no", "unknown"], rows, right=(1, 2, 3))
    terminal.say()
    terminal.say((f"It {'counts' if standing['counts'] else 'does not count'} in a gate: {standing['why']}.", "bold"))
    if gate:
        terminal.say(f"Gate: {['passed', 'failed', '', 'no answer'][status]}.")
    raise typer.Exit(status)
