"""The built-in predicates, each as a margin over time."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from embodied_evals.grading import signals
from embodied_evals.grading.ask import Ask
from embodied_evals.grading.distance import PASSED_THROUGH, gap
from embodied_evals.grading.margins import HAIR, Margin, all_of, any_of, measured, runs
from embodied_evals.grading.regions import depth_inside, depth_over
from embodied_evals.grading.signals import Group, hardest_contact
from embodied_evals.grading.trace import MissingEvidence, Trace
from embodied_evals.recording.dense import TORQUE_STEP, snap
from embodied_evals.scene.layout import RobotLayout, Thing
from embodied_evals.spec.vocabulary import CONTACT_WINDOW, REST_WINDOW

SUPPORT_SHARE = 0.25
GRIP_FORCE = 0.1
REST_SPEED = 0.01
UPRIGHT_TILT = math.radians(10)
DROP_HEIGHT = 0.02


def touching(trace: Trace, a: Group, b: Group, ask: Ask) -> Margin:
    """The force in newtons where they touch, and minus the gap in metres where they do not."""
    load = signals.force(trace, a, b)
    if trace.first_sample == 0 and load[: (head := trace.samples(CONTACT_WINDOW / 2) + 1)].any():
        # What is laid on a surface at time 0 needs a few physics steps to press on it.
        first = int((load[:head] > 0).argmax())
        load[:first] = load[first]
    touches = load > 0
    apart = gap(trace, a, b, np.zeros(1), of_contact=True)
    values = np.where(touches, load, -HAIR)
    if ask.seek and not touches[ask.focus :].all() and (ask.seek < 0 or ask.nested or not touches[ask.focus :].any()):
        gaps = apart.over_time(
            ~ask, [(max(start, ask.focus), stop) for start, stop in runs(~touches) if stop > ask.focus]
        )
        # Something small and fast can pass through between two physics steps, and the engine then has no contact.
        values = np.where(touches, load, np.where(gaps < -PASSED_THROUGH, -gaps, np.minimum(-gaps, -HAIR)))
    pressed = measured(values, "N", lambda at: (f"touch with {load[at]:.3g} N", hardest_contact(trace, a, b, at)))
    clear = measured(values, "m", lambda at: (_apart_or_through(-values[at]), apart.nearest(at)[1]))
    margin = Margin(values, values, lambda at, upper: (pressed if touches[at] else clear).explain(at, upper))
    # No engine has contacts with a zone, or between two fixed things. There, to touch is to overlap.
    still = [[thing for thing in side if thing.is_fixed] for side in (a, b)]
    zones = [[thing for thing in side if thing.kind == "zone"] for side in (a, b)]
    ghosts = [pair for pair in ((zones[0], b), (a, zones[1]), (still[0], still[1])) if all(pair)]
    return any_of([margin, *(_overlapping(trace, first, second, ask) for first, second in ghosts)])


def on(trace: Trace, a: Thing, b: Thing, ask: Ask) -> Margin:
    """`b` carries a share of the weight of `a`, whose centre is over `b`."""
    mass = trace.frames.per_sample(np.array([world.mass(a) for world in trace.worlds]))
    weight = mass * -trace.frames.stage.model.opt.gravity[2]
    lift = _recent_mean(trace, trace.push(a.bodies, b.bodies)[2])
    names = a.name, b.name
    carried = measured(lift - SUPPORT_SHARE * weight, "N", lambda at: (f"{b.name} carries {lift[at]:.3g} N", names))
    if b.kind not in ("object", "part"):
        return carried
    depth = trace.spread(depth_over(trace, a, b))
    return all_of([carried, measured(depth, "m", lambda at: (_inside_or_out(depth[at], a, f"over {b.name}"), names))])


def inside(trace: Trace, a: Thing, b: Thing, ask: Ask) -> Margin:
    if ask.negated and (a.kind in ("robot", "link") or a.name in trace.layout.people):
        return _overlapping(trace, [a], [b], ask)
    depth = trace.spread(depth_inside(trace, a, b, swept=ask.negated))
    return measured(depth, "m", lambda at: (_inside_or_out(depth[at], a, f"inside {b.name}"), (a.name, b.name)))


def placed(trace: Trace, a: Thing, b: Thing, ask: Ask) -> Margin:
    """What lies across a container's rim is supported by it, but is not placed in it."""
    is_hollow = b.kind == "zone" or trace.layout.is_container(b)
    there = inside(trace, a, b, ask._replace(negated=False)) if is_hollow else on(trace, a, b, ask)
    borne = _recent_mean(trace, _borne(trace, a))
    carried = _recent_mean(trace, trace.load(a.bodies, trace.layout.links))
    names = a.name, b.name
    gripped = measured(
        np.where(carried > 0, -carried, np.inf),
        "N",
        lambda at: (f"the robot still touches {a.name}", (a.name, "robot")),
    )
    supported = measured(np.where(borne > 0, np.inf, -HAIR), "N", lambda _: (f"{a.name} is in the air", names))
    return _in_order([there, gripped, supported, at_rest(trace, a, ask)])


