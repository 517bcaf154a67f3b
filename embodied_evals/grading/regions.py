"""How deep one thing is inside, or over, another. Depths are in metres and negative outside."""

from __future__ import annotations

import itertools

import numpy as np

from embodied_evals.grading.trace import Trace
from embodied_evals.scene.layout import Thing
from embodied_evals.spec.scene import Object

_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))[..., None]
_SWEEP = 32


def depth_inside(trace: Trace, a: Thing, b: Thing, swept: bool = False) -> np.ndarray:
    """Of the centre of `a`; of a robot or link, the whole of it. With `swept`, the deepest since the sample before."""
    frames = trace.frames
    if a.kind in ("robot", "link"):
        return depth_of_bodies(trace, a, b)
    centre = frames.local(b.body, trace.position(a))
    if not trace.layout.is_container(b):
        return _swept_depth(trace, b, centre) if swept else _depth(trace, b, centre)
    half, opening = frames.box(b.body)[1], trace.axes(b)[2]
    # What is taller than the container is in it when it reaches into the lower half.
    reach = np.zeros(1) if a.kind == "tool" else _extent(trace, a, opening)
    low_enough = np.maximum(half[2], reach) - centre[2]
    depth = np.minimum(np.minimum(_box_depth(centre[:2], half[:2] - _wall(trace, b)), centre[2] + half[2]), low_enough)
    return np.where(opening[2] > -0.5, depth, -np.abs(depth) - half[2])


def depth_of_bodies(trace: Trace, a: Thing, b: Thing) -> np.ndarray:
    """Of the whole of `a`, by the boxes around its bodies, shape (N,)."""
    frames = trace.frames
    bodies = sorted({frames.stage.geom_body[geom] for geom in a.geoms}) or [a.body]
    depths = [trace.spread(_depth(trace, b, frames.local(b.body, _corners(trace, body))).min(0)) for body in bodies]
    return np.minimum.reduce(depths)


def _swept_depth(trace: Trace, region: Thing, points: np.ndarray) -> np.ndarray:
    depth = _depth(trace, region, points)
    before = np.concatenate([points[:, :1], points[:, :-1]], axis=1)
    step = np.sqrt(((points - before) ** 2).sum(0))
    could_cross = (depth <= 0) & (np.roll(depth, 1) <= 0) & (depth + np.roll(depth, 1) + step > 0)
    if could_cross.any():
        for share in np.arange(1, _SWEEP) / _SWEEP:
            depth = np.where(
                could_cross, np.maximum(depth, _depth(trace, region, points + share * (before - points))), depth
            )
    return depth


def depth_over(trace: Trace, a: Thing, b: Thing) -> np.ndarray:
    """Of the centre of `a`, seen from above, within the outline of `b`; of a container, within its opening."""
    frames = trace.frames
    centre, half = frames.box(b.body)
    if trace.layout.is_container(b):
        return _box_depth(frames.local(b.body, trace.position(a))[:2], half[:2] - _wall(trace, b))
    # Seen from above, a box is bounded by the directions across its three axes.
    axes, offset = trace.axes(b), (trace.position(a) - frames.point(b.body, centre))[:2]
    across = np.stack([-axes[:, 1], axes[:, 0]], axis=1)
    lengths = np.sqrt((across * across).sum(1))
    widths = (np.abs(np.einsum("kin,jin->kjn", across, axes[:, :2])) * half).sum(1)
    depths = (widths - np.abs((across * offset).sum(1))) / np.maximum(lengths, 1e-6)
    return np.where(lengths > 1e-6, depths, np.inf).min(0)


def _depth(trace: Trace, region: Thing, points: np.ndarray) -> np.ndarray:
    """`points` are in the region's own coordinates, shape (..., 3, N)."""
    centre, half = trace.frames.box(region.body)
    points = points - centre
    spec = trace.worlds[0].scene.things.get(region.name)
    shape = spec.shape if spec and spec.is_primitive else "box"
    if shape in ("box", "container"):
        return _box_depth(points, half)
    radial, height = np.hypot(points[..., 0, :], points[..., 1, :]), np.abs(points[..., 2, :])
    if shape == "cylinder":
        return _box_depth(np.stack([radial, height], axis=-2), half[1:])
    return half[0] - np.hypot(radial, np.maximum(height - (half[2] - half[0]), 0))


def _box_depth(points: np.ndarray, half: np.ndarray) -> np.ndarray:
    beyond = np.abs(points) - half
    outside = np.maximum(beyond, 0)
    return -np.sqrt((outside * outside).sum(-2)) - np.minimum(beyond.max(-2), 0)


def _corners(trace: Trace, body: int) -> np.ndarray:
    centre, half = trace.frames.box(body)
    return np.array([trace.frames.point(body, centre + corner * half) for corner in _CORNERS])


def _extent(trace: Trace, thing: Thing, direction: np.ndarray) -> np.ndarray:
    """How far the thing reaches from its centre along a direction."""
    half = trace.frames.box(thing.body)[1]
    along = np.abs((trace.axes(thing) * direction).sum(1))
    spec = trace.worlds[0].scene.things.get(thing.name)
    shape = spec.shape if spec else "box"
    if shape == "cylinder":
        return half[0] * np.hypot(along[0], along[1]) + half[2] * along[2]
    if shape in ("sphere", "capsule"):
        return half[0] + (half[2] - half[0]) * along[2]
    return (along * half).sum(0)


def _wall(trace: Trace, container: Thing) -> np.ndarray:
    specs: list[Object] = [world.scene.objects[container.name] for world in trace.worlds]
    return trace.frames.per_sample(np.array([spec.wall for spec in specs]))
