"""What had to be changed in a user's model before it could be simulated."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Repair:
    text: str
    """A sentence for the experiment's notes."""
    invented_masses: tuple[str, ...] = ()
    """The links whose mass or inertia is a guess that is large enough to matter."""
    kept_apart: tuple[tuple[str, str], ...] = ()
    """The pairs of links that no longer collide."""

    def prefixed(self, prefix: str, owner: str = "") -> Repair:
        """For a model whose names were given a prefix. The text then starts with its `owner`, if there is one."""
        text = f"{owner}: {self.text}" if owner else self.text
        pairs = tuple((prefix + a, prefix + b) for a, b in self.kept_apart)
        return Repair(text, tuple(prefix + link for link in self.invented_masses), pairs)
