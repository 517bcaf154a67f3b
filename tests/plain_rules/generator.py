"""Seeded random rules about one episode, with thresholds from the range that each signal has there."""

import itertools

import numpy as np

from plain_rules.groups import slots_of
from plain_rules.logic import Judge, value_of
from plain_rules.memo import remembered
from plain_rules.syntax import WITH_TARGETS, between_ands, called, parse, terms_in

OF_ONE = ("x", "y", "z", "speed", "tilt", "moved")
OF_TWO = ("distance", "force", "impulse", "impact_speed")
OF_JOINTS = ("joint", "joint_speed", "joint_torque")
SIGNALS = (*OF_ONE, *OF_TWO, *OF_JOINTS, "signal")
PREDICATES = ("touching", "on", "inside", "placed", "grasped", "dropped", "at_rest", "upright", "within_limits")
TERMS = SIGNALS + PREDICATES
OPERATORS = ("always", "never", "eventually", "until", "held", "implies", "any", "all", "abs", "deg")
WINDOWS = (0.01, 0.02, 0.1, 0.3, 0.7, 1.5, 6)
ARITHMETIC = ("{} + {}", "{} - {}", "{} * {}", "{} / {}", "abs({} - {})", "{} ** 2 - {}", "-{} + {} ** 0.5")
ATTEMPTS = 3
MOST_TILT = 3.1
"""A tilt beyond pi is refused, as degrees."""
LEAST_OFFSET = 2e-3
"""A threshold is at least this far from the value that it is drawn beside, which is more than any stated precision."""


