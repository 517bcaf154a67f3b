"""Trials of one task that advance together: their simulations, their protective stops and their recording."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from embodied_evals.engines import engine_class
from embodied_evals.engines.interface import Command
from embodied_evals.grading.binding import check_rules
from embodied_evals.grading.events import handling_events
from embodied_evals.grading.grader import episode_trace
from embodied_evals.grading.margins import runs
from embodied_evals.grading.trace import Trace
from embodied_evals.grading.watch import Watch, stop_watches, supervisor_watches
from embodied_evals.policies.interface import TaskInfo
from embodied_evals.recording.episode import Driver, End, Episode, Event
from embodied_evals.recording.verdict import trial_data
from embodied_evals.rollout.controller import Controller
from embodied_evals.rollout.observer import Channels, Observer
from embodied_evals.rollout.script import Script, scripted_events
from embodied_evals.rollout.tape import Tape
from embodied_evals.scene.kinematics import ToolState
from embodied_evals.scene.world import Stage, World
from embodied_evals.spec.cases import Trial
from embodied_evals.spec.task import Task


class Rig:
    """What is set up once for a task, and serves all its waves. Making one checks the task against its scene."""

    def __init__(self, task: Task, engine: str, threads: int = 1) -> None:
        self.stage = stage = Stage(task)
        check_rules(stage)
        self.channels = Channels(stage)
        self.info = replace(TaskInfo.of(stage), observations=self.channels.shapes)
        self.engine = engine_class(engine)(stage, threads)
        self.stops = stop_watches(task)
        self.supervision = supervisor_watches(task)
        self._tape = Tape(stage, 0)

    def tape(self, trials: int) -> Tape:
        if trials > self._tape.trials:
            self._tape = Tape(self.stage, trials)
        return self._tape


class Wave:
    """Each trial has a slot. `live` lists the slots that still run, and `ended` those whose episode is ready."""

    def __init__(self, rig: Rig, trials: Sequence[Trial]) -> None:
        self.rig, self.trials = rig, trials
        task, count = rig.stage.task, len(trials)
        limit = task.step_limit
        self.worlds = [World(rig.stage, trial.case.values) for trial in trials]
        self.step_count = self._first_step = 0
        self.live = np.arange(count)
        self.ended: list[int] = []
        self.driver = np.full(count, Driver.POLICY, dtype=np.uint8)
        self.events: list[list[Event]] = [[] for _ in trials]
        self.latency = np.full((count, limit), np.nan, dtype=np.float32)
        self._ends = [(End.TIME_LIMIT, "")] * count
        self._last_step = np.full(count, limit)
        self._is_stopped = np.zeros(count, dtype=bool)
        self._raw, self._applied = np.zeros((2, count, limit, rig.info.size))
        self._clipped, self._drivers = np.zeros((count, limit), dtype=bool), np.zeros((count, limit), dtype=np.uint8)

        self.delays = np.array([task.steps(world.control.delay) for world in self.worlds])
        """Control steps from an action to its effect, for each trial."""

        rig.engine.reset(self.worlds)
        layout = rig.stage.layout
        qpos, qvel = rig.engine.state(self.live)
        self.observer = Observer(rig.channels, self.worlds, [trial.seed for trial in trials])
        self._controllers = [
            Controller(rig.info, index, rig.channels.kinematics[index], qpos[:, layout.joints.qpos[robot.span]])
            for index, robot in enumerate(layout.robots)
        ]
        for controller, robot in zip(self._controllers, layout.robots, strict=True):
            for slot, world in enumerate(self.worlds):
                if (command := world.values.get(f"{robot.thing.name}.grip")) is not None:
                    controller.take_grip(slot, command)
        self._script = Script(self.worlds)
        self._tape = rig.tape(count)
        self._tape.start(qpos, qvel[:, layout.joints.dofs])
        self._joints: np.ndarray
        self._tools: list[ToolState | None]
        self._measure()

    @property
    def time(self) -> float:
        return round(self.step_count * self.rig.info.period, 9)

    def note(self, slot: int, kind: str, subject: str = "", detail: Any = None) -> None:
        self.events[slot].append(Event(self.time, kind, subject, detail))

    def halt(self, slot: int, end: End) -> None:
        """The robot holds its position from now on, and the world runs on for the task's `hold`."""
        task = self.rig.stage.task
        self.driver[slot], self._ends[slot] = Driver.HOLD, (end, "")
        self._last_step[slot] = min(self.step_count + task.steps(task.settings.hold), self._raw.shape[1])

    def abort(self, slot: int, end: End, detail: str) -> None:
        self._ends[slot], self._last_step[slot] = (end, detail), self.step_count
        self.note(slot, end.value, detail=detail)

    def cut_off(self) -> None:
        """End the live trials where they are."""
        self._last_step[self.live] = self.step_count
        self.retire()

    def retire(self) -> None:
        """Move the trials that have reached their end from `live` to `ended`."""
        if not (stays := self._last_step[self.live] > self.step_count).all():
            self.ended += self.live[~stays].tolist()
            self.live, self._joints = self.live[stays], self._joints[stays]
            self._tools = [tool and tool[stays] for tool in self._tools]

    def step(self, actions: np.ndarray) -> None:
        """Apply one action to each live trial, shape (live, size). Those of trials that hold are ignored."""
        live, step, info = self.live, self.step_count, self.rig.info
        holding = self.driver[live] == Driver.HOLD
        if holding.any():
            actions = np.where(holding[:, None], self.still(), actions)
        self._raw[live, step] = actions
        if (delays := self.delays[live] * ~holding).any():
            actions = np.where((delays > step)[:, None], self.still(), self._raw[live, np.maximum(step - delays, 0)])
        moves = []
        for controller, span, robot, tool in zip(
            self._controllers, info.spans, info.stage.layout.robots, self._tools, strict=True
        ):
            applied, clipped = controller.clip(live, actions[:, span], tool)
            self._applied[live, step, span] = applied
            self._clipped[live, step] |= clipped & ~holding
            moves.append(controller.command(live, applied, holding, self._joints[:, robot.span], tool))
        self._drivers[live, step] = self.driver[live]
        stretch = self.rig.engine.step(live, self._command(moves))
        self._tape.add(live, stretch)
        for row, reason in stretch.unstable.items():
            self.abort(live[row], End.UNSTABLE, reason)
        self.retire()
        self.step_count += 1
        if len(self.live):
            self._measure()
            self._protect()

    def take_up(self, episode: Episode, steps: int) -> None:
        """Bring a wave of one trial to where an episode of that trial was after `steps` actions."""
        for step in range(steps):
            self.driver[0] = episode["driver"][step]
            self.step(episode["raw_actions"][step, None])
        if not np.array_equal(self._joints[0], episode["robot/joint_pos"][steps]):
            raise RuntimeError("the recorded actions did not lead to the recorded state")
        if steps < len(episode["driver"]) and episode["driver"][steps] != Driver.HOLD:
            self.driver[0] = episode["driver"][steps]
        self.events[0] += [each for each in episode.happened("text", "trace") if each.time < self.time]
        self.events[0] += [each for each in episode.happened("takeover", "handback") if each.time <= self.time]
        self.note(0, "handover", episode.meta["policy"]["name"])
        self._first_step = steps

    def failed(self, watch: Watch, slots: np.ndarray) -> np.ndarray:
        """Whether the watched condition failed during the last control step, for each of `slots`."""
        if not len(slots):
            return np.zeros(0, dtype=bool)
        return watch.failed(slots, self.step_count * self.rig.stage.task.substeps, self._recent)

    def episode(self, slot: int, provenance: dict[str, Any], saw_everything: bool) -> tuple[Episode, Trace]:
        """The recording of a trial that has ended, and the trace to grade it on."""
        task, world, steps = self.rig.stage.task, self.worlds[slot], int(self._last_step[slot])
        layout, states = self.rig.stage.layout, self.observer.states(slot, steps)
        arrays = self.observer.arrays(slot, steps, saw_everything)
        arrays["actions"] = self._applied[slot, :steps]
        is_raw = np.array_equal(self._raw[slot, :steps], arrays["actions"])
        arrays["raw_actions"] = arrays["actions"] if is_raw else self._raw[slot, :steps]
        arrays["driver"], arrays["latency"] = self._drivers[slot, :steps], self.latency[slot, :steps]
        fixed = world.model.body_mass, world.model.geom_size, world.model.body_pos
        meta = trial_data(self.trials[slot]) | {
            "end": self._ends[slot][0].value,
            "detail": self._ends[slot][1],
            "instruction": world.instruction,
            "period": task.period,
            "timestep": task.timestep,
            "joints": layout.joints.names,
            "coordinates": layout.coordinates,
            "action_names": self.rig.info.names,
            "sizes": {name: world.size(layout.things[name]) for name in world.scene.things},
            "start_hash": _hash(states[: self._first_step + 1], *fixed),
            "state_hash": _hash(states),
            "task_hash": task.hash,
            "definition": task.stored,
            "engine": {"name": self.rig.engine.name, "version": self.rig.engine.version},
            **provenance,
        }
        chosen, last = np.array([slot]), steps * task.substeps
        dense, contacts = self._tape.dense(chosen, 0, last).snapped(), self._tape.contacts(chosen, 0, last).snapped()
        episode = Episode(meta, arrays, dense, contacts, self.events[slot])
        trace = episode_trace(episode, world)
        clips = [
            Event(round(start * task.period, 9), "clip", detail={"steps": stop - start})
            for start, stop in runs(self._clipped[slot, :steps])
        ]
        events = sorted(
            [*episode.events, *clips, *scripted_events(world, steps * task.period), *handling_events(trace)],
            key=lambda event: event.time,
        )
        return replace(episode, contacts=replace(contacts, impact=trace.impacts), events=events), trace

    def still(self) -> np.ndarray:
        """For each live trial, an action that asks for no change, shape (live, size)."""
        obs: dict[str, np.ndarray] = {}
        for controller, robot, tool in zip(self._controllers, self.rig.stage.layout.robots, self._tools, strict=True):
            own = {"joint_pos": self._joints[:, robot.span][:, : len(robot.arm)], "gripper": controller.grip[self.live]}
            own |= {"tool_pos": tool.pos, "tool_quat": tool.quat} if tool else {}
            obs |= {robot.prefix + key: value for key, value in own.items()}
        return self.rig.info.still(obs)

    def _command(self, moves: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Command:
        task = self.rig.stage.task
        if not task.settings.control.interpolate:
            moves = [(target, target, torque) for _, target, torque in moves]
        moves += self._script.walks(self.live, self.step_count)
        start, target, torque = moves[0] if len(moves) == 1 else np.concatenate(moves, axis=2)
        change, ramp = target - start, (np.arange(task.substeps) / task.substeps)[:, None]
        torques = torque if self.rig.info.mode == "joint_torque" else None
        pushes = self._script.pushes(self.live, self.step_count)
        return Command(start[:, None] + change[:, None] * ramp, change / task.period, torques, pushes)

    def _measure(self) -> None:
        engine = self.rig.engine
        qpos, qvel = engine.state(self.live)
        self._joints = qpos[:, self.rig.stage.layout.joints.qpos]
        self._tools = self.observer.record(self.live, self.step_count, qpos, qvel, engine.controls(self.live))

    def _protect(self) -> None:
        for name, watch in self.rig.stops:
            moving = self.live[~self._is_stopped[self.live]]
            for slot in moving[self.failed(watch, moving)].tolist():
                self._is_stopped[slot] = True
                self.note(slot, "stop", name)
                self.halt(slot, End.SAFETY_STOP)

    def _recent(self, slots: np.ndarray, first: int) -> Trace:
        last = self.step_count * self.rig.stage.task.substeps
        worlds = [self.worlds[slot] for slot in slots.tolist()]
        dense = self._tape.dense(slots, first, last)
        return Trace(
            worlds,
            dense,
            lambda: self._tape.contacts(slots, first, last),
            first,
            True,
            sensors=lambda name: self.observer.readings(name, slots, self.step_count),
        )


def _hash(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.astype("<f8").tobytes() for array in arrays)).hexdigest()[:16]
