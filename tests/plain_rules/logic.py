"""The truth of a condition at each sample: comparisons, groups, logic and time.

Truth is FALSE < UNKNOWN < TRUE, so `and` is a minimum and `or` a maximum. Where the readings of a term differ in what
they make of a rule, a lenient judge takes the one that is best for the rule, and a strict judge the worst.
"""

import ast
import itertools
import operator
from dataclasses import dataclass, field, replace

import numpy as np

FALSE, UNKNOWN, TRUE = 0, 1, 2
LOOK_AHEAD = ("always", "never", "eventually", "until")
OPERATORS = (*LOOK_AHEAD, "held", "implies", "any", "all", "abs", "deg")
WITH_TARGETS = ("on", "inside", "placed")
OF_PAIRS = ("distance", "force", "impulse", "impact_speed", "touching")
OF_LINKS_AND_TOOL = ("x", "y", "z", "moved", "at_rest")
OF_TEXT = ("joint", "joint_speed", "joint_torque", "signal")
ARITHMETIC = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def parse(text):
    return ast.parse(text, mode="eval").body


def called(node):
    return node.func.id if isinstance(node, ast.Call) else None


def is_term(node):
    return called(node) not in (None, *OPERATORS)


def name_of(argument):
    """The name in `cube`, `"my cube"` or `any(cubes)`."""
    if called(argument):
        return name_of(argument.args[0])
    return argument.id if isinstance(argument, ast.Name) else argument.value


def conditions_in(node):
    """The conditions right below one, each with whether it is there to be avoided. None below a single term."""
    if isinstance(node, ast.BoolOp):
        return [(value, False) for value in node.values]
    if isinstance(node, ast.UnaryOp):
        return [(node.operand, True)]
    if called(node) == "implies":
        return [(node.args[0], True), (node.args[1], False)]
    if called(node) == "until":
        return [(node.args[0], False), (node.args[1], False)]
    if called(node) in OPERATORS:
        return [(node.args[0], called(node) == "never")]
    return []


