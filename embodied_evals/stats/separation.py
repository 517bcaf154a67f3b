"""The values that set a group of cases apart from the others, where chance is ruled out."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_CHANCE = 0.01
_MOST = 0.9


class _Condition(NamedTuple):
    text: str
    holds: np.ndarray
    """For each case, the group's first."""
    freedom: float
    """How many such conditions could have been chosen to fit."""


def describe_group(inside: Sequence[Mapping[str, Any]], outside: Sequence[Mapping[str, Any]]) -> str:
    """Such as `all with mass above 0.16`, from at most two of the cases' values; or nothing."""
    cases, texts, left = [*inside, *outside], [], np.ones(len(inside) + len(outside), dtype=bool)
    is_member = np.arange(len(cases)) < len(inside)
    columns = {key: [case.get(key) for case in cases] for key in (inside[0] if outside else ())}
    for _ in range(2):
        scored = [
            (_log_chance(each.holds[left], is_member[left]) + math.log(each.freedom * len(columns)), key, each)
            for key, values in columns.items()
            for each in _conditions(key, values, is_member & left, left)
        ]
        if not scored or (best := min(scored, key=lambda each: each[0]))[0] > math.log(_CHANCE):
            break
        texts.append(best[2].text)
        left &= best[2].holds
        del columns[best[1]]
    covered = int((left & is_member).sum())
    return f"{'all' if covered == len(inside) else 'most'} with {' and '.join(texts)}" if texts else ""


def _conditions(key: str, values: list[Any], members: np.ndarray, left: np.ndarray) -> Iterator[_Condition]:
    if not all(isinstance(value, float) for value in values):
        words = np.array([str(value) for value in values])
        commonest, count = Counter(words[members].tolist()).most_common(1)[0]
        if count >= _MOST * members.sum():
            yield _Condition(f"{key} = {commonest}", words == commonest, len(set(words)))
        return
    numbers = np.array(values)
    own, others = np.sort(numbers[members]), numbers[left]
    for spared in {0, int((1 - _MOST) * len(own))}:
        low, high = own[spared], own[-1 - spared]
        above = roundest(others[others < low].max(initial=-np.inf), low)
        below = roundest(high, others[others > high].min(initial=np.inf))
        yield _Condition(f"{key} above {above:g}", numbers > above, 4)
        yield _Condition(f"{key} below {below:g}", numbers < below, 4)
        text = f"{key} = {low:g}" if low == high else f"{key} between {above:g} and {below:g}"
        yield _Condition(text, (numbers > above) & (numbers < below), 4 * len(own))


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits that lies strictly between two."""
    middle = (low + high) / 2
    if math.isinf(middle):
        return middle
    return next((near for digits in range(1, 17) if low < (near := float(f"{middle:.{digits}g}")) < high), middle)


def _log_chance(holds: np.ndarray, is_member: np.ndarray) -> float:
    """Of so many members meeting the condition, had they been drawn at random (the hypergeometric tail)."""
    total, meeting, members = len(holds), int(holds.sum()), int(is_member.sum())
    counts = range(int((holds & is_member).sum()), min(members, meeting) + 1)
    ways = [_log_choose(meeting, k) + _log_choose(total - meeting, members - k) for k in counts]
    return float(np.logaddexp.reduce(ways)) - _log_choose(total, members)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
