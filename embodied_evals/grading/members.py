"""Which members of its groups a predicate or a comparison is judged on.

A group is judged by the member that is worst for the rule, so each member is tried in turn. Where the worst is the
nearest or the one that presses hardest, one measurement of the whole group finds it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from embodied_evals.grading.trace import Trace
from embodied_evals.scene.layout import Thing
from embodied_evals.spec.formula import Call, Comparison, calls
from embodied_evals.spec.vocabulary import OF_PAIRS, WITH_TARGETS

_OF_LINKS = ("x", "y", "z", "moved", "at_rest")
"""The terms that take a robot as the group of its links and its tool."""


class _Slot(NamedTuple):
    """A name stands for one member throughout a comparison, except on the two sides of one term."""

    name: str
    by_link: bool
    is_second: bool


Members = Mapping[_Slot, Thing]
"""A slot that is missing stands for its whole group."""


def choices(atom: Call | Comparison, trace: Trace, negated: bool) -> Iterator[Members]:
    whole = _measured_whole(atom, negated)
    options: dict[_Slot, tuple[Thing, ...]] = {}
    for call in (call for call in calls(atom) if call is not whole):
        for slot in _slots(call, trace)[: 1 if call.name in WITH_TARGETS else None]:
            if slot.name != "anything" or call.name not in OF_PAIRS:
                options[slot] = _members(trace, slot)
    for chosen in itertools.product(*options.values()):
        members = dict(zip(options, chosen, strict=True))
        if not any(_is_against_itself(call, trace, members) for call in calls(atom)):
            yield members


def arguments(call: Call, trace: Trace, members: Members) -> list[Any]:
    """Groups for a term of pairs, and for the target of `on`, `inside` and `placed`; otherwise single things."""
    slots = _slots(call, trace)
    if call.name in OF_PAIRS:
        return [(members[slot],) if slot in members else trace.groups[slot.name] for slot in slots]
    if call.name in WITH_TARGETS:
        return [members[slots[0]], trace.groups[slots[1].name]]
    things = (members[slot] for slot in slots)
    kinds = zip(call.arguments, call.term.arguments, strict=True)
    return [next(things) if kind == "thing" else value for value, kind in kinds]


def names(members: Members) -> tuple[str, ...]:
    return tuple(dict.fromkeys(thing.name for thing in members.values()))


def _slots(call: Call, trace: Trace) -> list[_Slot]:
    is_twice = call.name in OF_PAIRS and call.things[0] == call.things[1]
    slots = []
    for index, name in enumerate(call.things):
        by_link = call.name in _OF_LINKS and any(thing.kind == "robot" for thing in trace.groups[name])
        slots.append(_Slot(name, by_link, is_twice and index == 1))
    return slots


def _members(trace: Trace, slot: _Slot) -> tuple[Thing, ...]:
    return tuple(
        part
        for thing in trace.groups[slot.name]
        for part in (trace.layout.robot_of(thing).parts if slot.by_link and thing.kind == "robot" else [thing])
    )


def _is_against_itself(call: Call, trace: Trace, members: Members) -> bool:
    """A member that is in both groups is not measured against itself, unless it has parts that can meet."""
    if call.name not in OF_PAIRS:
        return False
    first, second = arguments(call, trace, members)
    return first == second and not first[0].with_load and not trace.frames.stage.geom_pairs(first, second, True)


def _measured_whole(atom: Call | Comparison, negated: bool) -> Call | None:
    """The term of pairs in `atom`, if the nearest or hardest members of its groups are the worst for the rule."""
    if isinstance(atom, Call):
        return atom if atom.name == "touching" and negated else None
    if atom.operator in ("==", "!="):
        return None
    for index, side in enumerate(atom.parts):
        if isinstance(side, Call) and side.name in OF_PAIRS:
            wants_more = (atom.operator.startswith(">") == (index == 0)) != negated
            elsewhere = {name for call in calls(atom.parts[1 - index]) for name in call.things}
            if wants_more == (side.name == "distance") and elsewhere.isdisjoint(side.things):
                return side
    return None
