"""The cases that changed between two experiments, and how alike the repeats of a case are."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from embodied_evals.compare.pairing import Pairs
from embodied_evals.errors import InputError
from embodied_evals.recording.episode import read_episode
from embodied_evals.stats.paired import pass_at

LISTED = 200
OPENED = 10
PARTED = 1e-3


@dataclass
class ChangedCase:
    """`baseline` and `candidate` count passes over `repeats`. The rest is about a repeat that shows the change."""

    task: str
    case: str
    name: str
    split: str
    repeats: int
    baseline: int
    candidate: int
    reason: str
    """Why the side that failed did."""
    baseline_episode: str | None
    candidate_episode: str | None
    parts_at: float | None = None
    """When the two episodes first differ by a millimetre or a milliradian, in seconds."""
    parts_in: str = ""
    """The joint or the object's coordinate that does so."""


@dataclass(frozen=True)
class Consistency:
    k: int
    pass_at_k: float
    pass_all_k: float
    """pass^k."""
    flaky: int
    """How many cases both pass and fail."""
    flaky_cases: list[str]


def changed_cases(pairs: Pairs, sign: int, show_heldout: bool) -> tuple[list[ChangedCase], int, int]:
    """Regressions (sign -1) or fixes (1), unsafe ones first: those listed, how many there are, and how many hidden."""
    outcomes = pairs.outcomes("passed")
    is_known = ~np.isnan(outcomes.baseline + outcomes.candidate)
    change = np.where(is_known, outcomes.candidate - outcomes.baseline, 0) * sign
    net, failing = np.bincount(pairs.cluster, change), pairs.new if sign < 0 else pairs.old
    rows = np.flatnonzero((change > 0) & (net[pairs.cluster] > 0))
    rows = rows[np.argsort(failing["safe"].to_numpy()[rows] != 0, kind="stable")]
    rows = rows[np.sort(np.unique(pairs.cluster[rows], return_index=True)[1])]
    shown = rows if show_heldout else rows[pairs.new["split"].to_numpy()[rows] != "heldout"]
    repeats, before, after = (
        np.bincount(pairs.cluster, each) for each in (None, outcomes.baseline == 1, outcomes.candidate == 1)
    )
    listed = []
    for row, old, new in zip(
        shown, *(side.iloc[shown[:LISTED]].to_dict("records") for side in (pairs.old, pairs.new)), strict=False
    ):
        case = pairs.cluster[row]
        old_file, new_file = (
            str(side.path / own["episode"]) if own["episode"] else None
            for side, own in ((pairs.baseline, old), (pairs.candidate, new))
        )
        counts = int(repeats[case]), int(before[case]), int(after[case])
        failed = new if sign < 0 else old
        names = new["task"], new["case"], new["name"], new["split"]
        listed.append(ChangedCase(*names, *counts, failed["reason"] or failed["end"], old_file, new_file))
    for each in listed[:OPENED] if sign < 0 else ():
        _find_parting(each)
    return listed, len(rows), len(rows) - len(shown)


def consistency(pairs: Pairs, show_heldout: bool) -> dict[str, Consistency]:
    """For each side, with k the fewest repeats that any case has. It is empty without repeats."""
    repeats, found = np.bincount(pairs.cluster), {}
    first = np.unique(pairs.cluster, return_index=True)[1]
    for side, table in (("baseline", pairs.old), ("candidate", pairs.new)) if repeats.max() > 1 else ():
        passes, failures = (np.bincount(pairs.cluster, table["passed"] == value) for value in (1, 0))
        flaky = table.iloc[first[(passes > 0) & (failures > 0)]]
        shown = flaky if show_heldout else flaky[flaky["split"] != "heldout"]
        k = int(repeats.min())
        found[side] = Consistency(k, *pass_at(passes, repeats, k), len(flaky), list(shown["case"][:LISTED]))
    return found


def _find_parting(case: ChangedCase) -> None:
    try:
        old, new = (read_episode(file or "", ()) for file in (case.baseline_episode, case.candidate_episode))
    except InputError:
        case.parts_in = "an episode is missing or damaged"
        return
    if old.is_log or old.meta["coordinates"] != new.meta["coordinates"]:
        return
    times = [np.arange(each.dense.qpos.shape[1]) * each.dense.timestep for each in (old, new)]
    shared = times[1] <= times[0][-1] + 1e-9
    apart = np.abs(new.dense.qpos[:, shared] - [np.interp(times[1][shared], times[0], row) for row in old.dense.qpos])
    if (is_apart := apart.max(0) > PARTED).any():
        sample = int(is_apart.argmax())
        case.parts_at, case.parts_in = (
            round(float(times[1][sample]), 9),
            new.meta["coordinates"][apart[:, sample].argmax()],
        )
    elif abs(times[0][-1] - times[1][-1]) > 1e-9:
        case.parts_at, case.parts_in = round(float(min(times[0][-1], times[1][-1])), 9), "one of them ends"
