from __future__ import annotations

from typing import Annotated, Any

import typer

import embodied_evals
from embodied_evals.cli import terminal
from embodied_evals.words import count

NAME = "sweep"


def command(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A name or a path.")],
    policy: terminal.Policy,
    policy_arg: terminal.PolicyArgs = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=LOW:HIGH[:STEPS]|=A,B]",
            help="A value such as cube.mass, or a standard perturbation. Two are crossed.",
            show_default="every standard perturbation",
        ),
    ] = None,
    cases: Annotated[int, typer.Option(help="Cases at each level.")] = 20,
    repeats: Annotated[int, typer.Option(help="Trials of each case.")] = 1,
    holds: Annotated[float, typer.Option(metavar="SHARE", help="The share of cases that must pass at a level.")] = 0.9,
    seed: Annotated[int, typer.Option(help="Fixes the cases.")] = 0,
    engine: terminal.Engine = "mujoco",
    workers: terminal.Workers = None,
    ray: terminal.Ray = None,
    gpus: terminal.Gpus = 0.0,
    out: terminal.Out = None,
    policy_timeout: terminal.PolicyTimeout = 30.0,
    python: terminal.Python = None,
    plugin: terminal.Plugins = None,
    as_json: terminal.AsJson = False,
) -> None:
    """Find what a policy is sensitive to.

    It changes one or two things on otherwise equal cases, and shows how far the policy holds.
    """
    from embodied_evals.recording.episode import End

    options: dict[str, Any] = {"engine": engine, "workers": workers, "policy_timeout": policy_timeout, "python": python}
    options |= {"ray": ray, "gpus": gpus}
    options |= {"policy_args": terminal.pairs("--policy-arg", policy_arg), "plugins": plugin or (), "out": out}
    options |= {"cases": cases, "repeats": repeats, "holds": holds, "seed": seed}
    with terminal.progress_bar("trials") as options["progress"]:
        experiment = embodied_evals.sweep(task, policy, vary or (), **options)
    embodied_evals.plot_sweep(experiment).savefig(plot := experiment.path / "sweep.png", dpi=130)
    found, errors = experiment.search or {}, [each for each in experiment.verdicts if each.end == End.HARNESS_ERROR]
    if as_json:
        terminal.print_json({"experiment": str(experiment.path), "plot": str(plot), **found})
        raise typer.Exit(3 if errors else 0)
    terminal.say((policy, "bold"), f" on {found['task']}: {count(found['cases'], 'case')} at each level")
    terminal.say()
    rows: list[list[terminal.Cell]] = []
    for curve in found["factors"]:
        label, worst = min(zip(curve["labels"], curve["points"], strict=True), key=lambda each: each[1]["rate"] or 0)
        at = f"{worst['passed']}/{worst['trials']} ({100 * worst['low']:.0f}-{worst['high']:.0%}) at {label}"
        rows.append([(curve["name"], "bold"), f"{100 * curve['drop']:.0f}", at * bool(curve["drop"]), curve["holds"]])
    terminal.table(["most sensitive first", "points lost", "worst level", f"{holds:.0%} or more pass"], rows, right=[1])
    if grid := found["grid"]:
        terminal.say()
        cells = [[f"{each['passed']}/{each['trials']}" for each in row] for row in grid["points"]]
        lines = [[label, *row] for label, row in zip(grid["labels"][0], cells, strict=True)]
        terminal.table([" \\ ".join(grid["names"]), *grid["labels"][1]], lines, right=range(1, 201))
    terminal.say()
    if invalid := sum(bool(each.invalid) for each in experiment.verdicts):
        terminal.say((f"Left out: {count(invalid, 'invalid start')}.", "yellow"))
    if errors:
        terminal.say(
            (f"{count(len(errors), 'trial')} did not finish, which counts as not passed: {errors[0].detail}", "yellow")
        )
    terminal.say("The plot is ", (str(plot), "bold"))
    terminal.suggest(["view", experiment.path])
    raise typer.Exit(3 if errors else 0)
