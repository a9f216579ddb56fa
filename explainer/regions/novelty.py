"""Is this window like any seen before? Regions of known windows, and the distance to the nearest."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numba import njit
from numpy.typing import NDArray

from stlwatch.explainer.regions.features import LOGGED, STATISTICS, STILLNESS, window_features
from stlwatch.explainer.regions.tree import LEAF, Space, Tree, least_to_split
from stlwatch.signals import Bools, Floats, Ints

Singles = NDArray[np.float32]
NOVELTY_RATE = 0.01
LEAST_HELD_OUT = math.ceil(2 / NOVELTY_RATE) - 1
ROWS_PER_LEAF = 512
LEAST_DEVIATION = 0.02
MAX_LEAVES = 1024
FARTHEST = 1e12
"""Keeps squared features within float32."""


@dataclass(frozen=True, slots=True)
class Novelty:
    region: int
    novel: bool | None
    """None while the regions are uncalibrated."""
    distances: tuple[float, float]
    """To the nearest known window: plain, and in the region's own deviations."""
    limits: tuple[float, float] | None
    nearest: list[list[float]]
    """That window, as (time, signal)."""
    differences: list[tuple[int, str, float]]
    """The three features farthest from it: signal, statistic, and the gap in deviations."""


@dataclass(frozen=True, slots=True)
class Regions:
    tree: Tree
    stillness: Floats
    centre: Floats
    span: Floats
    least_to_split: float
    known: Singles
    """The windows kept, sorted by leaf."""
    rows: Singles
    """Their features, scaled."""
    starts: Ints
    """Node i keeps `known[starts[i]:starts[i + 1]]`."""
    deviations: Singles
    limits: Floats
    """A window is novel past either. Infinite while uncalibrated."""

    @classmethod
    def learn(cls, windows: Floats, held_out: Floats, rng: np.random.Generator) -> "Regions":
        spread = windows.std(axis=(0, 1))
        stillness = STILLNESS * np.where(spread > 0, spread, 1.0)
        low, centre, high = np.quantile(_logged_features(windows, stillness), [0.05, 0.5, 0.95], axis=0)
        width = len(centre)
        bare = cls(
            tree=Tree.seed(width),
            stillness=stillness,
            centre=centre,
            span=np.where(high - low > 1e-9 * np.abs(centre), high - low, 1.0),
            least_to_split=least_to_split(len(windows)),
            known=np.empty((0, *windows.shape[1:]), np.float32),
            rows=np.empty((0, width), np.float32),
            starts=np.zeros(2, np.int64),
            deviations=np.ones((1, width), np.float32),
            limits=np.full(2, np.inf),
        )
        return bare.regrown(windows, np.zeros(len(windows), np.int64), rng).calibrated(held_out)

    @property
    def is_calibrated(self) -> bool:
        return bool(np.isfinite(self.limits).all())

    def features(self, windows: Floats) -> Singles:
        features = _logged_features(windows, self.stillness)
        features -= self.centre
        features *= 1 / self.span
        return features.clip(-FARTHEST, FARTHEST, out=features).astype(np.float32)

    def calibrated(self, held_out: Floats) -> "Regions":
        """With limits that a share NOVELTY_RATE of windows like `held_out` would pass."""
        if len(held_out) < LEAST_HELD_OUT:
            return replace(self, limits=np.full(2, np.inf))
        _, distances, _ = self._nearest(self.features(held_out), np.full(2, -1.0))
        rank = math.ceil((len(held_out) + 1) * (1 - NOVELTY_RATE / 2))
        return replace(self, limits=np.sort(distances, axis=0)[min(rank, len(held_out)) - 1])

    def screen(self, windows: Floats) -> tuple[Ints, Bools]:
        """Each window's leaf, and whether it is novel."""
        leaves, distances, _ = self._nearest(self.features(windows), self.limits)
        return leaves, (distances[:, 0] > self.limits[0]) | (distances[:, 1] > self.limits[1])

    def judge(self, window: Floats) -> Novelty:
        features = self.features(window[None])
        (leaf,), (distances,), (nearest,) = self._nearest(features, np.full(2, -1.0))
        gaps = (features[0] - self.rows[nearest]) / self.deviations[leaf]
        farthest = np.argsort(-np.abs(gaps))[:3].tolist()
        return Novelty(
            region=int(leaf),
            novel=bool((distances > self.limits).any()) if self.is_calibrated else None,
            distances=(float(distances[0]), float(distances[1])),
            limits=(float(self.limits[0]), float(self.limits[1])) if self.is_calibrated else None,
            nearest=self.known[nearest].astype(str).astype(float).tolist(),
            differences=[(at // len(STATISTICS), STATISTICS[at % len(STATISTICS)], float(gaps[at])) for at in farthest],
        )

    def regrown(self, windows: Floats, leaves: Ints, rng: np.random.Generator) -> "Regions":
        """Each leaf named grows a subtree from what it keeps and its new windows. No other node changes."""
        known = np.concatenate([self.known, windows.astype(np.float32)])
        rows = np.concatenate([self.rows, self.features(windows)])
        region_of = np.concatenate([np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts)), leaves])
        tree, kept, deviations = self.tree, np.ones(len(rows), bool), dict(enumerate(self.deviations))
        for leaf in np.unique(leaves).tolist():
            members = np.flatnonzero(region_of == leaf)
            larger, reached = tree.grown(leaf, Space(), rows[members].astype(float), self.least_to_split, rng)
            if len(larger.leaves) <= MAX_LEAVES:
                tree, region_of[members] = larger, reached
            for region in np.unique(region_of[members]).tolist():
                own = rng.permutation(members[region_of[members] == region])
                kept[own[ROWS_PER_LEAF:]] = False
                deviations[region] = np.maximum(LEAST_DEVIATION, rows[own].std(axis=0, dtype=float))
        order = np.flatnonzero(kept)[region_of[kept].argsort(kind="stable")]
        nodes = range(len(tree.cuts))
        return replace(
            self,
            tree=tree,
            known=known[order],
            rows=rows[order],
            starts=region_of[order].searchsorted(np.arange(len(nodes) + 1)),
            deviations=np.array([deviations.get(node, self.deviations[0]) for node in nodes], np.float32),
        )

    def _nearest(self, features: Singles, enough: Floats) -> tuple[Ints, Floats, Ints]:
        tree = self.tree
        directions = tree.poles[:, 1] - tree.poles[:, 0]
        return _nearest(
            features,
            tree.children,
            directions,
            tree.cuts,
            self.rows,
            self.starts,
            self.deviations**-2,
            enough,
        )