@dataclass(frozen=True)
class Judge:
    terms: object
    is_lenient: bool
    is_whole: bool = True
    """False for an episode that broke off, so that nothing is known of what followed."""
    from_start: bool = False
    """Whether what stands inside an operator that looks ahead is judged from time 0."""
    is_avoided: bool = False
    chosen: dict = field(default_factory=dict)
    """By group, the member that an `any` or `all` above has chosen."""

    def truth(self, node):
        """Shape (N,)."""
        if called(node) in LOOK_AHEAD and self.from_start:
            truth = replace(self, from_start=False).truth(node)
            return np.full_like(truth, truth[0])
        if called(node) in ("any", "all"):
            return self._for_members(node)
        if not conditions_in(node):
            return self._single(node)
        parts = [self._negated(part) if avoid else self.truth(part) for part, avoid in conditions_in(node)]
        if isinstance(node, ast.UnaryOp):
            return parts[0]
        if isinstance(node, ast.BoolOp):
            return np.min(parts, axis=0) if isinstance(node.op, ast.And) else np.max(parts, axis=0)
        if called(node) == "implies":
            return np.max(parts, axis=0)
        if called(node) == "until":
            return self._until(*parts, self._window(node))
        if called(node) == "held":
            return self._held(*parts, self._window(node))
        return self._ahead(max if called(node) == "eventually" else min, *parts, self._window(node))

    def _negated(self, node):
        return TRUE - replace(self, is_avoided=not self.is_avoided).truth(node)

    def _window(self, node):
        """In samples, or None for "to the end"."""
        given = node.args[len(conditions_in(node)) :] + [keyword.value for keyword in node.keywords]
        return self.terms.motion.samples_in(given[0].value) if given else None

    def _ahead(self, combine, truth, window):
        truth = truth.tolist()
        if window is None:
            beyond = [] if self.is_whole else [UNKNOWN]
            backwards = list(itertools.accumulate(reversed(truth + beyond), combine))
            return np.array(backwards[::-1][: len(truth)])
        padded = [*truth, UNKNOWN]
        return np.array([combine(padded[now : now + window + 1]) for now in range(len(truth))])

    def _until(self, before, goal, window):
        result = np.zeros(len(goal), int)
        later = FALSE if self.is_whole and window is None else UNKNOWN
        for now in reversed(range(len(goal))):
            result[now] = later = max(goal[now], min(before[now], later))
        if window is None:
            return result
        return np.minimum(result, self._ahead(max, goal, window))

    def _held(self, truth, window):
        truth = truth.tolist()
        return np.array([min(truth[now - window : now + 1]) if now >= window else FALSE for now in range(len(truth))])

    def _for_members(self, node):
        groups = {name: members for name, members in self.groups_in(node.args[0]).items() if name not in self.chosen}
        truths = [
            replace(self, chosen=self.chosen | dict(zip(groups, members, strict=True))).truth(node.args[0])
            for members in itertools.product(*groups.values())
        ]
        return np.max(truths, axis=0) if called(node) == "any" else np.min(truths, axis=0)

    def groups_in(self, node):
        """The groups that `any(p)` and `all(p)` choose for."""
        slots = [slot for call in ast.walk(node) if is_term(call) for slot in self._slots(call)]
        return {slot.key: slot.members for slot in slots if slot.choice == "worst" and not slot.key.endswith("'")}

    def _single(self, node):
        """One predicate or comparison, over the members of its groups."""
        slots = {slot.key: slot for call in ast.walk(node) if is_term(call) for slot in self._slots(call)}
        order = ("worst", "all", "any", "target")
        open_slots = [slot for slot in slots.values() if slot.key not in self.chosen and slot.choice in order]
        open_slots.sort(key=lambda slot: order.index(slot.choice))
        truth = self._over(node, open_slots)
        if truth is None:
            raise NotImplementedError(f"{ast.unparse(node)} only sets a thing against itself")
        return truth

    def _over(self, node, slots):
        """None where the chosen members set one against itself."""
        if not slots:
            return self._of_chosen(node)
        slot = slots[0]
        truths = [replace(self, chosen=self.chosen | {slot.key: each})._over(node, slots[1:]) for each in slot.members]
        truths = [truth for truth in truths if truth is not None]
        if not truths:
            return None
        one_will_do = slot.choice in ("any", "target") or (slot.choice == "worst" and self.is_avoided)
        return np.max(truths, axis=0) if one_will_do else np.min(truths, axis=0)

    def _of_chosen(self, node):
        calls = [call for call in ast.walk(node) if is_term(call)]
        readings = [self.readings(call) for call in calls]
        if None in readings:
            return None
        if is_term(node):
            truths = [np.where(reading, TRUE, FALSE) for reading in readings[0]]
        else:
            truths = [_compare(node, dict(zip(calls, each, strict=True))) for each in itertools.product(*readings)]
        return np.max(truths, axis=0) if self.is_lenient != self.is_avoided else np.min(truths, axis=0)

    def readings(self, call):
        """Of one term for the chosen members, or None if they set one against itself."""
        term = called(call)
        measure = getattr(self.terms, term)
        if self.is_avoided:
            measure = getattr(self.terms, f"forbidden_{term}", measure)
        if term in OF_TEXT:
            return measure(name_of(call.args[0]))
        slots = self._slots(call)
        sides = [[self.chosen[slot.key]] if slot.key in self.chosen else slot.members for slot in slots]
        is_of_groups = any(len(slot.members) > 1 for slot in slots)
        found = [measure(*each) for each in itertools.product(*sides) if not (is_of_groups and _is_itself(*each))]
        if not found:
            return None
        nearest_or_hardest = np.min if term == "distance" else np.max
        return [nearest_or_hardest([readings[end] for readings in found], axis=0) for end in (0, -1)]

    def _slots(self, call):
        term, things = called(call), self.terms.things
        if term in OF_TEXT:
            return []
        slots = []
        for index, argument in enumerate(call.args):
            name = key = name_of(argument)
            members, choice = things.groups[name], called(argument) or "worst"
            if term in OF_LINKS_AND_TOOL and any(member.kind in ("robot", "links") for member in members):
                members = [part for member in members for part in _links_and_tool(things, member)]
                key = f"parts of {name}"
            if choice == "worst" and name == "anything" and term in OF_PAIRS:
                choice = "nearest"
            if choice == "worst" and index == 1 and term in WITH_TARGETS:
                choice = "target"
            if choice != "worst":
                key = f"{choice} {key}"
            if index == 1 and key == slots[0].key:
                key += "'"
            slots.append(Slot(key, members, choice))
        return slots


@dataclass(frozen=True)
class Slot:
    """A place in a term for a thing. Slots with one `key` have the same member."""

    key: str
    members: list
    choice: str
    """How members are chosen: worst, any, all, target or nearest."""


def _links_and_tool(things, thing):
    if thing.kind not in ("robot", "links"):
        return [thing]
    return [*(things.one(link) for link in thing.bodies), things.part(thing.robot, "tool")]


def _is_itself(a, b=None):
    return a == b


def _compare(node, values):
    sides = [value_of(side, values) for side in (node.left, *node.comparators)]
    links = []
    for comparison, (left, right) in zip(node.ops, itertools.pairwise(sides), strict=True):
        holds = np.where(COMPARISONS[type(comparison)](left, right), TRUE, FALSE)
        links.append(np.where(np.isfinite(left) & np.isfinite(right), holds, UNKNOWN))
    return np.min(np.broadcast_arrays(*links), axis=0)


def value_of(node, values):
    """Of an arithmetic expression, given the values of the terms in it."""
    if node in values:
        return values[node]
    if isinstance(node, ast.Constant):
        return float(node.value)
    if isinstance(node, ast.UnaryOp):
        return -value_of(node.operand, values)
    if isinstance(node, ast.Call):
        return {"abs": np.abs, "deg": np.radians}[called(node)](value_of(node.args[0], values))
    with np.errstate(all="ignore"):
        return ARITHMETIC[type(node.op)](value_of(node.left, values), value_of(node.right, values))
