"""The action mode of a task that names none."""

from __future__ import annotations

from collections.abc import Mapping
from xml.etree import ElementTree

from embodied_evals.spec.files import TaskFile
from embodied_evals.spec.robot import Robot
from embodied_evals.spec.scene import Scene

_OF_JOINTS = ("motor", "position", "velocity", "intvelocity", "cylinder", "general")
_LINEAR = {"gaintype": "fixed", "biastype": "affine"}


def with_default_action(settings: TaskFile, scene: Scene, assets: Mapping[str, bytes]) -> TaskFile:
    """`scene` has its models gathered into `assets`."""
    if "action" in settings.control.model_fields_set:
        return settings
    modes = {_suited(robot, assets[robot.model]) for robot in scene.all_robots.values()}
    mode = modes.pop() if len(modes) == 1 else "actuator" if "actuator" in modes else "joint_position"
    return settings.model_copy(update={"control": settings.control.model_copy(update={"action": mode})})


def _suited(robot: Robot, model: bytes) -> str:
    if not _has_only_joint_actuators(ElementTree.fromstring(model)):
        return "actuator"
    if robot.wheels:
        return "base_velocity"
    return "tool_delta" if robot.tool or robot.arms else "joint_position"


def _has_only_joint_actuators(model: ElementTree.Element) -> bool:
    """Suction cups apart, whether each is a motor or a servo on hinges or slides."""
    ropes = {tendon.get("name") for tendon in model.iter("spatial")}
    balls = {joint.get("name") for joint in model.iter("joint") if joint.get("type") in ("ball", "free")}
    balls |= {joint.get("name") for joint in model.iter("freejoint")}
    actuators = [each for each in model.findall("actuator/*") if each.tag != "adhesion" and "body" not in each.attrib]
    for actuator in actuators:
        target = actuator.get("joint") or actuator.get("jointinparent") or actuator.get("tendon")
        is_linear = all(actuator.get(key, "none") in (value, "none") for key, value in _LINEAR.items())
        if actuator.tag not in _OF_JOINTS or not is_linear or target is None or target in ropes | balls:
            return False
    return True
