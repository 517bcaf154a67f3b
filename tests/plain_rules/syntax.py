"""Reading rule text, which Python's `ast` parses."""

import ast
import itertools

LOOK_AHEAD = ("always", "never", "eventually", "until")
OPERATORS = (*LOOK_AHEAD, "held", "implies", "any", "all", "abs", "deg")
WITH_TARGETS = ("on", "inside", "placed")
OF_PAIRS = ("distance", "force", "impulse", "impact_speed", "touching")
OF_TEXT = ("joint", "joint_speed", "joint_torque", "signal")


def parse(text):
    return ast.parse(text, mode="eval").body


def called(node):
    return node.func.id if isinstance(node, ast.Call) else None


def is_term(node):
    return called(node) not in (None, *OPERATORS)


def terms_in(node):
    """Each use of a signal or predicate, as written from left to right."""
    return sorted(filter(is_term, ast.walk(node)), key=lambda call: call.col_offset)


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


def between_ands(node):
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        return [part for value in node.values for part in between_ands(value)]
    return [node]


def links_of(node):
    """Each comparison of a chain. A predicate is its own one link."""
    if not isinstance(node, ast.Compare):
        return [node]
    sides = itertools.pairwise([node.left, *node.comparators])
    return [ast.Compare(left, [op], [right]) for op, (left, right) in zip(node.ops, sides, strict=True)]
