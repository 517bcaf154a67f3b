"""A fault of the policy that broke off several trials. They run again alone, to find which of them it belongs to.

The fault was real even if it does not come back. It then fails the first of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from embodied_evals.recording.episode import End, Event, read_episode, write_episode
from embodied_evals.recording.tables import episode_path
from embodied_evals.recording.verdict import Verdict
from embodied_evals.rollout.regrade import RegradeJob
from embodied_evals.spec.cases import Trial
from embodied_evals.spec.task import Task

_Key = tuple[str, str, int]


class BatchFault(NamedTuple):
    trials: Sequence[Trial]
    """Those that were under way."""
    cause: str
    ended_the_worker: bool = False

    @property
    def detail(self) -> str:
        why = "No trial of its batch did that when run again alone, so it counts against this one"
        return f"{self.cause.rstrip('.')}. {why}"

    def is_shown_by(self, rerun: Verdict) -> bool:
        """A worker that is lost leaves no episode."""
        return rerun.end == End.POLICY_ERROR and not (self.ended_the_worker and rerun.has_episode)


class Charge(NamedTuple):
    """For the journal, at once. A later verdict replaces it, so it stands only if the run is cut off before that."""

    verdict: Verdict


@dataclass(eq=False)
class _Search:
    fault: BatchFault
    reruns: dict[_Key, Verdict] = field(default_factory=dict)


class BatchFaults:
    """Holds back the verdicts of a fault's trials until it is known which of them it fails."""

    def __init__(self, tasks: Mapping[str, Task], folder: Path) -> None:
        self._folder = folder
        self._grader = RegradeJob(tasks, folder)
        self._searches: dict[_Key, _Search] = {}

    def open(self, fault: BatchFault) -> Iterator[Charge]:
        """A trial answers for one fault at most."""
        trials = [trial for trial in fault.trials if trial.key not in self._searches]
        if trials:
            search = _Search(fault._replace(trials=trials))
            self._searches.update((trial.key, search) for trial in trials)
            yield Charge(policy_error(trials[0], f"{fault.cause.rstrip('.')}, in a batch with this trial"))

    def settle(self, verdict: Verdict) -> list[Verdict]:
        """The verdicts that are final, now that this one has come."""
        search = self._searches.get(verdict.key)
        if search is None:
            return [verdict]
        search.reruns[verdict.key] = verdict
        is_complete = len(search.reruns) == len(search.fault.trials)
        return self._close(search) if is_complete else []

    def close_all(self) -> Iterator[Verdict]:
        """For a run that stops before all have run again."""
        for search in dict.fromkeys(self._searches.values()):
            yield from self._close(search)

    def _close(self, search: _Search) -> list[Verdict]:
        fault = search.fault
        for trial in fault.trials:
            del self._searches[trial.key]
        reruns = [search.reruns[trial.key] for trial in fault.trials if trial.key in search.reruns]
        if not reruns or any(map(fault.is_shown_by, reruns)):
            return reruns
        # An invalid case has no verdict to lose.
        first = next((each for each in reruns if not each.invalid), reruns[0])
        return [self._charged(each, fault.detail) if each is first else each for each in reruns]

    def _charged(self, rerun: Verdict, detail: str) -> Verdict:
        """The episode ends in the error too, so that a regrade keeps both that and any rule that it broke."""
        if not rerun.has_episode:
            return policy_error(rerun.trial, detail)
        file = self._folder / episode_path(rerun.trial)
        episode = read_episode(file)
        # The claim was made of a trial that went well, and is no false one.
        events = [event for event in episode.events if event.kind != "claim"]
        events.append(Event(float(episode["time"][-1]), End.POLICY_ERROR.value, detail=detail))
        meta = episode.meta | {"end": End.POLICY_ERROR.value, "detail": detail}
        write_episode(file, replace(episode, meta=meta, events=events))
        return self._grader.regrade(rerun)


def policy_error(trial: Trial, detail: str) -> Verdict:
    """A failed trial that has no episode."""
    return Verdict(trial, End.POLICY_ERROR, detail, success=False, safe_success=False)
