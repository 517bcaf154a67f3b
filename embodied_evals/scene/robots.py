"""A robot's model file made ready for trials: its start, its tool frame, and a servo on each driven joint."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import mujoco
import numpy as np

from embodied_evals.errors import InputError, unknown
from embodied_evals.scene.model_files import compiled, read_model
from embodied_evals.scene.repairs import Repair
from embodied_evals.scene.rotations import axes, multiply, orientation
from embodied_evals.scene.shapes import intangible
from embodied_evals.spec.documents import Document
from embodied_evals.spec.robot import NO_LIMIT, Robot
from embodied_evals.spec.task import Task

FREE, BALL, SLIDE, HINGE = (
    int(getattr(mujoco.mjtJoint, f"mjJNT_{kind}")) for kind in ("FREE", "BALL", "SLIDE", "HINGE")
)
TOOL = "tool frame"

_TO = mujoco.mjtTrn
# A servo that the model lacks gives its full torque at this error (rad, m), and damps with this time constant.
_FULL_ERROR = {HINGE: 0.03, SLIDE: 0.012}
_DAMPING_TIME = 0.04
_FREQUENCY = 60.0


@dataclass
class Built:
    """What preparing a robot found out. Names are the model's own, without a prefix."""

    spec: mujoco.MjSpec
    roots: list[str]
    """The top bodies that belong to the robot. Any others are the objects of a whole scene."""
    arm: list[str] = field(default_factory=list)
    max_speed: dict[str, float] = field(default_factory=dict)
    """The speed limit of each joint for which one is stated. It is infinite where the user says that there is none."""
    repairs: list[Repair] = field(default_factory=list)
    start: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """The position and velocity at time 0 of joints that do not start at rest in the model's reference pose."""


def exclude_joined(spec: mujoco.MjSpec, model: mujoco.MjModel) -> None:
    """MuJoCo keeps a link from colliding with its parent, unless the parent is fixed. This does it there too."""
    done = {frozenset((each.bodyname1, each.bodyname2)) for each in spec.excludes}
    for child in range(1, model.nbody):
        if model.body_weldid[child] and not model.body_weldid[model.body_parentid[model.body_weldid[child]]]:
            for base in np.flatnonzero((model.body_rootid == model.body_rootid[child]) & (model.body_weldid == 0)):
                if frozenset(names := (model.body(base).name, model.body(child).name)) not in done:
                    spec.add_exclude(bodyname1=names[0], bodyname2=names[1])


def build_robot(task: Task, name: str, with_looks: bool) -> Built:
    robot = task.scene.all_robots[name]
    key = task.scene.robot_key(name) if task.scene_source.data.get("robot") or task.scene.robots else ("gymnasium",)
    return _Builder(task, robot, task.scene_source.part(*key), with_looks).built


