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
    shapeless: tuple[str, ...] = ()
    """The links whose only shapes could not be read."""

    def prefixed(self, prefix: str, owner: str = "") -> Repair:
        """For a model whose names were given a prefix. The text then starts with its `owner`, if there is one."""
        text = f"{owner}: {self.text}" if owner else self.text
        pairs = tuple((prefix + a, prefix + b) for a, b in self.kept_apart)
        guessed, shapeless = (tuple(prefix + link for link in own) for own in (self.invented_masses, self.shapeless))
        return Repair(text, guessed, pairs, shapeless)
