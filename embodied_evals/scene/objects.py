"""A task's objects and zones added to a scene."""

from __future__ import annotations

import mujoco

from embodied_evals.errors import InputError, Place
from embodied_evals.scene import contact_masks, overlaps, starts
from embodied_evals.scene.contact_masks import Solids
from embodied_evals.scene.flexes import give_flexes_shapes
from embodied_evals.scene.isolation import isolate
from embodied_evals.scene.joints import FREE
from embodied_evals.scene.meshes import add_mesh_shapes, size_notes
from embodied_evals.scene.model_files import read_model
from embodied_evals.scene.options import confine_contact_flag, stated_options
from embodied_evals.scene.people import add_person
from embodied_evals.scene.repairs import Repair
from embodied_evals.scene.robot_files import attach
from embodied_evals.scene.rotations import orientation
from embodied_evals.scene.shapes import add_shapes
from embodied_evals.scene.starts import Start
from embodied_evals.spec.scene import Object, Zone
from embodied_evals.spec.task import Task


class ThingBuilder:
    """Each object and zone is one top body of its own name, with its parts below it."""

    def __init__(self, task: Task, spec: mujoco.MjSpec, with_looks: bool) -> None:
        self._task, self._spec, self._with_looks = task, spec, with_looks
        self.plain_shapes: list[mujoco.MjsGeom] = []
        """Those that come from no model file."""
        self.solids: list[Solids] = []
        self.start = Start()
        self.repairs: list[Repair] = []
        self.refusals: list[InputError] = []

    def add(self, name: str, thing: Zone, place: Place) -> None:
        body = self._spec.worldbody.add_body(name=name, pos=thing.pos, quat=orientation(thing.quat, thing.rpy))
        if not isinstance(thing, Object):
            add_shapes(body, thing)
            return
        if thing.person:
            add_person(self._spec, body, thing)
        elif thing.model:
            self._add_model(body, thing, place)
        elif thing.mesh:
            add_mesh_shapes(self._spec, body, thing, self._task.assets, self._with_looks)
            self.repairs += size_notes(name, thing, self._task.assets)
        else:
            add_shapes(body, thing)
        if not thing.model:
            self.plain_shapes += body.find_all("geom")
        if not (thing.fixed or thing.person):
            body.add_freejoint()

    def _add_model(self, body: mujoco.MjsBody, thing: Object, place: Place) -> None:
        assert thing.model
        file, prefix = read_model(self._task, thing.model, place, self._with_looks), f"{body.name}_"
        child, model = file.spec, file.model
        free_joints = [joint for joint in child.joints if joint.type == FREE]
        if len(free_joints) > 1:
            cause = f"the model holds {len(free_joints)} loose bodies, and an object is one. Give each its own file."
            self.refusals.append(InputError(cause, place))
        is_rooted = free_joints or model.body_mass[model.body_weldid == 0].any() or child.worldbody.geoms
        if not (thing.fixed or is_rooted):
            raise InputError("the model's parts are jointed to the world. Give the object `fixed: true`.", place)
        isolate(child)
        confine_contact_flag(child, stated_options(self._task.assets[thing.model], child.option))
        has_home = any(key.name == "home" for key in child.keys)
        start = starts.take_keyframe(child, model, "home" if has_home else None)
        qpos, repairs = starts.into_range(model, start.qpos(model), but=())
        qpos = starts.with_joints(model, qpos, {}, driven=(), mends=True)
        if file.is_urdf:
            by_design = overlaps.overlap_by_design(model, [qpos], range(model.nbody))
            repairs += overlaps.keep_apart(child, model, by_design)
        for joint in (joint.name for joint in child.joints if joint.type != FREE):
            own = model.joint(joint)
            self.start.positions[prefix + joint] = qpos[own.qposadr[0] :][: len(own.qpos0)]
            if has_home:
                self.start.velocities[prefix + joint] = start.velocities[joint]
        give_flexes_shapes(child, model)
        for element in (*child.actuators, *free_joints):
            child.delete(element)
        self.solids.append(solids := contact_masks.solids(child, must_be_solid=[each.name for each in child.bodies]))
        self.repairs += [each.prefixed(prefix, body.name) for each in file.repairs + repairs + solids.repairs]
        attach(self._spec, child, body.add_frame(), prefix)