class _Builder:
    def __init__(self, task: Task, robot: Robot, source: Document, with_looks: bool) -> None:
        self.task, self.robot, self.source = task, robot, source
        self.file = read_model(task, robot.model, source.place("model"), with_looks)
        self.spec = spec = self.file.spec
        if robot.floating:
            for body in spec.worldbody.bodies:
                if not body.joints:
                    body.add_freejoint(name=f"{body.name}_free")
        self.model = model = compiled(spec, source.place("model"))
        self.links = [model.body(body).name for body in range(1, model.nbody)]
        driven = self._driven()
        roots = dict.fromkeys(model.body(model.body_rootid[model.joint(joint).bodyid[0]]).name for joint in driven)
        self.gripper = self._known("joint", robot.gripper.joints if robot.gripper else (), driven, "gripper", "joints")
        self.built = Built(spec, list(roots), [joint for joint in driven if joint not in self.gripper])
        for links in robot.gripper.fingers if robot.gripper else ():
            self._known("link", links, self.links, "gripper", "fingers")
        for pair in robot.ignore_collisions:
            a, b = self._known("link", pair, self.links, "ignore_collisions")
            spec.add_exclude(bodyname1=a, bodyname2=b)
        for key, scanner in robot.scanners.items():
            (link,) = self._known("link", [scanner.link], self.links, "scanners", key, "link")
            spec.body(link).add_site(
                name=f"{key} scanner", pos=scanner.pos, quat=orientation(scanner.quat, scanner.rpy), group=5
            )
        if robot.wheels and len(self.built.arm) != 2:
            raise InputError("a robot with `wheels` has two driven joints: left, then right.", source.place("wheels"))
        exclude_joined(spec, model)
        self._start()
        self._limit_speeds()
        self._add_servos()
        self._compensate_gravity()
        self._add_tool()

    def _known(self, kind: str, names: Iterable[str], valid: Sequence[str], *key: str) -> list[str]:
        for name in names:
            if name not in valid:
                raise InputError(unknown(kind, name, valid), self.source.place(*key))
        return list(names)

    def _per_joint(self, given: Sequence[float | str], *key: str) -> dict[str, float]:
        arm = self.built.arm
        values = [np.inf if value == NO_LIMIT else float(value) for value in given]
        if len(values) != len(arm) and (len(values) != 1 or key == ("home",)):
            cause = f"{key[-1]} has {len(values)} values, but needs one for each of {', '.join(arm)}."
            raise InputError(cause, self.source.place(*key))
        return dict(zip(arm, np.broadcast_to(values, len(arm)).tolist(), strict=True))

    def _driven(self) -> list[str]:
        """The joints that the model's actuators move or, where it has none, all that follow no other."""
        model, found = self.model, set()
        for actuator, (kind, target) in enumerate(zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True)):
            joints = [target] if kind in (_TO.mjTRN_JOINT.value, _TO.mjTRN_JOINTINPARENT.value) else []
            if kind == _TO.mjTRN_TENDON.value:
                wraps = slice(model.tendon_adr[target], model.tendon_adr[target] + model.tendon_num[target])
                joints = model.wrap_objid[wraps][model.wrap_type[wraps] == mujoco.mjtWrap.mjWRAP_JOINT.value].tolist()
            if not joints or (model.jnt_type[joints] < SLIDE).any():
                label = model.actuator(actuator).name or actuator
                cause = f"the actuator {label!r} drives no hinge or slide, and actions are for those."
                raise InputError(cause, self.source.place("model"))
            found.update(joints)
        simple = {model.joint(joint).name: joint for joint in np.flatnonzero(model.jnt_type >= SLIDE)}
        if not model.nactuator:
            found = set(simple.values()) - set(model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value])
        named = self.robot.gripper.joints if self.robot.gripper else ()
        found.update(simple[name] for name in self._known("joint", named, list(simple), "gripper", "joints"))
        if not found:
            raise InputError("the model has no joint to drive.", self.source.place("model"))
        return [name for name, joint in simple.items() if joint in found]

    def _start(self) -> None:
        """Take the start from the keyframe. Keyframes then go, since they would not fit the model once it grows."""
        spec, model, robot, start = self.spec, self.model, self.robot, self.built.start
        keys = [model.key(key).name for key in range(model.nkey)]
        chosen = self._known("keyframe", [robot.keyframe], keys, "keyframe") if robot.keyframe else {"home"} & set(keys)
        is_placed = any(robot.pos) or any(robot.rpy) or robot.quat != (1, 0, 0, 0)
        for key in map(model.key, chosen):
            data = mujoco.MjData(model)
            data.qpos, data.qvel = key.qpos, key.qvel
            for joint in spec.joints:
                qpos, qvel = data.joint(joint.name).qpos.copy(), data.joint(joint.name).qvel.copy()
                # Moving a body changes the model's constants in their last digit, and a gait soon shows that.
                is_moved = joint.type == FREE and (is_placed or joint.parent.name not in self.built.roots)
                start[joint.name] = (qpos[:0] if is_moved else qpos), qvel
                if is_moved:
                    joint.parent.pos, joint.parent.quat = qpos[:3], qpos[3:]
                    joint.parent.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        for key in list(spec.keys):
            spec.delete(key)
        given = self._per_joint(robot.home, "home") if robot.home is not None else {}
        if robot.gripper:
            given |= dict(zip(robot.gripper.joints, robot.gripper.open, strict=True))
        for index in np.flatnonzero((model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value) & (model.eq_obj2id >= 0)):
            follower, leader = (model.joint(ids[index]).name for ids in (model.eq_obj1id, model.eq_obj2id))
            if leader in given:
                given.setdefault(follower, float(np.polyval(model.eq_data[index, 4::-1], given[leader])))
        start.update({name: (np.array([value]), np.zeros(1)) for name, value in given.items()})
        if is_placed:
            frame = spec.worldbody.add_frame(pos=robot.pos, quat=orientation(robot.quat, robot.rpy))
            for root in self.built.roots:
                (spec.body(root).frame or spec.body(root)).set_frame(frame)

    def _limit_speeds(self) -> None:
        speeds = self.built.max_speed
        speeds.update(self.file.max_speed)
        self.built.repairs += self.file.repairs
        if self.robot.max_speed:
            speeds.update(self._per_joint(self.robot.max_speed, "max_speed"))

    def _add_servos(self) -> None:
        """Each driven joint gets one position servo: with the YAML's gains, the model's, or gains that suit it."""
        spec, model, robot = self.spec, self.model, self.robot
        gains, torques = _own_servos(model)
        if robot.gains:
            kp, kv = (self._per_joint(getattr(robot.gains, key), "gains", key) for key in ("kp", "kv"))
            gains |= {joint: (kp[joint], kv[joint]) for joint in self.built.arm}
        if robot.max_torque:
            torques |= self._per_joint(robot.max_torque, "max_torque")
        if robot.gripper and robot.gripper.max_force:
            torques |= dict.fromkeys(self.gripper, robot.gripper.max_force)
        measured = {sensor.objname for sensor in spec.sensors if sensor.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR}
        old = {actuator.target: actuator.name for actuator in spec.actuators if actuator.name in measured}
        for actuator in list(spec.actuators):
            actuator.name = ""
        stale = list(spec.actuators)
        for name in (*self.built.arm, *self.gripper):
            joint, limit = spec.joint(name), torques.get(name, np.inf)
            inertia = 1 / model.dof_invweight0[model.joint(name).dofadr[0]]
            kp_default = (
                limit / _FULL_ERROR[int(joint.type)]
                if limit < np.inf
                else model.dof_M0[model.joint(name).dofadr[0]] * _FREQUENCY**2
            )
            stiffness, damping = gains.get(name, (kp_default, kp_default * _DAMPING_TIME))
            add_servo(spec, name, stiffness, damping).name = old.get(name, "")
            if limit < np.inf:
                joint.actfrclimited, joint.actfrcrange = mujoco.mjtLimited.mjLIMITED_TRUE, (-limit, limit)
                # A saturated servo loses its implicit damping. A joint lighter than this would then chatter.
                if self.task.settings.control.action != "joint_torque" or name in self.gripper:
                    joint.armature += max(0.0, damping * self.task.timestep - inertia)
            else:
                joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
        for actuator in stale:
            spec.delete(actuator)

    def _compensate_gravity(self) -> None:
        model, wanted = self.model, self.robot.gravity_compensation
        roots = [model.body(root).id for root in self.built.roots]
        if wanted is None:
            is_floating = (model.jnt_type[np.isin(model.jnt_bodyid, roots)] == FREE).any()
            if is_floating or self.task.settings.control.action == "joint_torque":
                return
        for body in np.flatnonzero(np.isin(model.body_rootid, roots) & (model.body_weldid != 0)):
            self.spec.body(model.body(body).name).gravcomp = float(wanted is not False)
        for name in (*self.built.arm, *self.gripper):
            self.spec.joint(name).actgravcomp = wanted is not False

    def _add_tool(self) -> None:
        if (tool := self.robot.tool) is None:
            return
        model = self.model
        sites = [model.site(site).name for site in range(model.nsite)]
        self._known("site or link", [tool.frame], [*filter(None, sites), *self.links], "tool")
        link, pos, quat = tool.frame, np.array(tool.pos), orientation(tool.quat, tool.rpy)
        if tool.frame in sites:
            site = model.site(tool.frame)
            link, pos, quat = (
                model.body(site.bodyid[0]).name,
                site.pos + pos @ axes(site.quat),
                multiply(site.quat, quat),
            )
        body, plain = self.spec.body(link), self.spec.default
        body.add_site(plain, name=TOOL, pos=pos, quat=quat, group=5)
        body.add_geom(plain, name=TOOL, type=mujoco.mjtGeom.mjGEOM_SPHERE, size=(1e-9, 0, 0), pos=pos, **intangible(5))


