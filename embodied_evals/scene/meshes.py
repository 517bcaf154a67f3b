"""Meshes in a scene: those of objects, and the convex hulls that stand for a model's meshes in its physics."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import mujoco
import numpy as np

from embodied_evals.scene.shapes import GEOM, add_shapes
from embodied_evals.spec.scene import Object


def add_mesh_shapes(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, thing: Object, assets: Mapping[str, bytes], with_looks: bool
) -> None:
    """Give the body of a `mesh` object its shapes."""
    assert thing.mesh
    spec.assets = {**spec.assets, thing.mesh: assets[thing.mesh]}
    inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX
    spec.add_mesh(name=f"{body.name} mesh", file=thing.mesh, scale=(thing.scale,) * 3, inertia=inertia)
    add_shapes(body, thing, f"{body.name} mesh")


def lighten(spec: mujoco.MjSpec, name: str, compile_whole: Callable[[], mujoco.MjModel]) -> mujoco.MjSpec:
    """A copy with the same physics and far less data: no textures, no meshes for show, and hulls for the others."""
    if not (spec.meshes or spec.textures):
        return spec
    model = compile_whole()
    spec = spec.copy()
    for body in spec.bodies[1:]:
        own = model.body(body.name)
        body.mass, body.inertia, body.ipos, body.iquat = own.mass[0], own.inertia, own.ipos, own.iquat
        body.explicitinertial, body.fullinertia[0] = True, math.nan
        body.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    solid_bodies = {geom.parent.name for geom in spec.geoms if geom.contype or geom.conaffinity or geom.name in paired}
    hulls, shown = {}, []
    for geom, own in zip(list(spec.geoms), map(model.geom, range(model.ngeom)), strict=True):
        is_solid = geom.contype or geom.conaffinity or geom.name in paired
        if geom.type == GEOM.mjGEOM_MESH and not is_solid and geom.parent.name in solid_bodies:
            shown.append(geom)
        elif geom.type == GEOM.mjGEOM_MESH:
            hulls[geom.meshname] = _hull(model, own.dataid[0])
    for element in (*shown, *spec.textures):
        spec.delete(element)
    used = {geom.meshname for geom in spec.geoms} | {site.meshname for site in spec.sites}
    for mesh in list(spec.meshes):
        if mesh.name in hulls:
            name = mesh.name
            mesh.name = ""
            spec.add_mesh(
                name=name,
                uservert=hulls[name].ravel(),
                scale=(1, 1, 1),
                inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_CONVEX,
            )
        if mesh.name not in used or not mesh.name:
            mesh.name = "unused mesh"
            spec.delete(mesh)
    spec.assets = {
        name: content for name, content in spec.assets.items() if not name.endswith((".stl", ".obj", ".msh", ".png"))
    } | {each.file: spec.assets[each.file] for each in (*spec.meshes, *spec.hfields) if each.file}
    return spec


def _hull(model: mujoco.MjModel, mesh: int) -> np.ndarray:
    """The corners of a mesh's convex hull, in the frame of its file."""
    corners = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    if (graph := model.mesh_graphadr[mesh]) >= 0:
        count = model.mesh_graph[graph]
        corners = corners[model.mesh_graph[graph + 2 + count :][:count]]
    turn = np.empty(9)
    mujoco.mju_quat2Mat(turn, model.mesh_quat[mesh])
    return corners @ turn.reshape(3, 3).T + model.mesh_pos[mesh]