def grasped(trace: Trace, a: Thing, ask: Ask) -> Margin:
    """The weaker finger's force in newtons, where the two fingers' forces oppose."""
    squeeze = grip(trace, a)
    return measured(squeeze - GRIP_FORCE, "N", lambda at: (f"{a.name} is clamped with {squeeze[at]:.3g} N", (a.name,)))


def grip(trace: Trace, a: Thing, robot: RobotLayout | None = None) -> np.ndarray:
    """How hard one robot, or the one that does so hardest, clamps `a`."""
    if robot is None:
        return np.maximum.reduce([grip(trace, a, each) for each in trace.layout.robots])

    def compute() -> np.ndarray:
        if not robot.fingers or not all(any(trace.between(a.bodies, finger)) for finger in robot.fingers):
            return np.zeros(trace.count)
        left, right = (_recent_mean(trace, trace.push(a.bodies, finger)) for finger in robot.fingers)
        sizes = [np.sqrt(np.einsum("in,in->n", force, force)) for force in (left, right)]
        # Two fingertips that press on an object's top can drag towards each other by friction, but their forces stay
        # within 90 degrees. A grip on a heavy load comes close to that, and then nothing else bears the object.
        limit = np.where(_recent_mean(trace, _borne(trace, a)) > 0, -0.5, 0.25)
        return np.where(np.einsum("in,in->n", left, right) < limit * sizes[0] * sizes[1], np.minimum(*sizes), 0.0)

    return trace.memo(("grip", a, robot), compute)


def dropped(trace: Trace, a: Thing, ask: Ask) -> Margin:
    """From the moment that it has fallen too far, to the end."""
    worst = np.maximum.accumulate(fall(trace, a))
    return measured(worst - DROP_HEIGHT, "m", lambda at: (f"{a.name} fell {worst[at]:.3g} m", (a.name,)))


def fall(trace: Trace, a: Thing) -> np.ndarray:
    """How far the object has come down, in metres, since it was last grasped or touched anything but the robot."""
    height, drop = trace.spread(trace.position(a)[2]), np.zeros(trace.count)
    if height.max() > height.min():
        for start, stop in runs((_borne(trace, a) == 0) & (grip(trace, a) <= GRIP_FORCE)):
            # The grip is a mean over the recent past, so it outlasts the moment of letting go.
            lead = trace.samples(CONTACT_WINDOW) if start and grip(trace, a)[start - 1] > GRIP_FORCE else 1
            top = np.maximum.accumulate(height[max(start - lead, 0) : stop])
            drop[start:stop] = top[start - stop :] - height[start:stop]
    return drop


def at_rest(trace: Trace, a: Thing, ask: Ask) -> Margin:
    """By the recent mean speed of its fastest point, so that spinning is not rest."""
    bodies = [trace.layout.body_names.index(name) for name in a.bodies] if a.kind == "object" else [a.body]
    steps = np.append(0.0, trace.rate(np.maximum.reduce([np.diff(trace.frames.travel(body)) for body in bodies])))
    speed = _recent_mean(trace, steps, REST_WINDOW)
    return measured(REST_SPEED - speed, "m/s", lambda at: (f"{a.name} moves at {speed[at]:.3g} m/s", (a.name,)))


def upright(trace: Trace, a: Thing, ask: Ask) -> Margin:
    tilt = trace.spread(signals.tilt(trace, a))
    return measured(
        UPRIGHT_TILT - tilt, "rad", lambda at: (f"{a.name} tilts {math.degrees(tilt[at]):.3g} deg", (a.name,))
    )


