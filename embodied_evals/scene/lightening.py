"""A model's physics without its visual data.

What only a compile of the whole model can tell, the inertias of bodies and the hulls of meshes, is cached.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from embodied_evals.scene.shapes import GEOM
from embodied_evals.spec.cache import Arrays, cached

_REVISION = 1
"""Part of the cache's key. Raise it with any change to what is cached."""
_SMALL_MESH = 1000
"""A colliding mesh of at most so many faces stays as it is, so that its contacts are plain MuJoCo's to the last bit."""
_FROM_GEOMS = mujoco.mjtInertiaFromGeom


class _Uses(NamedTuple):
    """What a model's physics needs of its meshes."""

    for_show: list[mujoco.MjsGeom]
    """The geoms that it can do without."""
    whole: set[str]
    """The meshes of which more than the hull matters."""
    hulls: set[str]


def lighten(spec: mujoco.MjSpec, name: str, compile_whole: Callable[[], mujoco.MjModel]) -> mujoco.MjSpec:
    """A copy with the same physics and far less data: no textures, no meshes for show, and hulls for large ones.

    `name` is the model's asset. `compile_whole` is called only to raise the error of a model that does not compile.
    """
    if not (spec.meshes or spec.textures):
        return spec
    key = _REVISION, mujoco.__version__, name, _editable_values(spec)
    learnt = cached("models", key, lambda: _learn(spec, compile_whole))
    light = spec.copy()
    uses = _uses(light)
    _set_inertias(light, learnt["inertias"])
    for material in light.materials:
        material.textures = [""] * len(material.textures)
    for lamp in light.lights:
        lamp.texture = ""
    unused = [mesh for mesh in light.meshes if mesh.name not in uses.whole | uses.hulls]
    for element in (*uses.for_show, *light.skins, *light.textures, *unused):
        light.delete(element)
    for index, mesh in enumerate(learnt["meshes"].tolist()):
        _replace(light.mesh(mesh), learnt[f"hull{index}"])
    files = {each.file for each in (*light.meshes, *light.hfields)}
    light.assets = {file: content for file, content in light.assets.items() if file in files}
    return light


def _editable_values(spec: mujoco.MjSpec) -> list[object]:
    """What a repair may have changed since the file was read, as far as it bears on what is cached."""
    compiler = spec.compiler
    values: list[object] = [compiler.inertiafromgeom, compiler.boundmass, compiler.boundinertia]
    values += [compiler.balanceinertia, compiler.inertiagrouprange.tolist()]
    for body in spec.bodies:
        values.append((body.name, body.mass, *body.ipos, *body.iquat, *body.inertia, *body.fullinertia))
    for geom in spec.geoms:
        values.append((geom.meshname, geom.contype, geom.conaffinity, geom.group, geom.density, geom.mass))
    return values


def _uses(spec: mujoco.MjSpec) -> _Uses:
    """A body with no colliding geom keeps the hulls of its visual meshes."""
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    sensed = {name for sensor in spec.sensors for name in (sensor.objname, sensor.refname) if name}
    solid_bodies = {geom.parent.name for geom in spec.geoms if geom.contype or geom.conaffinity or geom.name in paired}
    uses = _Uses([], sensed | {site.meshname for site in spec.sites}, set())
    uses.whole.update(mesh.name for mesh in spec.meshes if mesh.plugin.active)
    for geom in (geom for geom in spec.geoms if geom.meshname):
        is_solid = geom.contype or geom.conaffinity or geom.name in paired
        if geom.type != GEOM.mjGEOM_MESH or geom.name in sensed or geom.fluid_ellipsoid:
            uses.whole.add(geom.meshname)
        elif is_solid or geom.parent.name not in solid_bodies:
            uses.hulls.add(geom.meshname)
        else:
            uses.for_show.append(geom)
    return uses


def _learn(spec: mujoco.MjSpec, compile_whole: Callable[[], mujoco.MjModel]) -> Arrays:
    """`inertias` has a row of mass, inertia, position and quaternion for each body. `meshes` names each `hullN`."""
    plain = spec.copy()
    # These act on the bodies as they were written, and will act again on the light copy.
    plain.compiler.fusestatic = plain.compiler.discardvisual = False
    plain.compiler.settotalmass = -1
    for joint in plain.joints:
        joint.align = 0
    try:
        model = plain.compile()
    except ValueError:
        model = compile_whole()
    # MuJoCo would keep each mesh that it has read.
    mujoco.mj_clearCache(mujoco.mj_getCache())
    uses, hulls = _uses(plain), {}
    for name in sorted(uses.hulls - uses.whole):
        mesh = model.mesh(name).id
        if model.mesh_facenum[mesh] > _SMALL_MESH or model.mesh_graphadr[mesh] < 0:
            hulls[name] = _hull(model, mesh)
    inertias = np.column_stack([model.body_mass, model.body_inertia, model.body_ipos, model.body_iquat])
    bodies = [model.body(body.name).id for body in spec.bodies]
    learnt = {"inertias": inertias[bodies], "meshes": np.array(list(hulls), dtype=str)}
    return learnt | {f"hull{index}": corners for index, corners in enumerate(hulls.values())}


def _hull(model: mujoco.MjModel, mesh: int) -> np.ndarray:
    """The corners of a mesh's convex hull, in the frame of its geoms as they are written. Shape (n, 3)."""
    corners = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)
    if (graph := model.mesh_graphadr[mesh]) >= 0:
        count = model.mesh_graph[graph]
        corners = corners[model.mesh_graph[graph + 2 + count :][:count]]
    else:
        # MuJoCo takes no hull of what does not collide. SciPy is slow to import.
        from embodied_evals.spec.convex import hull_of

        corners = hull_of(corners).mesh.vertices
    turn = np.empty(9)
    mujoco.mju_quat2Mat(turn, model.mesh_quat[mesh])
    return corners @ turn.reshape(3, 3).T + model.mesh_pos[mesh]


def _set_inertias(spec: mujoco.MjSpec, inertias: np.ndarray) -> None:
    """Write out those that meshes had a share in."""
    bodies = spec.bodies[1:]
    are_ignored = [body.compiler.inertiafromgeom == _FROM_GEOMS.mjINERTIAFROMGEOM_TRUE for body in bodies]
    for body, row, is_ignored in zip(bodies, inertias[1:], are_ignored, strict=True):
        is_written = not math.isnan(body.ipos[0])
        if is_ignored or (not is_written and any(geom.meshname for geom in body.geoms)):
            body.mass, body.inertia, body.ipos, body.iquat = row[0], row[1:4], row[4:7], row[7:]
            body.explicitinertial, body.fullinertia[0] = True, math.nan
            body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
            body.compiler.inertiafromgeom = _FROM_GEOMS.mjINERTIAFROMGEOM_AUTO


def _replace(mesh: mujoco.MjsMesh, corners: np.ndarray) -> None:
    mesh.file = mesh.content_type = ""
    mesh.userface = mesh.usernormal = mesh.usertexcoord = mesh.userfacenormal = mesh.userfacetexcoord = []
    mesh.uservert = corners.ravel()
    mesh.scale, mesh.refpos, mesh.refquat = (1, 1, 1), (0, 0, 0), (1, 0, 0, 0)
    mesh.inertia, mesh.maxhullvert = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX, -1
