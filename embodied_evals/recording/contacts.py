"""The force between each pair of bodies at every physics step at which they press on each other."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from embodied_evals.recording.dense import snap

FORCE_STEP = 1e-3
SPEED_STEP = 1e-4
COLUMNS = ("force_x", "force_y", "force_z", "load", "impact_speed")
STEPS = np.array([FORCE_STEP] * 4 + [SPEED_STEP])[:, None]


class Patches(NamedTuple):
    """The P places at which the forces act."""

    point: np.ndarray
    force: np.ndarray
    """Both have shape (3, P)."""
    first: np.ndarray
    """For each row of the contacts, its first patch, shape (M,)."""


@dataclass(frozen=True)
class Contacts:
    """M rows, sorted by pair and then by sample. A sample's forces acted during the physics step that ends at it."""

    pairs: dict[tuple[str, str], slice]
    """The rows of each pair (a, b) of bodies."""
    sample: np.ndarray
    force: np.ndarray
    """The net force on b from a, in newtons, world frame, shape (3, M)."""
    load: np.ndarray
    """The sizes of the forces between their shapes, added up, so that a squeeze does not cancel. Shape (M,)."""
    impact: np.ndarray | None = None
    """The speed in m/s at which they met, in the rows where they did, else 0. Shape (M,)."""
    patches: Patches | None = None
    """They serve to work out `impact`, and are not stored."""

    @classmethod
    def from_patches(cls, patches: np.ndarray, names: Sequence[str]) -> Contacts:
        """Merge an engine's contact patches, shape (M, 8): sample, pair of bodies, force and point."""
        pair = patches[:, 1].astype(np.min_scalar_type(len(names) ** 2))
        order = np.argsort(pair, kind="stable")
        pair, columns = pair[order], np.ascontiguousarray(patches.take(order, axis=0).T)
        sample, force, point = columns[0].astype(int), columns[2:5], columns[5:]
        load = np.sqrt(np.einsum("im,im->m", force, force))
        first = _starts((pair[1:] != pair[:-1]) | (sample[1:] != sample[:-1]), len(pair))
        if len(first) < len(pair):
            force, load = (np.add.reduceat(each, first, axis=-1) for each in (force, load))
            pair, sample = pair[first], sample[first]
        edges = [*_starts(pair[1:] != pair[:-1], len(pair)).tolist(), len(pair)]
        pairs = {
            (names[pair[start] // len(names)], names[pair[start] % len(names)]): slice(start, stop)
            for start, stop in itertools.pairwise(edges)
        }
        return cls(pairs, sample, force, load, patches=Patches(point, columns[2:5], first))

    @classmethod
    def from_stored(cls, table: np.ndarray, columns: np.ndarray, timestep: float) -> Contacts:
        """The inverse of `table` and `columns`."""
        first, last = (np.rint(table[key] / timestep).astype(int) for key in ("start", "end"))
        stops = np.cumsum(last - first)
        starts = stops - (last - first)
        sample = np.arange(columns.shape[1]) + np.repeat(first + 1 - starts, last - first)
        pairs: dict[tuple[str, str], slice] = {}
        for a, b, start, stop in zip(table["a"], table["b"], starts.tolist(), stops.tolist(), strict=True):
            pair = a.decode(), b.decode()
            pairs[pair] = slice(pairs[pair].start if pair in pairs else start, stop)
        return cls(pairs, sample, columns[:3], columns[3], columns[4])

    def snapped(self) -> Contacts:
        """At the precision of the file. The lightest touch keeps a load above zero."""
        load = np.maximum(snap(self.load, FORCE_STEP), FORCE_STEP)
        return replace(self, force=snap(self.force, FORCE_STEP), load=load)

    def before(self, sample: int) -> Contacts:
        """Those of the earlier samples."""
        assert self.impact is not None
        is_kept = self.sample < sample
        kept_before = np.append(0, np.cumsum(is_kept)).tolist()
        pairs = {pair: slice(kept_before[rows.start], kept_before[rows.stop]) for pair, rows in self.pairs.items()}
        pairs = {pair: rows for pair, rows in pairs.items() if rows.stop > rows.start}
        return Contacts(pairs, self.sample[is_kept], self.force[:, is_kept], self.load[is_kept], self.impact[is_kept])

    def onsets(self) -> np.ndarray:
        """Whether each row is the first of an unbroken contact, shape (M,)."""
        first = np.ones(len(self.sample), dtype=bool)
        first[1:] = self.sample[1:] != self.sample[:-1] + 1
        first[[rows.start for rows in self.pairs.values()]] = True
        return first

    def columns(self) -> np.ndarray:
        """The values named in COLUMNS, shape (5, M)."""
        assert self.impact is not None
        return np.concatenate([self.force, self.load[None], self.impact[None]])

    def table(self, timestep: float) -> np.ndarray:
        """A record for each unbroken contact: a, b, start, end (s), peak_force (N), impulse (N s), impact_speed."""
        assert self.impact is not None
        first = np.flatnonzero(self.onsets())
        names = np.array([[a.encode(), b.encode()] for a, b in self.pairs], dtype=bytes).reshape(-1, 2)
        numbers = ("start", "end", "peak_force", "impulse", "impact_speed")
        table = np.zeros(len(first), [("a", names.dtype), ("b", names.dtype), *((key, float) for key in numbers)])
        if len(first):
            table["a"], table["b"] = names[np.searchsorted([r.stop for r in self.pairs.values()], first, "right")].T
            table["start"] = (self.sample[first] - 1) * timestep
            table["end"] = self.sample[np.append(first[1:], len(self.sample)) - 1] * timestep
            table["peak_force"] = np.maximum.reduceat(self.load, first)
            table["impulse"] = np.add.reduceat(self.load, first) * timestep
            table["impact_speed"] = np.maximum.reduceat(self.impact, first)
        return table


def _starts(changes: np.ndarray, count: int) -> np.ndarray:
    return np.flatnonzero(np.concatenate([[count > 0], changes]))
