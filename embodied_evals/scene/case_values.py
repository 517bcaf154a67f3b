"""The values that a scene and its cases set, written into a compiled model."""

from __future__ import annotations

import math

import mujoco

from embodied_evals.scene.layout import Layout, Thing
from embodied_evals.scene.rotations import camera_orientation, orientation
from embodied_evals.scene.shapes import add_shapes, color
from embodied_evals.spec.scene import Object, Scene, Zone

_SHAPE_FIELDS = ("geom_size", "geom_pos", "geom_rbound", "geom_aabb")
_MASS_FIELDS = ("body_mass", "body_inertia", "body_ipos", "body_iquat")


def set_materials(model: mujoco.MjModel, layout: Layout, scene: Scene) -> None:
    """The masses and frictions that the scene gives."""
    for name, thing in scene.objects.items():
        _set_material(model, layout.things[name], thing)


def set_case_values(model: mujoco.MjModel, layout: Layout, nominal: Scene, case: Scene) -> None:
    """Make the model of the `nominal` scene that of a case."""
    for name, thing in case.things.items():
        if thing is not (old := nominal.things[name]):
            own = layout.things[name]
            model.body_pos[own.body], model.body_quat[own.body] = thing.pos, orientation(thing.quat, thing.rpy)
            if name in layout.loose:
                pose = slice(layout.loose[name][0], layout.loose[name][0] + 7)
                model.qpos0[pose] = model.qpos_spring[pose] = *model.body_pos[own.body], *model.body_quat[own.body]
            if thing.is_primitive and thing.size != old.size:
                _reshape(model, own, thing)
            if thing.color != old.color:
                model.geom_rgba[list(own.geoms)] = color(thing)
            if isinstance(thing, Object):
                _set_material(model, own, thing)
    for name, camera in case.cameras.items():
        if camera.is_placed:
            model.camera(name).pos, model.camera(name).quat = camera.pos, camera_orientation(camera)
        if camera.fov:
            model.camera(name).fovy = math.degrees(camera.fov)


def _reshape(model: mujoco.MjModel, own: Thing, thing: Zone) -> None:
    """Compiling the one body costs far less than compiling the scene again."""
    spec = mujoco.MjSpec()
    add_shapes(spec.worldbody.add_body(), thing)
    alone = spec.compile()
    for field in _SHAPE_FIELDS:
        getattr(model, field)[list(own.geoms)] = getattr(alone, field)
    for field in _MASS_FIELDS:
        getattr(model, field)[own.body] = getattr(alone, field)[1]


def _set_material(model: mujoco.MjModel, own: Thing, thing: Object) -> None:
    if thing.mass:
        bodies = model.body_rootid == own.body
        scale = thing.mass / max(model.body_mass[bodies].sum(), 1e-12)
        model.body_mass[bodies] *= scale
        model.body_inertia[bodies] *= scale
    if thing.friction is not None or not thing.model:
        model.geom_friction[list(own.geoms), 0] = 1.0 if thing.friction is None else thing.friction
