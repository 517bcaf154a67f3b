"""A gathered MJCF or URDF file read into an `MjSpec`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from xml.etree import ElementTree

import mujoco

from embodied_evals.errors import InputError, Place
from embodied_evals.scene.meshes import lighten
from embodied_evals.scene.repairs import Repair
from embodied_evals.spec.task import Task


@dataclass(frozen=True)
class ModelFile:
    spec: mujoco.MjSpec
    """Every body and joint in it has a name."""
    model: mujoco.MjModel
    """What `spec` compiled to when it was read."""
    is_urdf: bool
    repairs: list[Repair] = field(default_factory=list)
    max_speed: dict[str, float] = field(default_factory=dict)
    """The speed limits that the file states, by joint, in rad/s or m/s."""


def read_model(task: Task, name: str, place: Place, with_looks: bool) -> ModelFile:
    """Read the asset `name`. Without its looks it has the same physics, and far less data."""
    spec = _parse(name, task.assets, place)
    if not with_looks:
        spec = lighten(spec, name, lambda: compiled(spec, place))
    max_speed = {}
    if name.endswith(".urdf"):
        for joint in ElementTree.fromstring(task.assets[name]).findall("joint"):
            for limit in joint.findall("limit"):
                # Exporters write 0 where the designer gave no limit.
                if speed := float(limit.get("velocity", 0)):
                    max_speed[joint.attrib["name"]] = speed
    return ModelFile(spec, compiled(spec, place), name.endswith(".urdf"), max_speed=max_speed)


def _parse(name: str, assets: Mapping[str, bytes], place: Place) -> mujoco.MjSpec:
    """A gathered MJCF or URDF model, in which every body and joint has a name."""
    if name.endswith(".urdf"):
        _check_masses(ElementTree.fromstring(assets[name]), place)
    text = assets[name].decode()
    try:
        spec = mujoco.MjSpec.from_string(text, assets={key: value for key, value in assets.items() if key != name})
    except ValueError as error:
        raise InputError(f"the model cannot be read: {' '.join(str(error).split())}", place) from None
    for kind, elements in (("body", spec.bodies), ("joint", spec.joints)):
        for index, element in enumerate(elements):
            element.name = element.name or f"unnamed_{kind}{index}"
    if name.endswith(".urdf"):
        for joint in ElementTree.fromstring(text).findall("joint"):
            if (mimic := joint.find("mimic")) is not None and joint.get("type") != "fixed":
                coupling = spec.add_equality(
                    type=mujoco.mjtEq.mjEQ_JOINT, name1=joint.get("name"), name2=mimic.get("joint")
                )
                coupling.data[:5] = float(mimic.get("offset", 0)), float(mimic.get("multiplier", 1)), 0, 0, 0
                coupling.solref = 0.005, 1
    return spec


def compiled(spec: mujoco.MjSpec, place: Place) -> mujoco.MjModel:
    try:
        return spec.compile()
    except ValueError as error:
        raise InputError(f"the model does not compile: {' '.join(str(error).split())}", place) from None


def _check_masses(urdf: ElementTree.Element, place: Place) -> None:
    """MuJoCo would make up a mass for a URDF link that has none, from its shapes."""
    masses = {
        link.get("name"): sum(float(m.get("value", 0)) for m in link.iter("mass")) for link in urdf.findall("link")
    }
    joints = [
        (joint.get("type"), parent.get("link"), child.get("link"))
        for joint in urdf.findall("joint")
        for parent in joint.findall("parent")
        for child in joint.findall("child")
    ]
    for kind, _, child in joints:
        rigid = [child]
        for link in rigid:
            rigid += [below for how, above, below in joints if how == "fixed" and above == link and below not in rigid]
        if kind != "fixed" and child in masses and not any(masses.get(link) for link in rigid):
            raise InputError(f"the link {child!r} moves, but has no mass. Give it an <inertial>.", place)
