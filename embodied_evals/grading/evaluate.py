"""A formula evaluated on a trace."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from embodied_evals.grading import margins
from embodied_evals.grading.ask import Ask
from embodied_evals.grading.distance import gap
from embodied_evals.grading.margins import HAIR, Margin, all_of, any_of, measured
from embodied_evals.grading.predicates import PREDICATES
from embodied_evals.grading.signals import SIGNALS, hardest_contact
from embodied_evals.grading.trace import MissingEvidence, Trace
from embodied_evals.scene.layout import Thing
from embodied_evals.scene.robots import SLIDE
from embodied_evals.spec import vocabulary
from embodied_evals.spec.code import describe
from embodied_evals.spec.fields import digest
from embodied_evals.spec.formula import Arithmetic, Call, Comparison, Constant, Formula, Logic, Value, calls

_OF_GROUPS = ("distance", "force", "impulse", "impact_speed", "touching")
_SEARCHED = ("distance", "touching")
_OF_TARGETS = ("on", "inside", "placed")
_OF_LINKS = ("x", "y", "z", "speed", "moved", "at_rest")
_SLIDE_UNITS = {"joint": "m", "joint_speed": "m/s", "joint_torque": "N"}
_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "neg": np.negative,
    "abs": np.abs,
}

Members = Mapping[tuple[str, bool], Thing]


def evaluate(node: Formula, trace: Trace, ask: Ask) -> Margin:
    """The margin of `node` at every sample."""
    if isinstance(node, Call | Comparison):
        return _atom(node, trace, ask)
    if isinstance(node, Logic):
        if node.operator == "not":
            return ~evaluate(node.parts[0], trace, ~ask)
        join = all_of if node.operator == "and" else any_of
        if ask.seek != (1 if node.operator == "and" else -1):
            return join([evaluate(part, trace, ask) for part in node.parts])
        # Any part can decide here. The one with distances, which are costly, is searched knowing the others.
        *others, last = sorted(node.parts, key=lambda part: any(call.name in _SEARCHED for call in calls(part)))
        known = join([evaluate(part, trace, ask._replace(nested=True, floor=None)) for part in others])
        floor = known.low if ask.seek < 0 else -known.high
        return join(
            [
                known,
                evaluate(last, trace, ask._replace(floor=floor if ask.floor is None else np.maximum(floor, ask.floor))),
            ]
        )
    least, greatest = (Ask(sign * abs(ask.seek), 0, ask.negated, nested=True) for sign in (-1, 1))
    if node.operator == "until":
        keep, goal = node.parts
        return margins.until(evaluate(keep, trace, least), evaluate(goal, trace, greatest), trace.cut_short)
    if node.operator == "eventually":
        return margins.eventually(evaluate(node.parts[0], trace, greatest), trace.time, node.seconds, trace.cut_short)
    part = evaluate(node.parts[0], trace, least)
    if node.operator == "held":
        return margins.held(part, trace.time, node.seconds)
    return margins.always(part, trace.time, node.seconds, trace.cut_short)


def _atom(node: Call | Comparison, trace: Trace, ask: Ask) -> Margin:
    """A condition on a group must hold for every member, and one to avoid must be avoided by every member."""
    parts, spots = [], []
    for where, why in trace.blind_spots(calls(node)):
        if where is None:
            return margins.unknown(trace.count, why)
        spots.append((where, why))
    for members in _choices(node, trace):
        try:
            if isinstance(node, Call):
                parts.append(_predicate(node, trace, members, ask))
            else:
                parts.append(_comparison(node, trace, members, ask))
        except MissingEvidence as missing:
            parts.append(margins.unknown(trace.count, str(missing)))
    margin = any_of(parts) if ask.negated else all_of(parts)
    for where, why in spots:
        margin = margins.hidden(margin, where, why)
    return margin


def _choices(node: Call | Comparison, trace: Trace) -> Iterator[Members]:
    options: dict[tuple[str, bool], tuple[Thing, ...]] = {}
    for call in calls(node):
        names = call.things
        for name in [] if call.name in _OF_GROUPS else names[:1] if call.name in _OF_TARGETS else names:
            by_link = call.name in _OF_LINKS
            options[name, by_link] = tuple(
                part
                for thing in trace.groups[name]
                for part in (trace.layout.robot_of(thing).parts if by_link and thing.kind == "robot" else [thing])
            )
    return (dict(zip(options, chosen, strict=True)) for chosen in itertools.product(*options.values()))


def _arguments(call: Call, trace: Trace, members: Members) -> list[Any]:
    if call.name in _OF_GROUPS:
        return [trace.groups[str(name)] for name in call.arguments]
    return [
        members[str(value), call.name in _OF_LINKS] if kind == "thing" else value
        for value, kind in zip(call.arguments, call.term.arguments, strict=True)
    ]


def _predicate(call: Call, trace: Trace, members: Members, ask: Ask) -> Margin:
    if call.name in _OF_TARGETS:
        thing, targets = members[str(call.arguments[0]), False], trace.groups[str(call.arguments[1])]
        return any_of([PREDICATES[call.name](trace, thing, target, ask) for target in targets if target is not thing])
    if call.name in vocabulary.BUILT_IN:
        return PREDICATES[call.name](trace, *_arguments(call, trace, members), ask)
    values = _users(call, trace, members)
    return measured(values, call.term.unit, lambda at: (f"{call} is {_truth(values[at])}", _names(members)))


def _comparison(node: Comparison, trace: Trace, members: Members, ask: Ask) -> Margin:
    left, right = node.parts
    operator = node.operator
    if isinstance(left, Constant) or (_is_distance(right) and not _is_distance(left)):
        left, right, operator = right, left, operator.translate(str.maketrans("<>", "><"))
    sign = -1 if operator.startswith("<") else 1
    level = _value(right, trace, members)
    if isinstance(left, Call) and _is_distance(left) and operator not in ("==", "!=") and np.isfinite(level).all():
        first, second = _arguments(left, trace, members)
        excess = gap(trace, first, second, level).over_time(ask if sign > 0 else ~ask)
    else:
        with np.errstate(invalid="ignore"):
            excess = trace.spread(_value(left, trace, members) - level)
    unit = _unit(left, trace) or _unit(right, trace)

    def explain(at: int) -> tuple[str, tuple[str, ...]]:
        limit = level[at % len(level)]
        if np.isnan(excess[at]):
            return f"`{node.text}` has no value", ()
        label = str(left) if isinstance(left, Call) else f"the measured side of `{node.text}`"
        return f"{label} is {excess[at] + limit:.4g} {unit}".strip() + f", limit {limit:.4g}", _who(
            node, trace, members, at
        )

    values = {"==": lambda: -np.abs(excess), "!=": lambda: np.abs(excess)}.get(operator, lambda: sign * excess)()
    return measured(values, unit, explain, inclusive=operator in ("<=", ">=", "=="))


def _value(node: Value, trace: Trace, members: Members) -> np.ndarray:
    if isinstance(node, Constant):
        return np.array([node.value])
    if isinstance(node, Arithmetic):
        with np.errstate(all="ignore"):
            result = _OPERATIONS[node.operator](*(_value(part, trace, members) for part in node.parts))
        return np.where(np.isfinite(result), result, np.nan)
    if node.name not in vocabulary.BUILT_IN:
        return _users(node, trace, members)
    arguments = _arguments(node, trace, members)
    return trace.memo((node.name, *arguments), lambda: SIGNALS[node.name](trace, *arguments))


def _users(call: Call, trace: Trace, members: Members) -> np.ndarray:
    """A user's term. Its values are kept with the episode, so a regrade needs the function only for new calls."""
    arguments = [each.name if isinstance(each, Thing) else each for each in _arguments(call, trace, members)]
    path = f"terms/{call.name}-{digest(arguments, 8)}"
    function = call.term.function
    if function is None:
        if path not in trace.terms:
            raise MissingEvidence(f"{call.name} is not defined. Give its file with --plugin")
        return trace.terms[path]

    def compute() -> np.ndarray:
        try:
            result = np.asarray(function(trace, *arguments))
            if result.shape != (trace.count,) or result.dtype.kind not in "bfiu":
                raise ValueError(
                    f"expected {trace.count} numbers or booleans, got {result.dtype} of shape {result.shape}"
                )
        except Exception as error:
            raise MissingEvidence(f"{call.name} failed: {describe(error)}") from None
        is_truth = result.dtype == bool and call.term.is_predicate
        trace.terms[path] = np.where(result, 1.0, -1.0) if is_truth else result.astype(float)
        return trace.terms[path]

    return trace.memo(path, compute)