class Generator:
    def __init__(self, terms, rng, per_term):
        self.terms = terms
        self.things = terms.things
        self.rng = rng
        self._judge = Judge(terms, is_lenient=True)
        self.singles = [self.single(term) for term in TERMS for _ in range(per_term)]
        """The predicates and comparisons of which longer rules are made."""
        self.singles.append(self._within_a_band())

    def safety_rule(self, depth):
        """One that asks for `held` from the first moment is refused, so it goes under another operator."""
        text = self.condition(depth)
        if any(called(part) == "held" for part in between_ands(parse(text))):
            return f"{self.rng.choice(['never', 'eventually', 'not '])}({text})"
        return text

    def condition(self, depth):
        """One with operators up to `depth` deep."""
        if depth == 0:
            return self.rng.choice(self.singles)
        first, second = self.condition(depth - 1), self.condition(self.rng.randrange(depth))
        seconds = self.rng.choice(WINDOWS)
        window = self.rng.choice(["", f", within={seconds}"])
        forms = [
            f"({first} and {second})",
            f"({first} or {second})",
            f"(not {first})",
            f"implies({first}, {second})",
            f"always({first}{window})",
            f"never({first}{window})",
            f"eventually({first}{window})",
            f"until({first}, {second})",
            f"held({first}, {seconds})",
        ]
        if self._can_choose_in(first):
            forms += [f"any({first})", f"all({first})"]
        return self.rng.choice(forms)

    def single(self, term):
        """A predicate or a comparison; if it can, one that changes during the episode."""
        for attempt in itertools.count():
            text = self._call(term) if term in PREDICATES else self._comparison(term)
            is_refused = ("any(" in text or "all(" in text) and not self._can_choose_in(text)
            if not is_refused and (attempt >= ATTEMPTS or np.ptp(self._judge.truth(parse(text)))):
                return text

    def _comparison(self, term):
        left = self._call(term)
        most = MOST_TILT if term == "tilt" else np.inf
        form = self.rng.choices(["plain", "sum", "chain", "two", "zero"], [10, 3, 2, 1, 1])[0]
        less, greater = self.rng.choice(["<", "<="]), self.rng.choice([">", ">="])
        if form == "sum":
            left = self.rng.choice(ARITHMETIC).format(left, self._call(self.rng.choice(SIGNALS)))
        if form == "chain":
            low, high = sorted(min(self._threshold(left), most) for _ in range(2))
            return f"({low} {less} {left} < {high})"
        if form == "two":
            return f"({left} {self.rng.choice([less, greater])} {self._call(term)} + {LEAST_OFFSET})"
        if form == "zero" and term in ("force", "impulse", "impact_speed"):
            return f"({left} {self.rng.choice(['==', '!=', '<=', '>'])} 0)"
        threshold = min(self._threshold(left), most)
        right = f"deg({np.degrees(threshold):.6g})" if term in ("tilt", "joint") else threshold
        sides = self.rng.sample([left, right], 2)
        return f"({sides[0]} {self.rng.choice([less, greater])} {sides[1]})"

    def _within_a_band(self):
        height = self._call("z")
        offset = f"abs({height} - {self._threshold(height)})"
        return f"({offset} < {self._threshold(offset)})"

    def _threshold(self, expression):
        """A little above or below a value that the expression takes, for some members of its groups."""
        node = parse(expression)
        values = {call: self._judge.readings(call)[0] for call in terms_in(node)}
        taken = np.unique(value_of(node, values).round(3))
        taken = taken[np.isfinite(taken)]
        value = self.rng.choice(taken) if len(taken) else 0
        offset = self.rng.choice([-1, 1]) * (LEAST_OFFSET + 0.05 * abs(value) * self.rng.random())
        return float(f"{value + offset:.6g}")

    def _call(self, term):
        if term == "signal":
            return f'signal("{self._channel()}")'
        if term in OF_JOINTS:
            return f"{term}({self.rng.choice(self.terms.recording.joints)})"
        names = self._names(term)
        for index, slot in enumerate(self._slots(f"{term}({', '.join(names)})")):
            if len(slot.members) > 1 and self.rng.random() < 0.25:
                names[index] = f"{self.rng.choice(['any', 'all'])}({slot.name})"
            elif self.rng.random() < 0.05:
                names[index] = f'"{slot.name}"'
        return f"{term}({', '.join(names)})"

    def _channel(self):
        prefix = self.rng.choice(list(self.things.prefixes.values()))
        scan = f"{prefix}scan[{self.rng.choice([0, 2, 'min', 'max', 'norm'])}]"
        return self.rng.choice(["time", f"{prefix}gripper", scan, scan, "gyro[2]"])

    def _names(self, term):
        loose = self._of_kinds("loose")
        if term == "within_limits":
            return [self._pick(self._of_kinds("robot"))]
        if term in ("grasped", "dropped"):
            return [self._pick(loose)]
        if term in ("on", "placed"):
            return self._two(term, loose, self._of_kinds("loose", "fixed", *(["zone"] if term == "placed" else [])))
        if term == "inside":
            if self.rng.random() < 0.3:
                return self._two(term, loose + self._of_kinds("tool"), self._of_kinds("container"))
            movers = self._of_kinds("loose", "person", "link", "robot", "links", "load", "tool")
            return self._two(term, movers, self._of_kinds("zone"))
        solids = self._of_kinds("loose", "fixed", "person", "link", "robot", "links", "tool")
        if term in (*OF_TWO, "touching"):
            solids = [*solids, *self._of_kinds("load"), "anything"]
            zones = self._of_kinds("zone") if term in ("distance", "touching") else []
            return self.rng.sample(self._two(term, solids, solids + zones), 2)
        return [self._pick(solids + (self._of_kinds("load") if term == "speed" else []))]

    def _two(self, term, firsts, seconds):
        """Two names that make a pair; most often, ones that stand for two bodies that touched."""
        while True:
            one, other = self._pick(firsts), self._pick(seconds)
            if self.rng.random() < 0.7:
                body = self.rng.choice(self._busy_bodies())
                partner = self.rng.choice(self.terms.touch.partners[body])
                one = self.rng.choice([name for name in firsts if self._covers(name, body)] or [one])
                other = self.rng.choice([name for name in seconds if self._covers(name, partner)] or [other])
            if self._is_allowed(term, one, other):
                return [one, other]

    def _is_allowed(self, term, one, other):
        """A term is refused if its two sides could never make it say anything."""
        firsts, seconds = self.things.groups[one], self.things.groups[other]
        if term in WITH_TARGETS:
            return len(seconds) > 1 or seconds[0] not in firsts
        if "load" in (firsts[0].kind, seconds[0].kind):
            return firsts != seconds
        if term not in ("distance", "touching") and all(map(self.things.is_fixed, firsts + seconds)):
            return False
        bodies = [[body for thing in side for body in thing.bodies] for side in (firsts, seconds)]
        if term == "distance":
            bodies = [
                side[:1] if name.endswith("tool") else side for name, side in zip((one, other), bodies, strict=True)
            ]
        return any(itertools.starmap(self.things.can_meet, itertools.product(*bodies)))

    def _pick(self, names):
        """Each kind of thing is as likely as another, however many names it has."""
        kind = self.rng.choice(sorted({self.things.groups[name][0].kind for name in names}))
        return self.rng.choice([name for name in names if self.things.groups[name][0].kind == kind])

    def _busy_bodies(self):
        """Those that touch something, each as often as it has partners."""
        return [body for body, partners in self.terms.touch.partners.items() if body != "table" for _ in partners]

    def _covers(self, name, body):
        """Whether a name stands for a body at some time."""
        return any(body in self.terms.pairs.candidates(thing) for thing in self.things.groups[name])

    @remembered
    def _of_kinds(self, *kinds):
        return [
            name
            for name, members in self.things.groups.items()
            if name != "anything" and all(self._kinds(member) & set(kinds) for member in members)
        ]

    def _kinds(self, thing):
        if thing.kind != "object":
            return {thing.kind}
        kinds = {"loose" if thing.name in self.things.loose else "fixed"}
        return kinds | {"container"} if self.things.is_container(thing) else kinds

    def _can_choose_in(self, text):
        """Whether a condition has a group for `any` and `all`, and none on both sides of a term, which they refuse."""
        slots = self._slots(text)
        is_twice = any(slot.is_second and slot.name not in ("robot", "links") for slot in slots)
        marks = {(slot.name, slot.choice) for slot in slots}
        is_marked_both_ways = any((name, "all") in marks for name, choice in marks if choice == "any")
        return not is_twice and not is_marked_both_ways and any(len(slot.members) > 1 for slot in slots)

    def _slots(self, text):
        return [slot for call in terms_in(parse(text)) for slot in slots_of(call, self.things)]
