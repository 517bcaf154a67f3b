"""How well two raters, or two sets of scores, agree."""

from __future__ import annotations

import numpy as np

_DRAWS = 20_000


def kappa(confusion: np.ndarray) -> tuple[float, float, float]:
    """Cohen's kappa of a table with the truth in rows, and its 95% interval.

    Columns beyond the rows, such as `unknown`, agree with nothing. The interval is of the posterior under Jeffreys'
    prior, which unlike a bootstrap does not shrink to nothing when a few labels all agree.
    """

    def of(shares: np.ndarray) -> np.ndarray:
        rows = shares.shape[-2]
        chance = (shares.sum(-1) * shares.sum(-2)[..., :rows]).sum(-1)
        return (np.trace(shares, axis1=-2, axis2=-1) - chance) / np.maximum(1 - chance, 1e-12)

    prior = np.where(np.arange(confusion.shape[1]) < len(confusion), 0.5, 1e-3)
    drawn = np.random.default_rng(0).dirichlet((confusion + prior).ravel(), _DRAWS).reshape(-1, *confusion.shape)
    value, (low, high) = float(of(confusion / max(confusion.sum(), 1))), np.quantile(of(drawn), [0.025, 0.975])
    return value, min(float(low), value), max(float(high), value)


def rank_violations(simulated: np.ndarray, real: np.ndarray) -> np.ndarray:
    """For each pair that the two order differently, how far apart it really is; else 0. Shape (n, n)."""
    gaps = real[:, None] - real
    return np.abs(gaps) * ((simulated[:, None] < simulated) != (gaps < 0))