def within_limits(trace: Trace, robot: Thing, ask: Ask) -> Margin:
    """The share of a limit that is left, for the joint and the limit with the least. A range counts from its middle."""
    layout, dense, own = trace.layout, trace.dense, trace.layout.robot_of(robot)
    arm, count, rows = own.arm, len(own.arm), slice(own.first, own.first + len(own.arm))
    ranged = np.isfinite(arm.low)
    middle, half = np.where(ranged, arm.low, 0.0), np.where(ranged, arm.high - arm.low, np.inf) / 2
    middle += np.where(ranged, half, 0.0)
    kinds = [
        ("position", trace.known(arm.qpos), middle, half),
        ("speed", dense.joint_vel[rows], np.zeros(count), own.max_speed),
        # A motor that saturates is at its limit, so the limit is rounded as the torques were.
        ("torque", dense.joint_torque[rows], np.zeros(count), snap(arm.max_torque, TORQUE_STEP)),
    ]
    if not any(np.isfinite(limit).any() for *_, limit in kinds):
        raise MissingEvidence("the robot has no limits")
    used = [np.abs(values - centre[:, None]) / limit[:, None] for _, values, centre, limit in kinds]

    def describe(at: int) -> tuple[str, tuple[str, ...]]:
        kind, joint = divmod(int(np.argmax(np.nan_to_num([each[:, at] for each in used], nan=1.0))), count)
        name, values, centre, limit = kinds[kind]
        if np.isnan(values[joint, at]):
            return f"the log has no {name} of {arm.names[joint]}", ()
        bound = centre[joint] + math.copysign(limit[joint], values[joint, at] - centre[joint])
        body = layout.body_names[trace.frames.stage.model.jnt_bodyid[arm.ids[joint]]]
        return f"{arm.names[joint]} {name} is {values[joint, at]:.4g}, limit {bound:.4g}", (body,)

    share = np.maximum.reduce([each.max(0) for each in used])
    if np.isnan(share.max()):
        # Where a log lacks some value that has a limit, only a broken limit is known.
        for each, (*_, limit) in zip(used, kinds, strict=True):
            each[np.isinf(limit)] = 0
        known = np.fmax.reduce([np.fmax.reduce(each) for each in used])
        share = np.where(known > 1, known, np.maximum.reduce([each.max(0) for each in used]))
    return measured(1 - share, "of limit", describe, inclusive=True)


def _overlapping(trace: Trace, a: Group, b: Group, ask: Ask) -> Margin:
    apart = gap(trace, a, b, np.zeros(1))
    gaps = apart.over_time(~ask)

    def describe(at: int) -> tuple[str, tuple[str, ...]]:
        return _apart_or_through(gaps[at]), apart.nearest(at)[1]

    return measured(-gaps, "m", describe, inclusive=True)


def _apart_or_through(distance: float) -> str:
    return f"{distance:.3g} m apart" if distance > 0 else f"overlap by {-distance:.3g} m"


def _in_order(parts: list[Margin]) -> Margin:
    """All of the parts. Where several fail, the first decides, since it says most about what went wrong."""
    values = np.minimum.reduce([part.low for part in parts])
    for part in reversed(parts):
        values = np.where(part.low < 0, part.low, values)
    return Margin(
        values, values, lambda at, upper: next(p for p in parts if p.low[at] == values[at]).explain(at, upper)
    )


def _borne(trace: Trace, a: Thing) -> np.ndarray:
    return trace.load(a.bodies, trace.layout.others - a.bodies)


def _recent_mean(trace: Trace, values: np.ndarray, seconds: float = CONTACT_WINDOW) -> np.ndarray:
    """The mean over the last `seconds`, along the last axis. Earlier samples take the first whole window's."""
    width = min(trace.samples(seconds), trace.count - 1)
    if width == 0:
        return values
    total = np.cumsum(values, axis=-1)
    means = (total[..., width:] - total[..., :-width]) / width
    return np.concatenate([np.repeat(means[..., :1], width, axis=-1), means], axis=-1)


def _inside_or_out(depth: float, a: Thing, where: str) -> str:
    return f"{a.name} is {depth:.3g} m {where}" if depth > 0 else f"{a.name} is {-depth:.3g} m from being {where}"


PREDICATES: dict[str, Callable[..., Margin]] = {
    function.__name__: function
    for function in (touching, on, inside, placed, grasped, dropped, at_rest, upright, within_limits)
}
