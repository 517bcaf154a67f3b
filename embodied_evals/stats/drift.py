"""Rises in a fleet's failure rates, by the anytime-valid test of `sequential`.

A watch starts at some episode. It pairs each later one with an earlier one of the same robot, which it uses once, and
bets that the later ones fail more. The watches' levels add up to at most ALPHA, however long the fleet runs, so that
is the chance that a steady fleet ever raises an alert.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from embodied_evals.stats.sequential import first_crossing

ALPHA = 0.05
_EVERY, _EVERY_OF_A_ROBOT, _PAIRS, _PAIRS_OF_A_VERSION = 50, 25, 500, 2000


class Rise(NamedTuple):
    """`scope` is `policy`, `fleet` or `robot`, and `which` the version or robot. Positions count episodes in order."""

    scope: str
    which: int
    measure: int
    start: int
    at: int
    pairs: int
    failed_before: int
    failed_now: int


def rises(failed: np.ndarray, robots: np.ndarray, versions: np.ndarray, since: int = 0) -> Iterator[Rise]:
    """`failed` has 1, 0 or NaN, shape (episodes, measures). `robots` and `versions` are whole numbers.

    Watches that had ended before the position `since` are left out.
    """
    for scope, which, level, later, earlier in _watches(robots, versions, since):
        for measure, (now, before) in enumerate(zip(failed[later].T, failed[earlier].T, strict=True)):
            known = np.flatnonzero(~np.isnan(now + before))
            now, before, alpha = now[known], before[known], level / failed.shape[1]
            # A failure can at most double the wealth.
            if (now > before).sum() > -math.log2(alpha) and (count := first_crossing(now - before, alpha)):
                at = int(np.maximum(later, earlier)[known[:count]].max())
                counts = count, int(before[:count].sum()), int(now[:count].sum())
                yield Rise(scope, which, measure, int(later[0]), at, *counts)


def _share(number: int) -> float:
    """These add up to 1 over all numbers from 0, and fall about as slowly as that allows."""
    return 1 / math.log2(number + 2) - 1 / math.log2(number + 3)


def _watches(
    robots: np.ndarray, versions: np.ndarray, since: int
) -> Iterator[tuple[str, int, float, np.ndarray, np.ndarray]]:
    """Each one's scope, version or robot, and level; and the positions of its later and its earlier episodes."""
    count, firsts = len(robots), np.sort(np.unique(versions, return_index=True)[1])
    order = np.argsort(robots, kind="stable")
    of_robot = {int(robots[own[0]]): own for own in np.split(order, np.flatnonzero(np.diff(robots[order])) + 1)}
    rank = np.empty(count, dtype=int)
    for own in of_robot.values():
        rank[own] = np.arange(len(own))
    for number, first in enumerate(firsts[1:].tolist()):
        later = np.flatnonzero(versions == versions[first])[:_PAIRS_OF_A_VERSION]
        if later[-1] >= since or len(later) < _PAIRS_OF_A_VERSION:
            older = np.flatnonzero(np.isin(versions, versions[firsts[: number + 1]]))
            older = np.concatenate([older[older < first][::-1], older[older > first]])
            yield "policy", int(versions[first]), ALPHA / 2 * _share(number), *_matched(later, older, robots)
    place = np.argsort(order)
    for number in range(max(0, (since - _PAIRS) // _EVERY - 1), (count - 1) // _EVERY):
        later = np.arange(start := (number + 1) * _EVERY, min(start + _PAIRS, count))
        _, first_of, group = np.unique(robots[later], return_index=True, return_inverse=True)
        # Mirrored about the start: a robot's k-th episode after it meets its k-th before it.
        back = 2 * (rank[later] - rank[later[first_of]][group]) + 1
        later, back = later[back <= rank[later]], back[back <= rank[later]]
        yield "fleet", 0, ALPHA / 4 * _share(number), later, order[place[later] - back]
    for index, (robot, own) in enumerate(sorted(of_robot.items(), key=lambda each: each[1][0]) * (len(of_robot) > 1)):
        fresh = int(np.searchsorted(own, since))
        for number in range(max(0, (fresh - _PAIRS) // _EVERY_OF_A_ROBOT - 1), (len(own) - 1) // _EVERY_OF_A_ROBOT):
            start = (number + 1) * _EVERY_OF_A_ROBOT
            if fresh < len(own) and len(later := own[start : start + min(start, _PAIRS)]):
                yield "robot", robot, ALPHA / 4 * _share(index) * _share(number), later, own[:start][::-1][: len(later)]


def _matched(later: np.ndarray, older: np.ndarray, robots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each later episode with the next older one of its robot. A robot that never ran another version takes any."""
    used, pairs, own = Counter[int](), [], robots[older]
    spare = older[~np.isin(own, robots[later])]
    pools = {robot: older[own == robot] for robot in np.unique(robots[later]).tolist()}
    for position, robot in zip(later.tolist(), robots[later].tolist(), strict=True):
        key, pool = (robot, pools[robot]) if len(pools[robot]) else (-1, spare)
        pairs += [(position, pool[used[key]])] if used[key] < len(pool) else []
        used[key] += 1
    table = np.array(sorted(pairs, key=max), dtype=int).reshape(-1, 2)
    return table[:, 0], table[:, 1]
