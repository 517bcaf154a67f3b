"""The truth of a condition at each sample: comparisons, groups, logic and time.

Truth is FALSE < UNKNOWN < TRUE, so `and` is a minimum and `or` a maximum. Where the readings of a term differ in what
they make of a rule, a lenient judge takes the one that is best for the rule, and a strict judge the worst.
"""

import ast
import contextlib
import itertools
import math
import operator
from dataclasses import dataclass, field, replace

import numpy as np

from plain_rules.groups import AgainstItself, is_against_itself, slots_of
from plain_rules.holding import with_lulls
from plain_rules.signals import LULL
from plain_rules.syntax import LOOK_AHEAD, OF_TEXT, called, conditions_in, is_term, links_of, name_of, terms_in

FALSE, UNKNOWN, TRUE = 0, 1, 2
PRESSING = ("force", "impulse")
ARITHMETIC = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


@dataclass(frozen=True)
class Judge:
    terms: object
    is_lenient: bool
    from_start: bool = False
    """Whether what stands inside an operator that looks ahead is judged from time 0."""
    is_avoided: bool = False
    chosen: dict = field(default_factory=dict)
    """By the key of a slot, the member that has been chosen for it."""
    excuses: dict = field(default_factory=dict)
    """By the key of a slot that any(p) or all(p) fills: whether setting its member against itself suits the rule."""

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
            return self._until(*parts)
        if called(node) == "held":
            return self._held(*parts, self._window(node))
        return self._ahead(max if called(node) == "eventually" else min, *parts, self._window(node))

    def _negated(self, node):
        return TRUE - replace(self, is_avoided=not self.is_avoided).truth(node)

    def _window(self, node):
        """In physics steps, or None for "to the end"."""
        given = node.args[len(conditions_in(node)) :] + [keyword.value for keyword in node.keywords]
        return self.terms.recording.steps_in(given[0].value) if given else None

    def _ahead(self, combine, truth, window):
        truth = truth.tolist()
        if window is None:
            beyond = [] if self.terms.recording.is_whole else [UNKNOWN]
            backwards = list(itertools.accumulate(reversed(truth + beyond), combine))
            return np.array(backwards[::-1][: len(truth)])
        recorded = np.array([combine(truth[now : now + int(window) + 1]) for now in range(len(truth))])
        reaches_past_the_end = np.arange(len(truth)) + window > len(truth) - 1
        recorded[reaches_past_the_end] = [combine(each, UNKNOWN) for each in recorded[reaches_past_the_end]]
        return recorded

    def _until(self, before, goal):
        later = FALSE if self.terms.recording.is_whole else UNKNOWN
        backwards = []
        for holds, is_reached in zip(before[::-1].tolist(), goal[::-1].tolist(), strict=True):
            later = max(is_reached, min(holds, later))
            backwards.append(later)
        return np.array(backwards[::-1])

    def _held(self, truth, window):
        truth = truth.tolist()
        held = np.full(len(truth), FALSE)
        for now in range(math.ceil(window), len(truth)):
            held[now] = min(truth[now - int(window) : now + 1])
        return held

    def _for_members(self, node):
        """any(p) or all(p): one choice for the groups that p is about, throughout p."""
        slots = self._slots_in(node)
        names = {slot.name for slot in slots if not slot.is_target and slot.name != "anything"}
        choices = [replace(slot, choice=called(node)) for slot in slots if slot.name in names]
        open_keys = [slot.key for slot in choices if slot.key not in self.chosen and len(slot.members) > 1]
        suits = (called(node) == "any") == self.is_avoided
        within = replace(self, excuses=self.excuses | dict.fromkeys(open_keys, suits))
        return within._over(choices, lambda judge: judge.truth(node.args[0]))

    def _single(self, node):
        """One predicate or comparison. Marked groups are chosen first, as written, and targets last."""
        slots = self._slots_in(node)
        marks = {slot.name: slot.choice for slot in slots if slot.choice}
        marked = [replace(slot, choice=marks[name]) for name in marks for slot in slots if slot.name == name]
        try:
            return self._over(marked, lambda judge: judge._chain(node))
        except AgainstItself:
            *_, suits = (suits for key, suits in self.excuses.items() if key in {slot.key for slot in slots})
            return np.full(self.terms.count, TRUE if suits != self.is_avoided else FALSE)

    def _chain(self, node):
        """All the comparisons of a chain. One to avoid is taken member by member."""

        def of_links(judge):
            return np.min([judge._link(link) for link in links_of(node)], axis=0)

        is_by_member = self.is_avoided and len(links_of(node)) > 1
        return self._over(self._subjects(node), of_links) if is_by_member else of_links(self)

    def _link(self, node):
        targets = [replace(slot, choice="any") for slot in self._slots_in(node) if slot.is_target]
        return self._through_lulls(node, self._over(self._subjects(node) + targets, lambda each: each._of_chosen(node)))

    def _subjects(self, node):
        worst = "any" if self.is_avoided else "all"
        slots = self._slots_in(node)
        return [replace(slot, choice=worst) for slot in slots if not slot.is_target and not slot.is_nearest]

    def _through_lulls(self, node, truth):
        """What too much force breaks stays broken through a lull."""
        if isinstance(node, ast.Compare):
            left_is_less = isinstance(node.ops[0], ast.Lt | ast.LtE) != self.is_avoided
            less = node.left if left_is_less else node.comparators[0]
            applies = called(less) in PRESSING and not isinstance(node.ops[0], ast.Eq | ast.NotEq)
        else:
            applies = called(node) == "touching" and self.is_avoided
        broken = TRUE if self.is_avoided else FALSE
        is_broken = with_lulls(truth == broken, self.terms.recording.steps_in(LULL))
        return np.where(is_broken, broken, truth) if applies else truth

    def _over(self, slots, truth_of):
        """Tries the members of each slot that is still open, but for those that would be set against themselves."""
        slots = [slot for slot in slots if slot.key not in self.chosen]
        if not slots:
            return truth_of(self)
        truths = []
        for member in slots[0].members:
            with contextlib.suppress(AgainstItself):
                truths.append(replace(self, chosen=self.chosen | {slots[0].key: member})._over(slots[1:], truth_of))
        if not truths:
            raise AgainstItself
        return np.max(truths, axis=0) if slots[0].choice == "any" else np.min(truths, axis=0)

    def _of_chosen(self, node):
        calls = terms_in(node)
        readings = [self.readings(call) for call in calls]
        if is_term(node):
            truths = np.where(readings[0], TRUE, FALSE)
        else:
            # Row k of each term's values belongs to the k-th way to take their least, middle and most.
            ways = np.array(list(itertools.product(range(3), repeat=len(calls)))).T
            values = [np.array([least, (least + most) / 2, most]) for least, most in readings]
            truths = _compare(node, {call: own[way] for call, own, way in zip(calls, values, ways, strict=True)})
        return np.max(truths, axis=0) if self.is_lenient != self.is_avoided else np.min(truths, axis=0)

    def readings(self, call):
        """The least and most of one term. Of a group with no member chosen: its nearest, or that with the most."""
        term = called(call)
        if term in OF_TEXT:
            return self.terms.read(term, self.is_avoided, name_of(call.args[0]))
        slots = slots_of(call, self.terms.things)
        sides = [[self.chosen[slot.key]] if slot.key in self.chosen else slot.members for slot in slots]
        choices = [things for things in itertools.product(*sides) if not is_against_itself(*things)]
        if not choices:
            raise AgainstItself
        readings = [self.terms.read(term, self.is_avoided, *things) for things in choices]
        return np.min(readings, axis=0) if term == "distance" else np.max(readings, axis=0)

    def _slots_in(self, node):
        return [slot for call in terms_in(node) for slot in slots_of(call, self.terms.things)]


def _compare(node, values):
    left, right = np.broadcast_arrays(value_of(node.left, values), value_of(node.comparators[0], values))
    holds = np.where(COMPARISONS[type(node.ops[0])](left, right), TRUE, FALSE)
    return np.where(np.isfinite(left) & np.isfinite(right), holds, UNKNOWN)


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
