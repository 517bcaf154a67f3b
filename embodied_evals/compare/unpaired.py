"""Two policies that met different cases."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from embodied_evals.compare.decision import A_SIDE, Contrast, Decision
from embodied_evals.stats.unpaired import fisher_p, newcombe_interval


def compare_unpaired(sides: Sequence[Iterable[Sequence[float]]], margin: float) -> tuple[Contrast, Decision]:
    """Each side has, for each of its cases, the outcomes of the repeats."""

    def means(for_baseline: float, for_candidate: float) -> list[np.ndarray]:
        fills = zip(sides, (for_baseline, for_candidate), strict=True)
        return [np.array([np.nan_to_num(values, nan=fill).mean() for values in side]) for side, fill in fills]

    def interval(values: list[np.ndarray], scale: float = 1.0) -> tuple[float, float]:
        first, second = ((scale * each.sum(), scale * len(each)) for each in values)
        return newcombe_interval(first, second)

    (old, new), at_worst, at_best = means(0, 0), means(1, 0), means(0, 1)
    missing = sum(math.isnan(value) for side in sides for values in side for value in values)
    low, high = interval([old, new])
    p_worse, p_better = fisher_p(*at_best[::-1]), fisher_p(*at_worst)
    sizes = len(new), len(new), old.sum(), new.sum()
    row = Contrast(
        "all",
        "pass",
        *sizes,
        missing,
        new.mean() - old.mean(),
        low,
        high,
        0,
        0,
        min(1.0, 2 * p_worse),
        p_worse <= A_SIDE,
        len(old),
    )
    if row.is_worse or p_better <= A_SIDE:
        return row, Decision.of("worse" if row.is_worse else "better", margin, p_better)
    if interval(at_worst)[0] > -margin:
        return row, Decision.of("no_worse", margin, p_better)
    scales = 1.05 ** np.arange(1, 200)
    enough = (s for s in scales if interval(at_worst, s)[0] > -margin or interval(at_best, s)[1] < 0)
    more = next((int(float(f"{math.ceil((scale - 1) * len(new)):.2g}")) for scale in enough), None)
    return row, Decision.of("inconclusive", margin, p_better, more_cases=more)
