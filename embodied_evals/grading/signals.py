"""The built-in signals: a number at every sample. Each returns shape (N,), or (1,) if it never changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from embodied_evals.grading.distance import gap
from embodied_evals.grading.trace import MissingEvidence, Trace
from embodied_evals.scene.layout import Thing

Group = Sequence[Thing]


def speed(trace: Trace, thing: Thing) -> np.ndarray:
    position = trace.position(thing)
    if position.shape[1] == 1:
        return np.full(1, 0.0 if trace.count > 1 else np.nan)
    change = position[:, 1:] - position[:, :-1]
    speeds = trace.rate(np.sqrt(np.einsum("in,in->n", change, change)))
    return np.concatenate([speeds[:1], speeds])


def tilt(trace: Trace, thing: Thing) -> np.ndarray:
    """Radians between the thing's z axis and up. A tool points down."""
    x, y, z = trace.axes(thing)[2]
    return np.arctan2(np.hypot(x, y), -z if thing.kind == "tool" else z)


def moved(trace: Trace, thing: Thing) -> np.ndarray:
    position = trace.position(thing)
    if trace.first_sample == 0 and len(trace.worlds) == 1:
        change = position - position[:, :1]
    else:
        change = position - trace.frames.per_sample([world.start_position(thing) for world in trace.worlds])
    return np.sqrt(np.einsum("in,in->n", change, change))


def distance(trace: Trace, a: Group, b: Group) -> np.ndarray:
    return gap(trace, a, b, np.zeros(1)).exact()


def force(trace: Trace, a: Group, b: Group) -> np.ndarray:
    return _worst_member(trace, a, b, lambda first, second: trace.load(first, second))


def impulse(trace: Trace, a: Group, b: Group) -> np.ndarray:
    """Force added up over time since the present contact began."""

    def since_onset(first: frozenset[str], second: frozenset[str]) -> np.ndarray:
        load = trace.load(first, second)
        total = np.cumsum(load) * trace.dense.timestep
        return total - np.maximum.accumulate(np.where(load == 0, total, 0))

    return _worst_member(trace, a, b, since_onset)


def impact_speed(trace: Trace, a: Group, b: Group) -> np.ndarray:
    fastest = np.zeros(trace.count)
    for _, rows, _ in trace.between(bodies_of(a), bodies_of(b)):
        fastest[trace.where(rows)] = np.maximum(fastest[trace.where(rows)], trace.impacts[rows])
    return fastest


def joint_speed(trace: Trace, name: str) -> np.ndarray:
    if name in (table := trace.joint_table()).names:
        return np.abs(table.speed[table.names.index(name)])
    return np.append(0.0, np.abs(trace.rate(np.diff(trace.joint(name)))))


def joint_torque(trace: Trace, name: str) -> np.ndarray:
    if name not in (table := trace.joint_table()).names or np.isnan(table.torque).all():
        raise MissingEvidence(f"the log has no torque of {name}")
    return np.abs(table.torque[table.names.index(name)])


def bodies_of(group: Group) -> frozenset[str]:
    return frozenset().union(*(thing.bodies for thing in group))


def hardest_contact(trace: Trace, a: Group, b: Group, sample: int) -> tuple[str, ...]:
    """The two bodies that press on each other hardest at a sample, if any do."""
    loads = []
    for names, rows, _ in trace.between(bodies_of(a), bodies_of(b)):
        row = rows.start + np.searchsorted(trace.contacts.sample[rows], sample)
        if row < rows.stop and trace.contacts.sample[row] == sample:
            loads.append((trace.contacts.load[row], names))
    return max(loads)[1] if loads else ()


def _worst_member(
    trace: Trace, a: Group, b: Group, measure: Callable[[frozenset[str], frozenset[str]], np.ndarray]
) -> np.ndarray:
    worst = np.zeros(trace.count)
    for first, second in _in_contact(trace, a, b):
        np.maximum(worst, measure(first.bodies, second.bodies), out=worst)
    return worst


def _in_contact(trace: Trace, a: Group, b: Group) -> Iterator[tuple[Thing, Thing]]:
    found: dict[tuple[Thing, Thing], None] = {}
    for names, _, _ in trace.between(bodies_of(a), bodies_of(b)):
        for one, other in (names, names[::-1]):
            found.update({(s, t): None for s in a if one in s.bodies for t in b if other in t.bodies})
    return iter(found)


SIGNALS: dict[str, Callable[..., np.ndarray]] = {
    "x": lambda trace, thing: trace.position(thing)[0],
    "y": lambda trace, thing: trace.position(thing)[1],
    "z": lambda trace, thing: trace.position(thing)[2],
    "speed": speed,
    "tilt": tilt,
    "moved": moved,
    "distance": distance,
    "force": force,
    "impulse": impulse,
    "impact_speed": impact_speed,
    "joint": lambda trace, name: trace.joint(name),
    "joint_speed": joint_speed,
    "joint_torque": joint_torque,
    "signal": lambda trace, name: trace.channel(name),
}
