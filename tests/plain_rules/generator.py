"""Seeded random rules about one episode, with thresholds from the range that each signal has there."""

import ast

import numpy as np

from plain_rules.logic import Judge, is_term, parse, value_of

OF_ONE = ("x", "y", "z", "speed", "tilt", "moved")
OF_TWO = ("distance", "force", "impulse", "impact_speed")
OF_JOINTS = ("joint", "joint_speed", "joint_torque")
SIGNALS = (*OF_ONE, *OF_TWO, *OF_JOINTS, "signal")
PREDICATES = ("touching", "on", "inside", "placed", "grasped", "dropped", "at_rest", "upright", "within_limits")
OPERATORS = ("always", "never", "eventually", "until", "held", "implies", "any", "all", "abs", "deg")
WINDOWS = (0.01, 0.02, 0.1, 0.3, 1, 5)
ARITHMETIC = ("{} + {}", "{} - {}", "{} * {}", "{} / {}", "abs({} - {})", "{} ** 2 - {}", "-{} + {} ** 0.5")
LEAST_OFFSET = 2e-3
"""A threshold is at least this far from the value that it is drawn beside, which is more than any stated precision."""


class Generator:
    def __init__(self, terms, rng):
        self.terms = terms
        self.things = terms.things
        self.rng = rng
        self._judge = Judge(terms, is_lenient=True)

    def condition(self, depth):
        """One with operators up to `depth` deep."""
        if depth == 0:
            return self.single(self.rng.choice(SIGNALS + PREDICATES + OF_TWO))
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
            f"until({first}, {second}{window})",
            f"held({first}, {seconds})",
        ]
        if self._has_free_group(first):
            forms += [f"any({first})", f"all({first})"]
        return self.rng.choice(forms)

    def single(self, term):
        """A predicate or a comparison; if it can, one that changes during the episode."""
        for _attempt in range(4):
            text = self._call(term) if term in PREDICATES else self._comparison(term)
            if np.ptp(self._judge.truth(parse(text))):
                break
        return text

    def _comparison(self, term):
        left = self._call(term)
        form = self.rng.choices(["plain", "sum", "chain", "two", "zero"], [10, 3, 2, 1, 1])[0]
        less, greater = self.rng.choice(["<", "<="]), self.rng.choice([">", ">="])
        if form == "sum":
            left = self.rng.choice(ARITHMETIC).format(left, self._call(self.rng.choice(SIGNALS), plain=True))
        if form == "chain":
            low, high = sorted([self._threshold(left), self._threshold(left)])
            return f"({low} {less} {left} < {high})"
        if form == "two":
            return f"({left} {self.rng.choice([less, greater])} {self._call(term, plain=True)} + {LEAST_OFFSET})"
        if form == "zero" and term in ("force", "impulse", "impact_speed"):
            return f"({left} {self.rng.choice(['==', '!=', '<=', '>'])} 0)"
        threshold = self._threshold(left)
        right = f"deg({np.degrees(threshold):.6g})" if term in ("tilt", "joint") else threshold
        sides = self.rng.sample([left, right], 2)
        return f"({sides[0]} {self.rng.choice([less, greater])} {sides[1]})"

    def _threshold(self, expression):
        """A little above or below a value that the expression takes, for some members of its groups."""
        node = parse(expression)
        values = {call: self._judge.readings(call)[0] for call in ast.walk(node) if is_term(call)}
        taken = np.unique(value_of(node, values).round(3))
        taken = taken[np.isfinite(taken)]
        value = self.rng.choice(taken) if len(taken) else 0
        offset = self.rng.choice([-1, 1]) * (LEAST_OFFSET + 0.05 * abs(value) * self.rng.random())
        return float(f"{value + offset:.6g}")

    def _call(self, term, plain=False):
        if term == "signal":
            return f'signal("{self._channel()}")'
        if term in OF_JOINTS:
            return f"{term}({self.rng.choice(self.terms.episode.meta['joints'])})"
        names = self._names(term)
        groups = [index for index, name in enumerate(names) if self._is_tag(name)]
        if groups and not plain and self.rng.random() < 0.3:
            index = self.rng.choice(groups)
            names[index] = f"{self.rng.choice(['any', 'all'])}({names[index]})"
        elif self.rng.random() < 0.05:
            names[0] = f'"{names[0]}"'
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
            return self._two(loose, self._of_kinds("loose", "fixed", *(["zone"] if term == "placed" else [])))
        if term == "inside":
            if self.rng.random() < 0.3:
                return self._two(loose + self._of_kinds("tool"), self._of_kinds("container"))
            movers = self._of_kinds("loose", "person", "link", "robot", "links", "load", "tool")
            return self._two(movers, self._of_kinds("zone"))
        solids = self._of_kinds("loose", "fixed", "person", "link", "robot", "links", "tool")
        if term in (*OF_TWO, "touching"):
            solids += [*self._of_kinds("load"), "anything"]
            zones = self._of_kinds("zone") if term in ("distance", "touching") else []
            return self.rng.sample(self._two(solids, solids + zones), 2)
        return [self._pick(solids + (self._of_kinds("load") if term == "speed" else []))]

    def _two(self, firsts, seconds):
        """Two names that make a pair; most often, ones that stand for two bodies that touched."""
        while True:
            one, other = self._pick(firsts), self._pick(seconds)
            if self.rng.random() < 0.7:
                body = self.rng.choice(self._busy_bodies())
                partner = self.rng.choice(self.terms.touch.partners[body])
                one = self.rng.choice([name for name in firsts if self._covers(name, body)] or [one])
                other = self.rng.choice([name for name in seconds if self._covers(name, partner)] or [other])
            if self._is_pair(one, other):
                return [one, other]

    def _is_pair(self, one, other):
        if one == other:
            return self._is_tag(one) or one == "robot"
        first, second = ({body for thing in self.things.groups[name] for body in thing.bodies} for name in (one, other))
        if "anything" in (one, other):
            return True
        return not first & second or (self._is_tag(one) != self._is_tag(other) and len(first | second) > 1 and first <= set(self.things.loose))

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

    def _is_tag(self, name):
        members = self.things.groups[name]
        return name != "anything" and len(members) > 1 and not members[0].robot

    def _has_free_group(self, text):
        """Whether `any(...)` around a condition would have a group to choose for, and no other choice is made in it."""
        return "any(" not in text and "all(" not in text and bool(self._judge.groups_in(parse(text)))
