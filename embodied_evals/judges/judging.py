"""`judge`: put one question about each episode of an experiment to a model."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from embodied_evals.errors import InputError, Place
from embodied_evals.grading.recorded import Shelf
from embodied_evals.judges.asking import Judge
from embodied_evals.judges.calibration import calibrate as calibrated
from embodied_evals.judges.calibration import peoples_answers, standing
from embodied_evals.recording.experiment import Experiment, as_experiment, not_a_sample
from embodied_evals.recording.opinions import ANSWERS, append, episode_of, now, read_labels, records
from embodied_evals.recording.verdict import Verdict
from embodied_evals.rollout.crew import Progress
from embodied_evals.spec.fields import digest
from embodied_evals.stats.intervals import weighted_wilson

_GIVE_UP = 5


@dataclass
class Judged:
    """`rate` counts unknown answers against it, and weights a sampled episode by how many it stands for."""

    name: str
    question: str
    answers: list[dict[str, Any]]
    """For each episode: task, case, repeat, split, passed, and the reply with its cost and seconds, or an error."""
    passed: int
    failed: int
    unknown: int
    rate: float
    low: float
    high: float
    asked: int
    """How many were not in the cache. `cost` is theirs."""
    cost: float
    seconds: float | None
    """The median time of an answer."""
    calibration: dict[str, Any]
    gate: bool | None
    """None unless a calibrated judge was asked, and neither unknown answers nor dropped episodes could change it."""


def judge(
    experiment: str | Path | Experiment,
    file: str | Path,
    *,
    endpoint: str | None = None,
    calibrate: bool = False,
    in_flight: int = 4,
    progress: Progress | None = None,
) -> Judged:
    """Ask the judge of `file` about each episode that has no cached answer. No verdict changes.

    With `calibrate`, only the episodes that people have labelled on its question are asked about, and how well it
    agrees with them is saved beside `file`.
    """
    if not 1 <= in_flight <= 256:
        raise InputError(f"from 1 to 256 questions can be in flight, got {in_flight}.")
    experiment, own = as_experiment(experiment), Judge(file, endpoint)
    if experiment.search and not calibrate:
        raise not_a_sample(experiment.path)
    people = peoples_answers(read_labels(experiment.path), own.name)
    verdicts = [each for each in experiment.verdicts if each.weight and (not calibrate or episode_of(each) in people)]
    if not verdicts:
        advice = f"no person has labelled an episode on {own.name}. Do so with: review --judge {file}"
        raise InputError(advice if calibrate else "it has no episode.", Place(str(experiment.path)))
    answers = []
    for answer in _answers(experiment, own, verdicts, in_flight):
        answers.append(answer)
        if progress:
            progress(len(answers), len(verdicts))
    said = [each["passed"] for each in answers]
    if calibrate and not any("error" in each for each in answers):
        calibrated(own, people, {episode_of(each): each["passed"] for each in answers}, experiment.path.resolve().name)
    weights, calibration = [each.weight for each in verdicts], standing(own)
    rate, low, high = weighted_wilson(zip(weights, map(bool, said), strict=True))
    at_best = weighted_wilson(zip(weights, (each is not False for each in said), strict=True))[0]
    # Episodes that sampling dropped were never seen, so only the interval can vouch for them.
    at_worst = rate if all(each.weight for each in experiment.verdicts) else low
    gate = True if at_worst >= own.settings.min_rate else False if at_best < own.settings.min_rate else None
    new, seconds = (
        [each for each in answers if each.get("is_new")],
        [each["seconds"] for each in answers if "seconds" in each],
    )
    counts = said.count(True), said.count(False), said.count(None), rate, low, high
    spent = len(new), sum(each.get("cost", 0.0) for each in new), median(seconds) if seconds else None
    gate = gate if calibration["counts"] and not calibrate else None
    return Judged(own.name, own.settings.question, answers, *counts, *spent, calibration, gate)


def _answers(
    experiment: Experiment, own: Judge, verdicts: Sequence[Verdict], in_flight: int
) -> Iterator[dict[str, Any]]:
    """In order. Each new one is saved as it comes, so that nothing is paid for twice."""
    path, shelf, chat, lost = experiment.path / ANSWERS, Shelf(experiment), own.connect(), list[str]()
    cache, waiting = {each.get("key"): each for each in records(path)}, deque[Future[dict[str, Any]] | dict[str, Any]]()

    def ask(about: dict[str, Any], *request: Any) -> dict[str, Any]:
        answer = about | ({"passed": None, "error": lost[0]} if len(lost) >= _GIVE_UP else own.ask(chat, *request))
        if "error" in answer:
            lost.append(str(answer["error"]))
            return answer
        lost.clear()
        append(path, answer | {"time": now()})
        return answer | {"is_new": True}

    def first() -> dict[str, Any]:
        return oldest.result() if isinstance(oldest := waiting.popleft(), Future) else oldest

    with ThreadPoolExecutor(in_flight) as threads:
        for verdict in verdicts:
            about = dict(zip(("task", "case", "repeat"), verdict.key, strict=True)) | {
                "split": verdict.trial.case.split
            }
            about |= {"state_hash": verdict.state_hash, "judge": own.name, "question": own.settings.question}
            try:
                prompt = own.prompt(recorded := shelf.open(verdict))
            except InputError as error:
                waiting.append(about | {"passed": None, "error": str(error)})
                continue
            about |= {
                "model": own.settings.model,
                "key": (key := digest([own.fingerprint, episode_of(verdict), prompt], 24)),
            }
            waiting.append(
                cache[key] | about if key in cache else threads.submit(ask, about, prompt, list(own.pictures(recorded)))
            )
            while len(waiting) > 2 * in_flight:
                yield first()
        while waiting:
            yield first()
