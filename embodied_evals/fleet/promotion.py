"""`promote`: an incident made into a saved case, which any new policy must then pass in simulation."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from embodied_evals.errors import InputError, Place
from embodied_evals.fleet import starts
from embodied_evals.fleet.fidelity import Departure, departure, invalid_start
from embodied_evals.fleet.incidents import Incident, incidents, incidents_of
from embodied_evals.fleet.suites import add_cases, check_suite
from embodied_evals.grading.grader import episode_trace, episode_world
from embodied_evals.grading.log_trace import LogTrace
from embodied_evals.grading.recorded import Recorded, open_episode
from embodied_evals.recording.experiment import MANIFEST, Experiment, folder_of, home_of
from embodied_evals.rollout.crew import Progress
from embodied_evals.rollout.foreign import make_rig
from embodied_evals.rollout.simulation import Rig
from embodied_evals.rollout.wave import BaseRig
from embodied_evals.spec.cases import Case
from embodied_evals.spec.code import import_code
from embodied_evals.spec.library import available, locate
from embodied_evals.spec.task import load_task
from embodied_evals.spec.vary import canonical

BEFORE = 2.0
MOST_VARIATIONS = 100
_AFTER, _STEP_BACK, _TRIES = 1.0, 0.25, 40


@dataclass
class Promotion:
    """What became of one incident. With a `problem`, nothing did."""

    incident: Incident
    task: str = ""
    case: str = ""
    start: float = 0.0
    """Where in the episode the case starts, in seconds."""
    added: int = 0
    """How many cases the suite gained: none if it had them."""
    from_episode: tuple[str, ...] = ()
    assumed: Mapping[str, str] | None = None
    departure: Departure | None = None
    problem: str = ""


def promote(
    target: str | Path | Experiment,
    suite: str | Path,
    *,
    task: str | Path | None = None,
    at: float | None = None,
    before: float = BEFORE,
    variations: int = 0,
    values: Mapping[str, Any] | None = None,
    engine: str = "mujoco",
    plugins: Iterable[str | Path] = (),
    progress: Progress | None = None,
) -> list[Promotion]:
    """Add to `suite` the first incident of an episode file, or that of each episode of an experiment.

    The case is `task`, started `before` seconds ahead of the incident, or of the moment `at`. `values` sets what the
    episode does not give, such as a mass. Raises an InputError if no case can be made.
    """
    path, suite = folder_of(target), Path(suite)
    if not before >= 0 or not 0 <= variations <= MOST_VARIATIONS:
        raise InputError(f"--before cannot be negative, and --variations is from 0 to {MOST_VARIATIONS}.")
    if path.is_dir() and at is not None:
        if len(verdicts := (experiment := Experiment(path)).shown(False)) != 1:
            raise InputError("--at is a moment of one episode. Name its file.", Place(str(path)))
        path = experiment.episode_file(verdicts[0])
    check_suite(suite)
    for plugin in plugins:
        import_code(plugin, "plugin")
    files = _episodes(Experiment(path)) if path.is_dir() else [path]
    if not files:
        raise InputError(
            "it has no incident outside the held-out cases, so there is nothing to promote.", Place(str(path))
        )
    try:
        given = {key: canonical(value) for key, value in (values or {}).items()}
    except ValueError as error:
        raise InputError(f"--set: {error}.") from None
    results, rigs = list[Promotion](), dict[Path, BaseRig]()
    for file in files:
        recorded = open_episode(file)
        source = _task_file(recorded, task)
        if source not in rigs:
            rigs[source] = make_rig(load_task(source), engine)
            rigs[source].stage.check_values(given, None)
        results.append(result := Promotion(_incident(recorded, at), rigs[source].stage.task.name))
        try:
            rig = rigs[source]
            if isinstance(rig, Rig) and (at is not None or not _is_searched(file)):
                cases = list(_cases(recorded, rig, result, before, variations, given))
            else:
                cases = [_whole_case(recorded, rig, result, given)]
            result.added = sum(add_cases(suite, source, cases))
        except _NoCase as error:
            result.problem = str(error)
        if progress:
            progress(len(results), len(files))
    if all(each.problem for each in results):
        raise InputError(results[0].problem, Place(results[0].incident.episode))
    return results


class _NoCase(Exception):
    pass


def _episodes(experiment: Experiment) -> list[Path]:
    """Of a stress search, each failure as it was shrunk and, since that lies at the very edge, as it was found."""
    if (findings := (experiment.search or {}).get("findings")) is None:
        return list(dict.fromkeys(Path(each.episode) for each in incidents(experiment)))
    files = {each.key[1]: experiment.episode_file(each) for each in experiment.verdicts if not each.trial.repeat}
    return list(dict.fromkeys(files[each[key]] for each in findings for key in ("case", "found_case")))


def _is_searched(file: Path) -> bool:
    folder = home_of(file)
    return (folder / MANIFEST).exists() and bool(Experiment(folder).search)


def _whole_case(recorded: Recorded, rig: BaseRig, result: Promotion, given: dict[str, Any]) -> dict[str, Any]:
    """The trial's own case, from its start: the values are the finding, or an environment has no other start."""
    incident, own = result.incident, recorded.verdict.trial.case.values
    try:
        rig.stage.check_values(values := own | given, None)
    except InputError as error:
        raise _NoCase(f"it is no case of {rig.stage.task.name}: {error.cause}") from None
    result.case, result.from_episode = Case(rig.stage.task.name, values).id, tuple(own)
    origin = {"episode": incident.case, "policy": recorded.episode.meta["policy"]["name"]}
    origin["incident"] = f"{incident.kind} at {incident.time:.3f} s: {incident.detail}".removesuffix(": ")
    return {"name": f"{incident.case}: {incident.detail.partition(':')[0]}"[:80], "origin": origin, "values": values}


