"""The places in a rule where a member of a group goes: the manual's "Groups"."""

from dataclasses import dataclass

from plain_rules.syntax import OF_PAIRS, OF_TEXT, WITH_TARGETS, called, name_of

OF_LINKS_AND_TOOL = ("x", "y", "z", "moved", "at_rest")


class AgainstItself(Exception):
    """The members that were chosen put one thing on both sides of a term."""


@dataclass(frozen=True)
class Slot:
    """One argument of a term."""

    name: str
    members: tuple
    is_second: bool
    """Whether the term's first argument has the same name, so that this one is another member."""
    is_target: bool
    is_nearest: bool
    """Whether it is `anything` in a term of pairs."""
    choice: str | None
    """any or all, if it is written in one."""

    @property
    def key(self):
        """Slots with the same key have the same member."""
        return self.name, self.members, self.is_second


def slots_of(call, things):
    term = called(call)
    if term in OF_TEXT:
        return []
    slots = []
    for index, argument in enumerate(call.args):
        name = name_of(argument)
        members = things.groups[name]
        if term in OF_LINKS_AND_TOOL:
            members = [part for member in members for part in _links_and_tool(member, things)]
        slot = Slot(
            name,
            tuple(members),
            is_second=index == 1 and name == slots[0].name,
            is_target=index == 1 and term in WITH_TARGETS,
            is_nearest=name == "anything" and term in OF_PAIRS,
            choice=called(argument),
        )
        slots.append(slot)
    return slots


def is_against_itself(a, b=None):
    """The links of a robot can meet each other, so a robot may be on both sides."""
    return a == b and a.kind not in ("robot", "links")


def _links_and_tool(thing, things):
    if thing.kind not in ("robot", "links"):
        return [thing]
    return [*(things.one(link) for link in thing.bodies), things.part(thing.robot, "tool")]
