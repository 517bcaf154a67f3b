"""PyBullet, with a client for each live trial. Each world is built anew, since restoring one is inexact."""

from __future__ import annotations

import copy
import importlib.metadata
import itertools
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import mujoco
import numpy as np
from mujoco.batch import Batch

from embodied_evals.engines.bullet_friction import worst_departure
from embodied_evals.engines.bullet_model import Tree, unsupported, write_tree
from embodied_evals.engines.bullet_servos import stable_servos, unsupported_actuators
from embodied_evals.engines.bullet_world import RUNAWAY, Log, Simulation, bullet
from embodied_evals.engines.interface import Command, Stretch
from embodied_evals.errors import InputError
from embodied_evals.scene import rotations
from embodied_evals.scene.robots import SLIDE
from embodied_evals.scene.sensing import Sensing
from embodied_evals.scene.shapes import is_solid
from embodied_evals.scene.world import Stage, World
from embodied_evals.spec.vary import POSE_KEYS

_FROM_XYZW = [3, 0, 1, 2]
_PLACING = (*POSE_KEYS, "friction", "color", "speed", "wait", "path", "vel")
_idle_clients: list[int] = []


class BulletEngine:
    name: ClassVar[str] = "pybullet"
    version: ClassVar[str] = importlib.metadata.version("pybullet")
    bytes_per_trial = 24 * 2**20

    def __init__(self, stage: Stage, threads: int = 1) -> None:
        self.stage, model = stage, stage.model
        if missing := [*unsupported_actuators(stage), *unsupported(stage, Sensing(stage).sensors)]:
            more = f"; and {len(missing) - 5} more" if len(missing) > 5 else ""
            cause = f"PyBullet cannot express {'; '.join(missing[:5])}{more}. Use --engine mujoco, or change the model."
            raise InputError(cause, stage.task.scene_source.place())
        self.rotor, self.kp, self.kv = stable_servos(stage)
        self._weighed = weighed = copy.copy(model)
        slides = np.flatnonzero(model.jnt_type == SLIDE)
        np.add.at(weighed.body_mass, model.jnt_bodyid[slides], self.rotor[model.jnt_dofadr[slides]])
        weighed.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT | mujoco.mjtDisableBit.mjDSBL_SENSOR
        self._scales = Batch(weighed, 1, nthread=1)
        solid = set(model.geom_bodyid[is_solid(model)].tolist())
        self.roots = sorted({int(model.body_rootid[body]) for body in (*solid, *np.flatnonzero(model.body_weldid))})
        self.apart = [(a, b) for a, b in itertools.combinations(sorted(solid), 2) if not _collide(stage, a, b)]
        self._folder = tempfile.TemporaryDirectory(prefix="embodied-evals-")
        self._trees: dict[int, tuple[Tree, str]] = {}
        self._clients: list[int] = []
        weakref.finalize(self, _idle_clients.extend, self._clients)

    def caveats(self, worlds: Sequence[World]) -> list[str]:
        chosen = [
            world for world in worlds if not world.values or any(key.endswith(".friction") for key in world.values)
        ]
        return list(filter(None, [max(worst_departure(self.stage, world.model) for world in chosen[:20])[1]]))

    def controls(self, ids: np.ndarray) -> None:
        return None

    def reset(self, worlds: Sequence[World]) -> None:
        while len(self._clients) < len(worlds):
            self._clients.append(_idle_clients.pop() if _idle_clients else bullet.connect(bullet.DIRECT))
        self._sims = [
            Simulation(world, (self._tree(world, root) for root in self.roots), self.apart, client)
            for world, client in zip(worlds, self._clients, strict=False)
        ]
        self._qpos, self._qvel = map(np.array, zip(*(world.start for world in worlds), strict=True))

    def state(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._qpos[ids], self._qvel[ids]

    def _tree(self, world: World, root: int) -> tuple[Tree, str]:
        """A top body's URDF file. It is written once, unless the case changes the body's shape or mass."""
        name, folder = self.stage.layout.body_names[root], Path(self._folder.name)
        is_own = any(key.startswith(f"{name}.") and key[len(name) + 1 :] not in _PLACING for key in world.values)
        is_own &= name in world.scene.objects
        if is_own or root not in self._trees:
            tree, text = write_tree(world.model if is_own else self.stage.model, root, self.rotor, folder)
            (path := folder / f"{'case' if is_own else 'body'}{root}.urdf").write_bytes(text)
            if is_own:
                return tree, str(path)
            self._trees[root] = tree, str(path)
        return self._trees[root]

    def step(self, ids: np.ndarray, command: Command) -> Stretch:
        count, steps = command.position.shape[:2]
        model, first, driven = self.stage.model, self._sims[0], self.stage.layout.driven
        feeds = (command.position - model.qpos0[driven.qpos]) * self.kp + (command.velocity * self.kv)[:, None]
        gains = np.ones((count, len(self.kp)))
        if command.torque is not None:
            gains = np.isnan(command.torque) * 1.0
            feeds = np.where(gains[:, None] > 0, feeds, command.torque[:, None])
        feeds = feeds + self._weights(ids, steps)
        log = Log()
        for row, (sim, feed, kp, kv) in enumerate(
            zip(ids.tolist(), feeds.tolist(), (gains * self.kp).tolist(), (gains * self.kv).tolist(), strict=True)
        ):
            self._sims[sim].run(feed, kp, kv, [push[1:] for push in command.pushes if push[0] == row], log)
            log.edges.append(len(log.patches) // 8)
        qpos, qvel = np.empty((count, steps, model.nq)), np.empty((count, steps, model.nv))
        joints = np.array(log.joints).reshape(count, steps, -1)
        qpos[..., first.qpos], qvel[..., first.dofs] = (
            joints[..., first.q_at] + model.qpos0[first.qpos],
            joints[..., first.v_at],
        )
        torque = np.zeros((count, steps, len(self.kp)))
        torque[..., first.servos] = joints[..., first.torque_at]
        self._free_bodies(ids, log, qpos, qvel[:, -1])
        self._qpos[ids], self._qvel[ids] = qpos[:, -1], qvel[:, -1]
        runaway = ~(np.abs(self._qvel[ids]) < RUNAWAY).all(1) | ~np.isfinite(qpos).all((1, 2))
        unstable = dict.fromkeys(np.flatnonzero(runaway).tolist(), "a speed ran away in PyBullet")
        own = self.stage.layout.joints
        patches = np.array(log.patches).reshape(-1, 8)
        return Stretch(
            qpos, qvel.take(own.dofs, axis=2), torque[..., : len(own)], patches, np.array(log.edges), unstable
        )

    def _weights(self, ids: np.ndarray, steps: int) -> np.ndarray | float:
        """The torques that compensate gravity, shape (n, steps, joints): even from now to where the motion leads."""
        model, driven, count = self._weighed, self.stage.layout.driven, len(ids)
        if not model.body_gravcomp.any():
            return 0.0
        if self._scales.nsim < 2 * count:
            self._scales = Batch(model, 2 * count, nthread=1)
        qpos, torque = self._scales.bind("qpos"), self._scales.bind("qfrc_gravcomp")
        qpos[: 2 * count] = np.tile(self._qpos[ids], (2, 1))
        qpos[count : 2 * count, driven.qpos] += self._qvel[ids][:, driven.dofs] * self.stage.task.period
        self._scales.forward(np.arange(2 * count), mujoco.mjtStage.mjSTAGE_VEL)
        now, then = torque[: 2 * count, driven.dofs].reshape(2, count, 1, -1)
        return now + (then - now) * (np.arange(steps) / steps)[:, None]

    def _free_bodies(self, ids: np.ndarray, log: Log, qpos: np.ndarray, qvel: np.ndarray) -> None:
        """PyBullet gives the pose and velocity of the frame of inertia. These are the body's own."""
        count, steps, free = len(ids), qpos.shape[1], self._sims[0].free
        if not free:
            return
        poses = np.array(log.poses).reshape(count, steps, len(free), 7)
        speeds = np.array(log.speeds).reshape(count, len(free), 6)
        offsets = np.array([self._sims[sim].inertia_frames for sim in ids.tolist()])[:, None]
        quat = rotations.multiply(poses[..., 3:][..., _FROM_XYZW], offsets[..., 3:] * [1, -1, -1, -1])
        # Of a rotation's two quaternions, keep to the one that continues the last.
        columns = np.array([self.stage.layout.loose[self.stage.layout.body_names[root]] for root, _ in free])
        before = np.concatenate([self._qpos[ids][:, None, columns[:, :1] + np.arange(3, 7)], quat[:, :-1]], axis=1)
        quat *= np.cumprod(np.where((quat * before).sum(-1, keepdims=True) < 0, -1.0, 1.0), axis=1)
        turn = np.moveaxis(rotations.axes(np.moveaxis(quat, -1, 0)), (0, 1), (-2, -1))
        lever = (offsets[..., :3, None] * turn).sum(-2)
        qpos[..., columns[:, :1] + np.arange(7)] = np.concatenate([poses[..., :3] - lever, quat], axis=-1)
        linear, spin = (
            speeds[..., :3] - np.cross(speeds[..., 3:], lever[:, -1]),
            (turn[:, -1] * speeds[..., None, 3:]).sum(-1),
        )
        qvel[:, columns[:, 1:] + np.arange(6)] = np.concatenate([linear, spin], axis=-1)


def _collide(stage: Stage, a: int, b: int) -> bool:
    model = stage.model
    masks = model.body_contype[a] & model.body_conaffinity[b] or model.body_contype[b] & model.body_conaffinity[a]
    return bool(masks and (model.body_weldid[a] or model.body_weldid[b]) and stage.can_meet(a, b))