def _is_distance(node: Value) -> bool:
    return isinstance(node, Call) and node.name == "distance"


def _unit(node: Value, trace: Trace) -> str:
    if isinstance(node, Constant):
        return ""
    if isinstance(node, Call):
        model = trace.frames.stage.model
        is_slide = (
            node.name in _SLIDE_UNITS
            and node.arguments[0] in trace.layout.coordinates
            and model.joint(node.arguments[0]).type[0] == SLIDE
        )
        return _SLIDE_UNITS[node.name] if is_slide else node.term.unit
    units = [_unit(part, trace) for part in node.parts]
    is_scaled = (node.operator == "*" and not all(units)) or (node.operator == "/" and not units[1])
    return next(filter(None, units), "") if is_scaled or node.operator in ("+", "-", "neg", "abs") else ""


def _who(node: Comparison, trace: Trace, members: Members, at: int) -> tuple[str, ...]:
    for call in calls(node):
        if call.name in _OF_GROUPS:
            first, second = _arguments(call, trace, members)
            if call.name == "distance":
                return gap(trace, first, second, np.zeros(1)).nearest(at)[1]
            return hardest_contact(trace, first, second, at)
    return _names(members)


def _names(members: Members) -> tuple[str, ...]:
    return tuple(dict.fromkeys(thing.name for thing in members.values()))


def _truth(value: float) -> str:
    return "unknown" if np.isnan(value) else "true" if value >= HAIR else "false"
