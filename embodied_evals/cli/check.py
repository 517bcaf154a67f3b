from __future__ import annotations

from typing import Annotated, Any

import typer

import embodied_evals
from embodied_evals.cli import terminal
from embodied_evals.words import count

NAME = "check"
_SHOWN = 5
_MARKS = {True: ("ok", "green"), False: ("FAILED", "bold red"), None: ("unknown", "yellow")}


def command(
    tasks: Annotated[list[str], typer.Argument(metavar="TASK|SUITE...", help="Names or paths.")],
    engine: Annotated[
        list[str] | None, typer.Option(metavar="mujoco|pybullet|both", help="With both, verdicts are compared too.")
    ] = None,
    cases: Annotated[int, typer.Option(help="Cases of each task.")] = 20,
    seed: Annotated[int, typer.Option(help="Fixes the cases.")] = 0,
    reference: Annotated[
        str | None, typer.Option(metavar="POLICY", help="The policy that must pass, in place of the task's.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option("--policy", metavar="POLICY", help="Check instead whether this policy fits the tasks.")
    ] = None,
    policy_arg: terminal.PolicyArgs = None,
    policy_timeout: terminal.PolicyTimeout = 30.0,
    python: terminal.Python = None,
    workers: terminal.Workers = None,
    plugin: terminal.Plugins = None,
    as_json: terminal.AsJson = False,
) -> None:
    """Test tasks' starts, goals and rules, or that a policy fits."""
    with terminal.progress_bar("tasks") as progress:
        options: dict[str, Any] = {
            "cases": cases,
            "seed": seed,
            "policy": policy,
            "policy_timeout": policy_timeout,
            "workers": workers,
            "plugins": plugin or (),
        }
        options |= {"reference": reference, "policy_args": terminal.pairs("--policy-arg", policy_arg), "python": python}
        results = embodied_evals.check(tasks, engine=engine or "mujoco", progress=progress, **options)
    verdicts = [result.passed for result in results]
    status = 1 if False in verdicts else 3 if None in verdicts else 0
    if as_json:
        entries = [
            vars(result)
            | {"passed": result.passed}
            | {"findings": {name: [each._asdict() for each in own] for name, own in result.findings.items()}}
            for result in results
        ]
        terminal.print_json({"tasks": entries, "exit_status": status})
        raise typer.Exit(status)
    for result in results:
        for name, findings in result.findings.items():
            terminal.say((result.task, "bold"), f" on {name}")
            marks = [_MARKS[each.passed] if each.binding or each.passed else ("note", "yellow") for each in findings]
            terminal.table(
                [""] * 3, [[mark, each.check, each.detail] for mark, each in zip(marks, findings, strict=True)]
            )
        for note in result.notes:
            terminal.say(("Note: " + note, "yellow"))
        if result.comparisons:
            differing = [each for each in result.comparisons if not each["agree"]]
            total = len(result.comparisons)
            terminal.say(f"The engines agree on {total - len(differing)} of {count(total, 'trial')}.")
            for each in differing[:_SHOWN]:
                terminal.say(f"  {each['policy']}, case {each['case']}")
                for name, words in each["verdicts"].items():
                    terminal.say(f"    {name}: {words.partition(';')[0]}")
            if len(differing) > _SHOWN:
                terminal.say(f"  and {len(differing) - _SHOWN} more, all listed by --json")
        terminal.say()
    unknown = f"; {verdicts.count(None)} without a verdict" * (None in verdicts)
    terminal.say(
        (
            f"{verdicts.count(True)} of {count(len(results), 'task')} passed{unknown}.",
            _MARKS[[True, False, None, None][status]][1],
        )
    )
    raise typer.Exit(status)
