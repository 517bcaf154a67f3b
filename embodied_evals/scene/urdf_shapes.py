"""A URDF's shapes made into ones that MuJoCo takes."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from embodied_evals.scene.urdf_notes import RepairList
from embodied_evals.scene.urdf_tree import as_text, numbers
from embodied_evals.spec.urdf_files import MISSING_VISUAL

SHAPES = ("visual", "collision")

_SIZES = {"box": ("size",), "sphere": ("radius",), "cylinder": ("radius", "length"), "capsule": ("radius", "length")}
_THINNEST = 1e-4
"""What a plate or a rod of no thickness gets, in metres."""

_MISSING = "Visual meshes of {} are missing or cannot be read, and are left out."
_ALL_MISSING = "The only shapes of {} are visual meshes that are missing or cannot be read, so nothing touches there."
_EMPTY = "Shapes of no size in {} are left out."
_THICKENED = "Shapes of no thickness in {} are given 0.1 mm."


def correct_shapes(urdf: Element, repairs: RepairList) -> None:
    names: set[str] = set()
    for link in urdf.findall("link"):
        name = link.attrib["name"]
        if link.find(MISSING_VISUAL) is not None:
            repairs.add(_MISSING if shapes_of(link) else _ALL_MISSING, name, is_shapeless=not shapes_of(link))
        for shape in shapes_of(link):
            form = shape.find("geometry/*")
            if form is None or _is_empty(form):
                link.remove(shape)
                repairs.add(_EMPTY, name)
                continue
            if _thicken(form):
                repairs.add(_THICKENED, name)
            # URDF lets shapes share a name, and MuJoCo does not.
            if shape.get("name") in names:
                del shape.attrib["name"]
            elif "name" in shape.attrib:
                names.add(shape.attrib["name"])
            shape[:] = [child for child in shape if child.tag != "material" or _is_usable(child)]
    urdf[:] = [child for child in urdf if child.tag != "material" or _is_usable(child)]


def shapes_of(link: Element) -> list[Element]:
    return [child for child in link if child.tag in SHAPES]


def _is_empty(form: Element) -> bool:
    if form.tag == "mesh":
        return not any(numbers(form, "scale", (1, 1, 1)))
    return form.tag in _SIZES and not any(size for key in _SIZES[form.tag] for size in numbers(form, key, (0,)))


def _thicken(form: Element) -> bool:
    """Give a shape that is flat in some direction a thickness. Returns whether it was flat."""
    flat = [key for key in _SIZES.get(form.tag, ()) if 0 in numbers(form, key, ())]
    for key in flat:
        form.set(key, as_text(size or _THINNEST for size in numbers(form, key)))
    return bool(flat)


def _is_usable(material: Element) -> bool:
    """urdfdom passes over a colour that it cannot read."""
    color = material.find("color")
    if color is None:
        return bool(material.get("name"))
    try:
        return len(numbers(color, "rgba", ())) == 4
    except ValueError:
        return False
