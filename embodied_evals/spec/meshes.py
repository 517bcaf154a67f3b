"""Mesh files gathered into assets that MuJoCo reads."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element

from embodied_evals.errors import InputError, Place
from embodied_evals.spec.assets import Assets, add_asset, file_content
from embodied_evals.spec.library import existing_file
from embodied_evals.spec.scene import Object

MESH_SUFFIXES = (".stl", ".obj", ".msh")


def gather_mesh_object(thing: Object, place: Place, assets: Assets) -> str:
    """Add an object's `mesh` to `assets`. Returns its name there."""
    assert thing.mesh
    path = existing_file("model", thing.mesh, place)
    if path.suffix.lower() not in MESH_SUFFIXES:
        raise InputError("`mesh` takes an STL or OBJ file, and `model` an MJCF or URDF file.", place)
    return add_asset(file_content(path), path.suffix, assets)


def gather_mjcf_file(element: Element, file: Path, assets: Assets) -> str:
    """Add the file of an MJCF element, such as a mesh, a texture or a flex, to `assets`. Returns its name there."""
    return add_asset(file_content(file), file.suffix, assets)


def gather_link_meshes(link: Element, find: Callable[[str], Path], assets: Assets, is_concave: bool) -> None:
    """Make the shapes of a URDF link refer to `assets`. `find` gives the file of a `filename`, or raises."""
    for shape in [*link.findall("visual"), *link.findall("collision")]:
        for mesh in shape.iter("mesh"):
            name = mesh.get("filename", "")
            if name.lower().endswith(MESH_SUFFIXES):
                file = find(name)
                mesh.set("filename", add_asset(file_content(file), file.suffix, assets))
            elif shape.tag == "visual":
                link.remove(shape)
            else:
                raise InputError("the collision mesh is not STL or OBJ. Convert it.", Place(str(find(name))))
