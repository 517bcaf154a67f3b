"""What is refused in a URDF, since no reading of it is safe: a broken tree, and numbers that are none."""

from __future__ import annotations

import math
from xml.etree.ElementTree import Element

from embodied_evals.errors import InputError, unknown
from embodied_evals.spec.model_xml import place_of

_JOINT_TYPES = ("revolute", "continuous", "prismatic", "fixed", "floating", "planar", "spherical")
_NO_LIMITS = ((0.0, -1.0), (1.0, -1.0))
"""The lower and upper limit by which files for PyBullet say that a joint has none."""

_COUNTS = {
    "origin": {"xyz": 3, "rpy": 3, "quat_xyzw": 4},
    "axis": {"xyz": 3},
    "limit": dict.fromkeys(("lower", "upper", "effort", "velocity"), 1),
    "dynamics": {"damping": 1, "friction": 1},
    "mimic": {"multiplier": 1, "offset": 1},
    "mass": {"value": 1},
    "inertia": dict.fromkeys(("ixx", "iyy", "izz", "ixy", "ixz", "iyz"), 1),
    "box": {"size": 3},
    "sphere": {"radius": 1},
    "cylinder": {"radius": 1, "length": 1},
    "capsule": {"radius": 1, "length": 1},
    "mesh": {"scale": 3},
}
"""How many numbers each attribute holds, by element."""


def check_urdf(root: Element) -> None:
    """Raise an InputError at the first fault."""
    links = _by_name(root, "link")
    joints = _by_name(root, "joint")
    if not links:
        raise InputError("the URDF has no <link>.", place_of(root))
    for link in links.values():
        for tag in ("inertial", "visual", "collision"):
            for element in link.iterfind(f"{tag}//*"):
                _check_numbers(element)
    for joint in joints.values():
        _check_joint(joint)
    _check_tree(links, joints)
    _check_mimics(joints)


def _by_name(root: Element, tag: str) -> dict[str, Element]:
    named: dict[str, Element] = {}
    for element in root.findall(tag):
        name = element.get("name")
        if not name:
            raise InputError(f"this <{tag}> has no name. Give it one.", place_of(element))
        if name in named:
            cause = f"a {tag} named {name!r} is already at {place_of(named[name])}. Rename one."
            raise InputError(cause, place_of(element))
        named[name] = element
    return named


def _check_numbers(element: Element) -> None:
    for key, count in _COUNTS.get(element.tag, {}).items():
        if (text := element.get(key)) is None:
            continue
        try:
            values = [float(word) for word in text.split()]
        except ValueError:
            values = []
        is_uniform_scale = element.tag == "mesh" and len(values) == 1
        if (len(values) != count and not is_uniform_scale) or not all(
            _is_allowed(element.tag, value) for value in values
        ):
            wanted = "a number" if count == 1 else f"{count} numbers"
            raise InputError(f"`{key}` of <{element.tag}> must be {wanted}, and is {text!r}.", place_of(element))


def _is_allowed(tag: str, value: float) -> bool:
    if tag in ("mass", "inertia"):
        return True  # An impossible one is repaired.
    return not math.isnan(value) if tag == "limit" else math.isfinite(value)


def _check_joint(joint: Element) -> None:
    kind = joint.get("type", "")
    if kind not in _JOINT_TYPES:
        raise InputError(unknown("joint type", kind, _JOINT_TYPES), place_of(joint))
    for element in joint.findall("origin") if kind == "fixed" else joint:
        _check_numbers(element)
    axis = joint.find("axis[@xyz]")
    has_axis = kind in ("revolute", "continuous", "prismatic", "planar")
    if has_axis and axis is not None and not any(map(float, axis.attrib["xyz"].split())):
        raise InputError(f"the axis of {joint.get('name')!r} is zero. Give it a direction.", place_of(axis))
    limit = joint.find("limit")
    if kind in ("revolute", "prismatic") and limit is not None and joint.find("mimic") is None:
        lower, upper = float(limit.get("lower", 0)), float(limit.get("upper", 0))
        says_no_limits = "lower" in limit.attrib and (lower, upper) in _NO_LIMITS
        if lower > upper and not says_no_limits:
            cause = f"the lower limit of {joint.get('name')!r}, {lower:g}, is above its upper limit, {upper:g}."
            raise InputError(f"{cause} Set both: one that is left out is 0.", place_of(limit))


def _check_tree(links: dict[str, Element], joints: dict[str, Element]) -> None:
    parents: dict[str, str] = {}
    for joint in joints.values():
        parent, child = _end(joint, "parent", links), _end(joint, "child", links)
        if child in parents:
            cause = f"the link {child!r} is the child of two joints, and a URDF is a tree. Remove one."
            raise InputError(cause, place_of(joint))
        if _leads_to(child, parent, parents):
            raise InputError(f"the joint {joint.get('name')!r} closes a loop, and a URDF is a tree.", place_of(joint))
        parents[child] = parent


def _end(joint: Element, tag: str, links: dict[str, Element]) -> str:
    """The link at one end of a joint."""
    end = joint.find(f"{tag}[@link]")
    if end is None:
        raise InputError(f'the joint {joint.get("name")!r} needs a <{tag} link="...">.', place_of(joint))
    if end.attrib["link"] not in links:
        raise InputError(unknown("link", end.attrib["link"], links), place_of(end))
    return end.attrib["link"]


def _check_mimics(joints: dict[str, Element]) -> None:
    leaders: dict[str, str] = {}
    for name, joint in joints.items():
        mimic = joint.find("mimic")
        if mimic is not None and joint.get("type") != "fixed":
            if _leads_to(name, mimic.get("joint", ""), leaders):
                raise InputError(f"the joint {name!r} ends up mimicking itself. Remove one <mimic>.", place_of(mimic))
            leaders[name] = mimic.get("joint", "")


def _leads_to(goal: str, start: str, steps: dict[str, str]) -> bool:
    while start != goal and start in steps:
        start = steps[start]
    return start == goal
