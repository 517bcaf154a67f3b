from __future__ import annotations

from typing import Annotated, Any

import typer

import embodied_evals
from embodied_evals.cli import terminal
from embodied_evals.cli.results import show_values

NAME = "stress"


def command(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A name or a path.")],
    policy: terminal.Policy,
    policy_arg: terminal.PolicyArgs = None,
    budget: Annotated[int, typer.Option(metavar="TRIALS", help="The most trials to run, shrinking included.")] = 400,
    seed: Annotated[int, typer.Option(help="Fixes the search.")] = 0,
    baseline: Annotated[
        str | None, typer.Option(metavar="POLICY", help="Look only for failures in cases that this policy passes.")
    ] = None,
    baseline_arg: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An argument for the baseline's constructor.")
    ] = None,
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
    """Search what a task varies for failures.

    Each is shrunk to the values that matter.
    """
    from embodied_evals.recording.episode import End

    options: dict[str, Any] = {"engine": engine, "workers": workers, "policy_timeout": policy_timeout, "python": python}
    options |= {"ray": ray, "gpus": gpus}
    options |= {"policy_args": terminal.pairs("--policy-arg", policy_arg), "plugins": plugin or (), "out": out}
    options |= {"baseline": baseline, "baseline_args": terminal.pairs("--baseline-arg", baseline_arg)}
    with terminal.progress_bar("trials") as options["progress"]:
        experiment = embodied_evals.stress(task, policy, budget=budget, seed=seed, **options)
    found, verdicts = experiment.search or {}, experiment.verdicts
    errors = [each.detail for each in verdicts if each.end == End.HARNESS_ERROR]
    status = 1 if found["findings"] else 3 if errors or not any(each.passed for each in verdicts) else 0
    if as_json:
        terminal.print_json({"experiment": str(experiment.path), **found, "exit_status": status})
        raise typer.Exit(status)
    terminal.say((policy, "bold"), f" on {verdicts[0].key[0] if verdicts else task}. ", " ".join(found["lines"]))
    for number, each in enumerate(found["findings"], 1):
        terminal.say()
        terminal.say(
            (f"{number}. It {each['sentence']}.", "bold red"), (" Not confirmed." * (not each["confirmed"]), "yellow")
        )
        terminal.say(f"   {each['case']}  ", (show_values(each["values"]), "dim"))
        terminal.say("   ", each["reason"])
    if found["closest"]:
        terminal.say()
        rows = [[name, f"{own['margin']:+.4g} {own['unit']}", own["case"]] for name, own in found["closest"].items()]
        terminal.table(["did not break", "closest margin", "case"], rows)
    for problem in errors[:1] or [each.reason for each in verdicts[: status == 3]]:
        what = "A trial did not finish" if errors else "No trial passed, so the search had nothing to follow"
        terminal.say((f"{what}: {problem}", "yellow"))
    promote = [["promote", experiment.path, "--task", task, "--suite", "regressions.yaml"]] * bool(found["findings"])
    terminal.suggest(["view", experiment.path], *promote)
    raise typer.Exit(status)
