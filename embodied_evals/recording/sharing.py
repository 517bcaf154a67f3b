"""Recordings made fit to share. Those of earlier releases hold arguments and paths as they were given."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from embodied_evals.recording.episode import Episode, Event
from embodied_evals.recording.verdict import Outcome, Verdict
from embodied_evals.spec.redaction import Redactor
from embodied_evals.spec.task_code import redacted


def experiment_redactor(manifests: Iterable[Mapping[str, Any]]) -> Redactor:
    """One that knows the secrets in these experiments."""
    arguments: list[Any] = []
    for manifest in manifests:
        baseline = (manifest.get("search") or {}).get("baseline")
        arguments += _arguments([manifest.get("policy"), baseline], manifest.get("tasks", {}).values())
    return Redactor(arguments).with_environment()


def episode_redactor(episode: Episode) -> Redactor:
    return Redactor(_arguments([episode.meta.get("policy")], [episode.meta["definition"]])).with_environment()


def redacted_policy(policy: Mapping[str, Any], redactor: Redactor) -> dict[str, Any]:
    return {**policy, **{key: redactor.arguments(policy[key]) for key in ("name", "args") if key in policy}}


def redacted_verdict(verdict: Verdict, redactor: Redactor) -> Verdict:
    """An error's text is in the detail, or in the cause of an outcome that is unknown."""

    def cleaned(outcome: Outcome) -> Outcome:
        return outcome._replace(cause=redactor.text(outcome.cause)) if outcome.passed is None else outcome

    rules = {name: cleaned(outcome) for name, outcome in verdict.rules.items()}
    return replace(verdict, detail=redactor.text(verdict.detail), goal=cleaned(verdict.goal), rules=rules)


def redacted_episode(episode: Episode, redactor: Redactor) -> Episode:
    meta = dict(episode.meta)
    meta["policy"] = redacted_policy(meta["policy"], redactor)
    meta["detail"] = redactor.text(meta["detail"])
    for key in meta.keys() & {"definition", "graded_by"}:
        meta[key] = meta[key] | {"task": redacted(meta[key]["task"], redactor)}
    if episode.is_log:
        meta["name"], meta["values"] = redactor.data([meta["name"], meta["values"]])
        meta["log"] = meta["log"] | {"file": redactor.text(meta["log"]["file"])}
    return replace(episode, meta=meta, events=redacted_events(episode.events, redactor))


def redacted_events(events: Iterable[Event], redactor: Redactor) -> list[Event]:
    """The subject of a handover is a policy's name. That of other events names a thing, a rule or a channel."""
    events = (
        each._replace(subject=redactor.text(each.subject)) if each.kind == "handover" else each for each in events
    )
    return [each._replace(detail=redactor.data(each.detail)) for each in events]


def _arguments(policies: Iterable[Mapping[str, Any] | None], tasks: Iterable[Mapping[str, Any]]) -> list[Any]:
    found = [[policy.get("name"), policy.get("args")] for policy in policies if policy]
    for task in (stored["task"] for stored in tasks):
        for code in filter(None, [task.get("supervisor"), task.get("scene", {}).get("gymnasium")]):
            found.append([code.get("policy"), code.get("env"), code.get("args")])
    return found