def add_servo(spec: mujoco.MjSpec, joint: str, kp: float, kv: float) -> mujoco.MjsActuator:
    actuator = spec.add_actuator(target=joint, trntype=_TO.mjTRN_JOINT, gear=(1, 0, 0, 0, 0, 0))
    actuator.set_to_position(kp=kp, kv=kv)
    actuator.ctrllimited = actuator.forcelimited = mujoco.mjtLimited.mjLIMITED_FALSE
    return actuator


def _own_servos(model: mujoco.MjModel) -> tuple[dict[str, tuple[float, float]], dict[str, float]]:
    """The gains of the model's position servos, and its torque limits, by joint."""
    gains = {}
    torques = {model.joint(j).name: model.jnt_actfrcrange[j, 1] for j in np.flatnonzero(model.jnt_actfrclimited)}
    for actuator in map(model.actuator, range(model.nactuator)):
        target, gear = actuator.trnid[0], abs(actuator.gear[0])
        is_servo = actuator.biastype[0] == mujoco.mjtBias.mjBIAS_AFFINE.value and actuator.biasprm[1] < 0
        force = actuator.forcerange[1] if actuator.forcelimited[0] else np.inf
        if not is_servo and actuator.ctrllimited[0] and not actuator.biasprm.any():
            force = min(force, abs(actuator.gainprm[0]) * actuator.ctrlrange[1])
        shares = {target: gear}
        if actuator.trntype[0] == _TO.mjTRN_TENDON.value:
            wraps = range(model.tendon_adr[target], model.tendon_adr[target] + model.tendon_num[target])
            shares = {model.wrap_objid[wrap]: gear * abs(model.wrap_prm[wrap]) for wrap in wraps}
        elif is_servo:
            gains[model.joint(target).name] = -actuator.biasprm[1] * gear**2, -actuator.biasprm[2] * gear**2
        for joint, share in shares.items():
            torques[model.joint(joint).name] = min(torques.get(model.joint(joint).name, np.inf), force * share)
    return gains, torques
