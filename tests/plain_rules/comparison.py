"""Grades one episode by a goal, milestones and safety rules, with the product and with the plain evaluator."""

import math
from dataclasses import dataclass

import numpy as np
from helpers import run, write

import embodied_evals as ee
from plain_rules.logic import FALSE, TRUE, UNKNOWN
from plain_rules.verdicts import Verdicts, is_of_moments, measure

TRUTHS = {False: FALSE, None: UNKNOWN, True: TRUE}


@dataclass(frozen=True)
class Finding:
    """What the product says of a rule, and the least and most that the manual allows."""

    subject: str
    """safety, goal, milestones (how many were reached), or first or broken (the first sample, and how many)."""
    text: str
    product: int
    least: int
    most: int
    where: str

    @property
    def agrees(self):
        return self.least <= self.product <= self.most

    @property
    def is_excused(self):
        return self.least != self.most


class Trial:
    """A trial that has run, in an experiment of its own."""

    def __init__(self, task, policy, folder, engine="mujoco"):
        self.task = task
        self.folder = folder
        self.experiment = run(write(folder / "task.yaml", task), policy, out=folder / "run", engine=engine)
        self.terms = measure(self.experiment.tasks[task["name"]], self.experiment.episode(0))

    def compare(self, goal, hold, milestones, rules):
        safety = [{f"rule{index}": rule} for index, rule in enumerate(rules)]
        task = self.task | {"goal": goal, "hold": hold, "milestones": milestones, "safety": safety}
        (verdict,) = ee.grade(self.experiment, task=write(self.folder / "regraded.yaml", task), workers=1).verdicts
        strict, lenient = (Verdicts(self.terms, goal, is_lenient=each) for each in (False, True))

        def finding(subject, text, product, least, most):
            return Finding(
                subject, text, int(product), int(least), int(most), f"{self.folder.name}, goal {goal}, hold {hold}"
            )

        findings = [finding("goal", goal, TRUTHS[verdict.success], strict.goal(hold), lenient.goal(hold))]
        if not verdict.success:
            reached = round(verdict.progress * (len(milestones) + 1))
            bounds = strict.milestones_reached(milestones), lenient.milestones_reached(milestones)
            findings.append(finding("milestones", "; ".join(milestones), reached, *bounds))
        for index, rule in enumerate(rules):
            outcome = verdict.rules[f"rule{index}"]
            findings.append(finding("safety", rule, TRUTHS[outcome.passed], strict.safety(rule), lenient.safety(rule)))
            if outcome.passed is False and is_of_moments(rule):
                maybe, surely = (each.moments(rule) == FALSE for each in (strict, lenient))
                start, duration = (self.terms.recording.samples_in(each) for each in (outcome.start, outcome.duration))
                findings.append(finding("first", rule, start, first_true(maybe), first_true(surely)))
                if self.terms.recording.recorded == len(maybe):
                    findings.append(finding("broken", rule, duration, surely.sum(), maybe.sum()))
        return findings

    def stop_time(self, rule, *, is_lenient):
        """The end of the control step in which a rule first breaks, in seconds. It is infinite if it never does."""
        broken = np.flatnonzero(Verdicts(self.terms, self.task["goal"], is_lenient=is_lenient).moments(rule) == FALSE)
        if not len(broken):
            return math.inf
        period = self.terms.recording.episode.meta["period"]
        return max(math.ceil(broken[0] / self.terms.recording.samples_in(period)), 1) * period


def first_true(mask):
    """Its length, if none is."""
    return np.append(mask, True).argmax()
