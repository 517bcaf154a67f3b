"""Tasks and suites, as the user names them, turned into the trials to run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from embodied_evals import words
from embodied_evals.errors import InputError, unknown
from embodied_evals.spec.cases import SPLITS, Case, Trial, listed_cases, make_cases, merged
from embodied_evals.spec.documents import Document, read_document
from embodied_evals.spec.files import MAX_CASES, SuiteFile
from embodied_evals.spec.library import SUFFIXES, locate
from embodied_evals.spec.task import Task, load_task, read_task
from embodied_evals.spec.vary import apply_values

Target = str | Path | Task


class HeadStart(NamedTuple):
    """The first `steps` actions are those of an episode."""

    episode: Path
    steps: int


@dataclass
class Plan:
    tasks: dict[str, Task] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    saved: list[tuple[str, Document]] = field(default_factory=list)
    """Each case that a suite lists, with its task's name, so that its values can be checked."""
    notes: list[str] = field(default_factory=list)
    head_start: HeadStart | None = None


def kept_tasks(definitions: Iterable[dict[str, Any]]) -> set[str]:
    """The tasks that the behaviours of these stored tasks say must not regress."""
    paths = [Path(name) for task in definitions for name in task.get("behavior", {}).get("keep", ())]
    return {path.stem if path.suffix.lower() in SUFFIXES else path.name for path in paths}


def is_suite(document: Document) -> bool:
    return (
        isinstance(document.data, dict)
        and "scene" not in document.data
        and bool({"tasks", "kind"} & set(document.data))
    )


def make_plan(targets: Iterable[Target], count: int | None, repeats: int, seed: int, split: str) -> Plan:
    """`count` is the number of cases of each task; None leaves it to the task or suite."""
    for name, value, low in (("cases", count, 1), ("repeats", repeats, 1), ("seed", seed, 0)):
        if value is not None and (not isinstance(value, int) or value < low):
            raise InputError(f"{name} must be a whole number of at least {low}, got {value!r}.")
    if (count or 1) * repeats > MAX_CASES:
        raise InputError(f"that is more than the limit of {MAX_CASES:,} trials a task. Split the run by seed.")
    if split not in SPLITS:
        raise InputError(unknown("split", split, SPLITS))
    plan, cases = Plan(), dict[str, list[Case]]()
    for target in targets:
        for task, chosen in _expand(target, plan, count, seed, split):
            known = plan.tasks.setdefault(task.name, task)
            if known.hash != task.hash:
                cause = f"another task named {task.name!r} is in {known.source.path}. Give one its own `name:`."
                raise InputError(cause, task.source.place())
            cases.setdefault(task.name, []).extend(chosen)
    for name, chosen in cases.items():
        unique = merged(chosen)
        _check_drawn(plan.tasks[name], unique)
        plan.trials += [Trial(case, repeat, seed) for case in unique for repeat in range(repeats)]
    if not plan.trials:
        raise InputError(f"there is no case to run in the split {split!r}." if cases else "name a task or a suite.")
    return plan


def _expand(target: Target, plan: Plan, count: int | None, seed: int, split: str) -> Iterator[tuple[Task, list[Case]]]:
    document = None if isinstance(target, Task) else read_document(locate("task", target))
    if document is None or not is_suite(document):
        task = target if isinstance(target, Task) else read_task(document)  # type: ignore[arg-type]
        yield task, _own_cases(plan, task, count, seed, split)
        return
    suite = document.validate(SuiteFile)
    for index, entry in enumerate(suite.tasks):
        task = load_task(entry.task, document.place("tasks", index, "task"))
        plan.saved += [(task.name, document.part("tasks", index, "cases", i)) for i in range(len(entry.cases))]
        cases = [case for case in listed_cases(task, entry.cases) if split in ("all", case.split)]
        if entry.count or not entry.cases:
            cases += _own_cases(plan, task, count or entry.count, seed, split)
        yield task, [replace(case, critical=True) for case in cases] if suite.kind == "regression" else cases


def _own_cases(plan: Plan, task: Task, count: int | None, seed: int, split: str) -> list[Case]:
    if count is None and math.prod(len(each.grid) for each in task.settings.vary.values() if each.grid) > MAX_CASES:
        cause = f"the grid has more than the limit of {MAX_CASES:,} cases. Make it coarser, or give --cases."
        raise InputError(cause, task.source.place("vary"))
    cases = make_cases(task, count, seed, split)
    if count and len(cases) < count:
        found = words.count(len(cases), "different case")
        plan.notes.append(f"{task.name} has only {found} to run, not {count}. Vary more, or use --repeats.")
    if skipped := [
        case for case in listed_cases(task, task.settings.cases) if case.critical and split not in ("all", case.split)
    ]:
        plan.notes.append(
            f"Not run, being outside the split {split}: {words.count(len(skipped), 'critical case')} of {task.name}."
        )
    return cases


def _check_drawn(task: Task, cases: list[Case]) -> None:
    """The ends of other distributions are checked once. A normal one has none, so each draw is."""
    for key, each in task.settings.vary.items():
        drawn = [case.values[key] for case in cases if isinstance(case.values.get(key), float)]
        for value in (min(drawn), max(drawn)) if each.normal and not each.range and drawn else ():
            try:
                apply_values(task.scene, {key: value})
            except ValueError as error:
                cause = f"a case drew {error}. Bound the distribution with `range: [low, high]`."
                raise InputError(cause, task.source.place("vary", key)) from None