def _logged_features(windows: Floats, stillness: Floats) -> Floats:
    features = window_features(np.ascontiguousarray(windows, dtype=np.float64))
    features[:, :, -len(LOGGED) :] = np.log(features[:, :, -len(LOGGED) :] + stillness[:, None])
    return features.reshape(len(windows), len(stillness) * len(STATISTICS))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _nearest(
    features: Singles,
    children: Ints,
    directions: Floats,
    cuts: Floats,
    rows: Singles,
    starts: Ints,
    weights: Singles,
    enough: Floats,
) -> tuple[Ints, Floats, Ints]:
    """Leaf, both distances and the nearest row. A scan stops once both distances are within `enough`."""
    count, width = features.shape
    leaves, nearest = np.empty(count, np.int64), np.zeros(count, np.int64)
    distances = np.empty((count, 2))
    for window in range(count):
        own, node = features[window], 0
        while children[node, 0] != LEAF:
            direction, position = directions[node], 0.0
            for at in range(width):
                position += own[at] * direction[at]
            node = children[node, int(position > cuts[node])]
        weight, best_plain, best_scaled = weights[node], np.inf, np.inf
        for row in range(starts[node], starts[node + 1]):
            other, plain, scaled = rows[row], np.float32(0), np.float32(0)
            for at in range(width):
                square = (own[at] - other[at]) * (own[at] - other[at])
                plain += square
                scaled += square * weight[at]
            if plain < best_plain**2 or scaled < best_scaled**2:
                if scaled < best_scaled**2:
                    nearest[window] = row
                best_plain, best_scaled = (
                    min(best_plain, float(plain) ** 0.5),
                    min(best_scaled, float(scaled) ** 0.5),
                )
                if best_plain <= enough[0] and best_scaled <= enough[1]:
                    break
        leaves[window], distances[window, 0], distances[window, 1] = node, best_plain, best_scaled
    return leaves, distances, nearest
