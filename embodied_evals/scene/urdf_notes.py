"""The repairs of one URDF, collected into one sentence for each kind."""

from __future__ import annotations

from embodied_evals.scene.repairs import Repair

_MOST_NAMED = 8


class RepairList:
    def __init__(self) -> None:
        self._names: dict[str, list[str]] = {}
        self._guessed: dict[str, list[str]] = {}

    def add(self, sentence: str, name: str, is_guess: bool = False) -> None:
        """Note a repair of a link or joint. `sentence` has {} where the names go.

        `is_guess` says that the link's mass or inertia is now a guess that could matter to torques and forces.
        """
        names = self._names.setdefault(sentence, [])
        if name not in names:
            names.append(name)
        if is_guess:
            self._guessed.setdefault(sentence, []).append(name)

    def repairs(self) -> list[Repair]:
        return [
            Repair(sentence.format(_listed(names)), tuple(self._guessed.get(sentence, ())))
            for sentence, names in self._names.items()
        ]


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMED + 1:
        return f"{', '.join(names[:_MOST_NAMED])} and {len(names) - _MOST_NAMED} more"
    return ", ".join(names)
