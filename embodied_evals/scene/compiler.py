"""A task's scene assembled into one `MjSpec`."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import mujoco

from embodied_evals.errors import InputError, Place, unknown
from embodied_evals.scene.meshes import add_mesh_shapes
from embodied_evals.scene.model_files import compiled, read_model
from embodied_evals.scene.people import add_person
from embodied_evals.scene.repairs import Repair
from embodied_evals.scene.robots import FREE, Built, build_robot, exclude_joined
from embodied_evals.scene.rotations import camera_orientation, orientation
from embodied_evals.scene.shapes import GEOM, SURFACE, add_shapes
from embodied_evals.spec.scene import Object, Scene, Zone
from embodied_evals.spec.task import Task

IN_MODEL = "(part of the robot's model file)"

# MuJoCo would write MUJOCO_LOG.TXT into the user's folder. Its warnings are read from the counters instead.
_log = mujoco.MjLogConfig.get()
_log.logto_file = _log.logto_console = False
_log.set()


@dataclass(frozen=True)
class Assembly:
    spec: mujoco.MjSpec
    scene: Scene
    """The task's scene, with the objects that the robot's model file holds beside the robot."""
    robots: dict[str, Built]
    repairs: list[Repair]


def prefix(scene: Scene, robot: str) -> str:
    return "" if scene.robot else f"{robot}_"


def assemble(task: Task, with_looks: bool = False) -> Assembly:
    """Each object and zone is one top body of its own name, with its parts below it."""
    scene, source = task.scene, task.scene_source
    robots = {name: build_robot(task, name, with_looks) for name in scene.all_robots}
    found: dict[str, Object] = {}
    if scene.robot:
        spec = robots["robot"].spec
        found = _own_objects(robots["robot"], source.place("robot", "model"))
    else:
        spec = mujoco.MjSpec()
        for name, built in robots.items():
            if built.spec.worldbody.geoms or len(built.spec.worldbody.bodies) > len(built.roots):
                raise InputError("with several robots, each model holds its robot alone.", source.place("robots", name))
            _attach(spec, built.spec, spec.worldbody, prefix(scene, name))
    spec.option.timestep = task.timestep
    if not found:
        _set_options(spec.option)
    taken = {body.name for body in spec.bodies}
    if scene.floor is not None:
        if "floor" in taken:
            raise InputError("the robot's model file has a floor already. Remove `floor`.", source.place("floor"))
        floor = spec.worldbody.add_body(name="floor", pos=(0, 0, scene.floor))
        floor.add_geom(type=GEOM.mjGEOM_PLANE, size=(0, 0, 1), rgba=(0.8, 0.8, 0.8, 1), group=0, **SURFACE)
    for name, thing in scene.things.items():
        place = source.place("objects" if name in scene.objects else "zones", name)
        if name in taken:
            raise InputError(f"{name!r} names a link or body of the robot's model too. Rename it.", place)
        _add_thing(spec, name, thing, task, place, with_looks)
    _add_cameras(spec, task)
    repairs = [repair.prefixed(prefix(scene, name)) for name, built in robots.items() for repair in built.repairs]
    return Assembly(spec, scene.model_copy(update={"objects": found | scene.objects}), robots, repairs)


def _set_options(option: mujoco.MjOption) -> None:
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.cone, option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10
    # By default the larger friction wins, and a slippery object would grip as well as the fingers do.
    option.fricmix = mujoco.mjtFricMix.mjFRICMIX_MIN


def _own_objects(built: Built, place: Place) -> dict[str, Object]:
    """What a whole MJCF scene holds beside its robot. Shapes of the world itself get a body each, to have a name."""
    spec = built.spec
    if not spec.worldbody.geoms and len(spec.worldbody.bodies) == len(built.roots):
        return {}
    model = compiled(spec, place)
    for index, geom in enumerate(list(spec.worldbody.geoms)):
        name = geom.name or ("floor" if geom.type == GEOM.mjGEOM_PLANE else "world_shape")
        name += f"{index}" * (spec.body(name) is not None)
        own = model.geom(index)
        settings = {key: getattr(geom, key) for key in _GEOM_SETTINGS}
        # A mesh's compiled pose includes the shift to its centre, which compiling would add again.
        is_mesh = geom.type == GEOM.mjGEOM_MESH
        body = spec.worldbody.add_body(name=name, **({} if is_mesh else {"pos": own.pos, "quat": own.quat}))
        copy = body.add_geom(**settings, size=own.size, **({"pos": geom.pos, "quat": geom.quat} if is_mesh else {}))
        copy.alt = geom.alt if is_mesh else copy.alt
        # Sensors and pairs refer to the shape by name, and would be deleted with it.
        label, geom.name = geom.name, f"replaced shape {index}"
        copy.name = label
        spec.delete(geom)
    model, found = compiled(spec, place), {}
    for name in (body.name for body in spec.worldbody.bodies if body.name not in built.roots):
        own = model.body(name)
        is_loose = own.jntnum[0] and model.jnt_type[own.jntadr[0]] == FREE
        found[name] = Object(model=IN_MODEL, pos=tuple(own.pos), quat=tuple(own.quat), fixed=not is_loose)
    return found


_GEOM_SETTINGS = (
    *("type", "contype", "conaffinity", "condim", "priority", "friction", "solref", "solimp", "margin", "gap"),
    *("material", "rgba", "group", "meshname", "hfieldname", "surfacevel", "adhesion"),
)


def _attach(spec: mujoco.MjSpec, child: mujoco.MjSpec, body: mujoco.MjsBody, start: str) -> None:
    child.option = spec.option
    spec.assets = {**spec.assets, **child.assets}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        spec.attach(child, prefix=start, frame=body.add_frame())


def _add_thing(spec: mujoco.MjSpec, name: str, thing: Zone, task: Task, place: Place, with_looks: bool) -> None:
    body = spec.worldbody.add_body(name=name, pos=thing.pos, quat=orientation(thing.quat, thing.rpy))
    if not isinstance(thing, Object):
        add_shapes(body, thing)
        return
    if thing.person:
        add_person(spec, body, thing)
        return
    if thing.model:
        file = read_model(task, thing.model, place, with_looks)
        child = file.spec
        exclude_joined(child, file.model)
        for element in (*child.actuators, *child.keys, *(joint for joint in child.joints if joint.type == FREE)):
            child.delete(element)
        _attach(spec, child, body, f"{name}_")
    elif thing.mesh:
        add_mesh_shapes(spec, body, thing, task.assets, with_looks)
    else:
        add_shapes(body, thing)
    if not thing.fixed:
        body.add_freejoint()


def _add_cameras(spec: mujoco.MjSpec, task: Task) -> None:
    for name, camera in task.scene.cameras.items():
        place = task.scene_source.place("cameras", name)
        if not camera.is_placed:
            if spec.camera(name) is None:
                cause = unknown("camera", name, (each.name for each in spec.cameras))
                raise InputError(f"give the camera a `pos`, or name one of the model's: {cause}", place)
        elif spec.camera(name) is not None:
            raise InputError(f"the robot's model has a camera {name!r} already. Rename this one.", place)
        elif camera.link and spec.body(camera.link) is None:
            raise InputError(unknown("link", camera.link, (body.name for body in spec.bodies)), place)
        else:
            body = spec.body(camera.link) if camera.link else spec.worldbody
            body.add_camera(name=name, pos=camera.pos, quat=camera_orientation(camera))
