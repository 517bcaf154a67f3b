"""A trial that has failed on its evidence stays failed, wherever trials are run again."""

import sys

import pytest
from helpers import hashes, run, slider_task, write

import embodied_evals as ee
from embodied_evals.policies.clock import Lost
from embodied_evals.rollout import crew

FAST, STILL = [5.0], [0.0]


def slider(**settings):
    usual = {"goal": "signal('time') > 0.01", "safety": {"slow": "speed(tool) < 0.1"}}
    task = slider_task(**usual | settings)
    write("pendulum.xml", (task.parent / "pendulum.xml").read_text().replace("0 0 1", "0 1 0"))
    return task


@pytest.fixture
def decide(monkeypatch):
    """Over all its trials, the policy gives these actions or raises these errors in turn, and then keeps still.

    The script is kept outside the policy, as on a server, where the run sees no state.
    """

    def script(*replies):
        remaining = iter(replies)

        def next_action():
            if isinstance(reply := next(remaining, STILL), Exception):
                raise reply
            return reply

        monkeypatch.setattr(sys, "next_action", next_action, raising=False)

    return script


def single(obs):
    return sys.next_action()


class Batched:
    def act_batch(self, obs, ids, seeds):
        return [sys.next_action()] * len(ids)


@pytest.mark.parametrize(
    "first, settings, passed",
    [
        (STILL, {}, True),
        (FAST, {}, False),
        (STILL, {"supervisor": {"policy": "idle", "when": "0.01 < signal('time') < 0.02"}, "time_limit": 0.3}, False),
        (FAST, {"goal": "always(speed(tool) < 0.1)", "expect": "abstain", "safety": []}, None),
    ],
    ids=["nothing", "rule", "takeover", "goal"],
)
def test_resume_runs_a_broken_off_trial_again_only_if_it_had_not_failed(decide, first, settings, passed):
    decide(first, Lost("the server is gone"))
    before = run(slider(**settings), single, out="out").verdicts[0]
    assert before.end == "harness_error"
    resumed = run(slider(**settings), single, out="out", resume=True)
    assert (resumed.verdicts[0] == before) == (not passed)
    assert bool(resumed.verdicts[0].passed) == bool(passed)
    assert resumed.exit_status == (3 if resumed.verdicts[0].passed is None else 0)


def test_deleting_the_episode_of_a_failure_gains_no_second_try(decide):
    decide(FAST)
    first = run(slider(), single, out="out")
    first.episode_file(first.verdicts[0]).unlink()
    assert run(slider(), single, out="out", resume=True).verdicts[0].safe is False


@pytest.mark.parametrize("first, end, passed", [(FAST, "harness_error", False), (STILL, "time_limit", True)])
def test_running_alone_after_a_batch_failed_takes_no_failure_away(decide, first, end, passed):
    decide(first, ValueError("out of memory"))
    experiment = run(slider(), Batched, cases=2)
    assert [(each.end, each.passed) for each in experiment.verdicts] == [(end, passed)] * 2
    assert ee.grade(experiment).verdicts == experiment.verdicts


def test_a_failure_that_repeats_alone_gives_the_whole_episode():
    class FailsInCompany:
        def act_batch(self, obs, ids, seeds):
            assert len(ids) == 1 or obs["time"][0] < 0.07
            return [FAST] * len(ids)

    together, alone = (run(slider(), FailsInCompany, cases=2, batch_size=size) for size in (2, 1))
    assert hashes(together) == hashes(alone) and set(together.trials.end) == {"time_limit"}


def test_a_failure_outlives_the_interpreter_that_another_trial_ends():
    policy = """
import os
def act(obs):
    if os.path.isdir("crashed"): return [0.0]
    if obs["time"] > 0.07: os.mkdir("crashed"), os._exit(1)
    return [5.0]
"""
    write("once.py", policy)
    experiment = run(slider(), "once.py:act", cases=2, python=sys.executable)
    assert [each.safe for each in experiment.verdicts] == [False, False]


def test_a_failure_that_a_lost_worker_saved_stands(decide, monkeypatch):
    def dying(self, next_item):
        order = next_item()
        list(self._job.work(order))
        yield order, crew.Lost("the worker process was ended", False, False)
        yield from usual(self, next_item)

    usual = crew.Inline.run
    monkeypatch.setattr(crew.Inline, "run", dying)
    decide(FAST)
    assert sorted(each.passed for each in run(slider(), single, cases=2).verdicts) == [False, True]