def _task_file(recorded: Recorded, task: str | Path | None) -> Path:
    name = recorded.verdict.key[0]
    if task is None and name not in available("task"):
        raise InputError("say which task the case is to be of, with --task.", Place(str(recorded.path)))
    return locate("task", task or name)


def _incident(recorded: Recorded, at: float | None) -> Incident:
    found, place = incidents_of(recorded.verdict, recorded.episode.events, recorded.path), Place(str(recorded.path))
    case, duration = recorded.verdict.trial.case, recorded.trace.time[-1]
    if at is not None and not 0 <= at <= duration:
        raise InputError(f"the episode runs from 0 to {duration:g} s, and has no moment {at:g}.", place)
    if at is not None:
        near = [each for each in found if abs(each.time - at) < 0.01]
        return near[0] if near else Incident("moment", at, "", case.id, case.name, str(recorded.path))
    if not found:
        raise InputError("the episode has no incident. To promote a moment of it, give --at SECONDS.", place)
    return found[0]


def _cases(
    recorded: Recorded, rig: Rig, result: Promotion, before: float, variations: int, given: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    episode, stage, incident, log = recorded.episode, rig.stage, result.incident, recorded.episode.meta.get("log")
    if log and not (
        (log["has_model"] and {*stage.layout.joints.names} & {*episode.meta["joints"]}) or "base_pos" in log["channels"]
    ):
        raise _NoCase(
            "it has none of the joints of the task's robot. Import the log with that --robot, or with --task."
        )
    if not log and tuple(episode.meta["coordinates"]) != stage.layout.coordinates:
        raise _NoCase(f"its robot and objects are not those of {stage.task.name}.")
    trace = episode_trace(episode, episode_world(episode, stage))
    pace = _whole_samples(trace) if isinstance(trace, LogTrace) else episode["time"]
    pace = pace if pace[0] <= incident.time else trace.time
    problems = []
    for ahead in itertools.islice(itertools.count(before, _STEP_BACK), _TRIES):
        # A case starts at a control step, where a trial's state is whole.
        result.start = float(pace[max(0, int(np.searchsorted(pace, incident.time - ahead + 1e-9, "right")) - 1)])
        own, assumed = starts.start_values(episode, trace, int(np.searchsorted(trace.time, result.start - 1e-9)))
        problems.append(_problem(rig, values := own | given))
        if not problems[-1] or result.start == pace[0]:
            break
    if problems[-1]:
        advice = "Choose another --before, or move what is in the way with --set."
        raise _NoCase(f"no valid case starts {before:g} s or more before {incident.time:g} s: {problems[0]}. {advice}")
    assumed = {key: why for key, why in assumed.items() if key not in given} | dict.fromkeys(given, "given")
    end = min(trace.time[-1], result.start + stage.task.settings.time_limit)
    span = result.start, end if incident.kind == "failed" else min(end, incident.time + _AFTER)
    result.case, result.assumed = Case(stage.task.name, values).id, assumed
    result.from_episode = tuple(key for key in own if key not in assumed)
    result.departure = (
        departure(episode, trace, stage.task, values, span, rig.engine.name) if span[1] > span[0] else None
    )
    name = f"{incident.name or incident.case}: {incident.kind.replace('_', ' ')}" + f" at {incident.time:.2f} s" * bool(
        incident.time
    )
    origin = (
        {"log": log["file"], "clock": log["clock"], "log_time": round(log["start"] + result.start, 6)} if log else {}
    )
    origin |= {"episode": incident.case, "policy": episode.meta["policy"]["name"], "start": round(result.start, 6)}
    origin |= {"incident": f"{incident.kind} at {incident.time:.3f} s: {incident.detail}".removesuffix(": ")}
    origin |= {
        "from_episode": list(result.from_episode),
        "assumed": assumed,
        "departure": str(result.departure or "not measured"),
    }
    yield {
        "name": name,
        "origin": origin | ({"approximate": True} if log and log["approximate"] else {}),
        "values": values,
    }
    drawn = {key: why for key, why in assumed.items() if why != "given"}
    near = itertools.islice(starts.variations(stage, values, drawn, int(result.case, 16)), 10 * variations)
    valid = itertools.islice((each for each in near if each != values and not _problem(rig, each)), variations)
    for number, each in enumerate(valid, 1):
        yield {"name": f"{name}, variation {number}", "origin": {"variation_of": result.case}, "values": each}


def _whole_samples(trace: LogTrace) -> np.ndarray:
    """The times outside gaps at which no joint of the log is missing, or else all of them."""
    missing = np.isnan(trace.joint_table().position)
    is_whole = ~trace.in_gap & ~missing[~missing.all(1)].any(0)
    return trace.time[is_whole] if is_whole.any() else trace.time


def _problem(rig: Rig, values: dict[str, Any]) -> str:
    try:
        rig.stage.check_values(values, None)
    except InputError as error:
        return error.cause.rstrip(".")
    return invalid_start(rig, values)
