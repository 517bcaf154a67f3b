"""MJCF and URDF files gathered, with all that they refer to, into assets named by their content.

Stored that way, a model compiles the same on any machine, and reads nothing outside its experiment.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from embodied_evals.errors import InputError, Place, unknown
from embodied_evals.spec.assets import Assets, add_asset, file_content
from embodied_evals.spec.library import existing_file
from embodied_evals.spec.meshes import MESH_SUFFIXES, gather_link_meshes, gather_mjcf_file

_MAX_INCLUDES = 200


def gather_model(
    reference: str,
    place: Place,
    assets: Assets,
    arguments: Mapping[str, object] | None = None,
    concave: Collection[str] | bool = False,
) -> str:
    """Add a model, by path or as `menagerie:NAME`, to `assets`. Returns its name there.

    `arguments` are a xacro file's. `concave` names the links of a URDF that keep their hollows, or is true for all.
    """
    is_menagerie = reference.startswith("menagerie:")
    path = _menagerie(reference, place) if is_menagerie else existing_file("model", reference, place)
    if path.suffix.lower() in MESH_SUFFIXES:
        raise InputError("`model` takes an MJCF or URDF file, not a mesh. An object takes one as `mesh`.", place)
    return _gather_model(path, assets, [], concave)


def own_timestep(model: bytes) -> float | None:
    """The physics step that a gathered model sets, if any."""
    steps = [option.get("timestep") for option in ElementTree.fromstring(model).iter("option")]
    return next((float(step) for step in reversed(steps) if step), None)


def _gather_model(path: Path, assets: Assets, opened: list[Path], concave: Collection[str] | bool = False) -> str:
    root = _parse(path, opened)
    if root.tag == "robot":
        _gather_urdf(root, path, assets, concave)
    elif root.tag == "mujoco":
        _gather_mjcf(root, path, assets, opened)
    else:
        raise InputError(f"a model starts with <mujoco> or <robot>, and this with <{root.tag}>.", Place(str(path)))
    return add_asset(ElementTree.tostring(root), ".urdf" if root.tag == "robot" else ".xml", assets)


def _gather_mjcf(root: Element, path: Path, assets: Assets, opened: list[Path]) -> None:
    homes = dict(_inline(root, path, path, opened))
    settings: dict[str, str] = {}
    for compiler in root.iter("compiler"):
        keys = [key for key in ("assetdir", "meshdir", "texturedir", "strippath") if key in compiler.attrib]
        settings |= {key: compiler.attrib.pop(key) for key in keys}
    for element, home in homes.items():
        folder = settings.get("texturedir" if element.tag == "texture" else "meshdir", settings.get("assetdir", ""))
        for key in [key for key in element.attrib if key.startswith("file")]:
            name = Path(element.attrib[key]).name if settings.get("strippath") == "true" else element.attrib[key]
            if key == "file" and element.tag in ("mesh", "texture", "hfield"):
                element.attrib.setdefault("name", Path(name).stem)
            candidates = [path.parent / folder / name, home.parent / folder / name, home.parent / name]
            file = _find(element.tag, name, candidates, home)
            is_model = element.tag == "model"
            element.set(
                key, _gather_model(file, assets, opened) if is_model else gather_mjcf_file(element, file, assets)
            )


def _inline(parent: Element, path: Path, main: Path, opened: list[Path]) -> Iterator[tuple[Element, Path]]:
    """Replace each <include> by its content. Yields every element with the file that it came from."""
    children: list[Element] = []
    for child in parent:
        if child.tag == "include":
            name = child.get("file", "")
            file = _find("included file", name, [main.parent / name, path.parent / name], path)
            included = _parse(file, opened)
            yield from _inline(included, file, main, opened)
            children += included
        else:
            yield child, path
            yield from _inline(child, path, main, opened)
            children.append(child)
    parent[:] = children


def _gather_urdf(root: Element, path: Path, assets: Assets, concave: Collection[str] | bool) -> None:
    if any("xacro" in element.tag for element in root.iter()):
        raise InputError("this is a xacro file. Expand it first: xacro FILE > robot.urdf", Place(str(path)))
    extension = root.find("mujoco")
    extension = ElementTree.SubElement(root, "mujoco") if extension is None else extension
    compiler = extension.find("compiler")
    compiler = ElementTree.SubElement(extension, "compiler") if compiler is None else compiler
    folder = path.parent / compiler.attrib.pop("meshdir", "")
    compiler.attrib.update(fusestatic="false", discardvisual="false", strippath="false")

    def find(name: str) -> Path:
        return _find("mesh", name, _urdf_places(name, folder, path), path)

    for link in root.findall("link"):
        is_concave = concave if isinstance(concave, bool) else link.get("name") in concave
        gather_link_meshes(link, find, assets, is_concave)


def _urdf_places(name: str, folder: Path, path: Path) -> list[Path]:
    if not name.startswith("package://"):
        return [folder / name.removeprefix("file://")]
    package, _, inside = name.removeprefix("package://").partition("/")
    around = list(path.resolve().parents)
    roots = [*around, *(Path(each) for each in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if each)]
    roots += [Path(each, "share") for each in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if each]
    # The package's own folder may have been renamed, so the folders around the file count as the package too.
    return [*(root / package / inside for root in roots), *(root / inside for root in around[:3])]


def _find(kind: str, name: str, candidates: list[Path], home: Path) -> Path:
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    lines = home.read_bytes().splitlines()
    line = next((number for number, text in enumerate(lines, 1) if name.encode() in text), None)
    advice = (
        "Set ROS_PACKAGE_PATH to the folder that holds the package."
        if "://" in name
        else f"It is not at {candidates[0]}."
    )
    raise InputError(f"the {kind} {name!r} is missing. {advice}", Place(str(home), line))


def _parse(path: Path, opened: list[Path]) -> Element:
    opened.append(path)
    if len(opened) > _MAX_INCLUDES:
        raise InputError(f"includes go round in a circle, or pass the limit of {_MAX_INCLUDES}.", Place(str(path)))
    try:
        return ElementTree.fromstring(file_content(path))
    except ElementTree.ParseError as error:
        raise InputError(f"not valid XML: {error}.", Place(str(path), error.position[0])) from None


def _menagerie(reference: str, place: Place) -> Path:
    try:
        import mujoco_menagerie
    except ImportError:
        raise InputError(f"{reference} needs a package. Install it with: pip install mujoco-menagerie", place) from None
    name, _, entry = reference.removeprefix("menagerie:").partition("/")
    if name not in mujoco_menagerie.names():
        raise InputError(unknown("Menagerie model", name, mujoco_menagerie.names()), place)
    robot = mujoco_menagerie.get(name)
    if entry and entry not in robot.entry_names:
        raise InputError(unknown(f"file of {name}", entry, robot.entry_names), place)
    try:
        return Path(robot.xml(entry or robot.default_model))
    except mujoco_menagerie.MenagerieError as error:
        raise InputError(f"cannot get {reference}: {error}", place) from None
