"""Where two versions differ on inputs that the traffic never reaches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from stlwatch.explainer.anchors.population import Population
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.versions.changes import Change, find_changes
from stlwatch.monitor.versions.comparison import Comparison
from stlwatch.monitor.versions.pair import NO_ANSWER, Pair
from stlwatch.signals import LARGEST_VALUE, Bools, Floats, Ints, Windows

USUAL_MARGIN = 0.5
MOST_DRAWS = 200_000
MOST_VALUES = 1 << 22
BLOCK = 2048
MOST_FAILURES = 5000
"""Each input that a model fails on costs a call of its own, so drawing stops after so many."""
MOST_LEVELS = 16
"""A signal that only ever had so few whole values is a flag or a mode, and is drawn in whole values."""
NEIGHBOURS = 2000
LEAST_REACH, MOST_REACH = 0.05, 0.5
"""How far a recorded difference accounts for drawn ones, as a share of each signal's recorded span."""


@dataclass(frozen=True, slots=True)
class Range:
    low: float
    high: float
    source: Literal["declared", "margin", "recorded"]


@dataclass(frozen=True, slots=True)
class Probe:
    """What was tried beyond the traffic."""

    ranges: dict[str, Range]
    margin: float
    draws: int
    differing: int
    """Draws that are decided differently, and not near a recorded window with the same change."""
    rate: float


def look_beyond(pair: Pair, traffic: Comparison, margin: float, settings: SearchSettings) -> tuple[Probe, list[Change]]:
    """First evenly over the ranges. If that finds nothing, around the traffic, which may fill little of them."""
    space, tried = _Space(pair, traffic.windows, margin, np.random.default_rng([settings.seed, 2])), 0
    for draw in (space.anywhere, space.near_traffic):
        drawn = _compared(pair, traffic, space, draw)
        tried += drawn.total
        if drawn.differing:
            break
    probe = Probe(space.ranges, margin, tried, drawn.differing, drawn.differing / tried)
    changes = find_changes(pair.subject(), drawn, settings, pair.uses_previous)
    return probe, [replace(change, share=change.share * drawn.total / tried) for change in changes]


class _Space:
    """The inputs to try: each signal over its declared range, or else over a margin around what was recorded."""

    def __init__(self, pair: Pair, traffic: Population, margin: float, rng: np.random.Generator) -> None:
        self._traffic, self._rng, self._system = traffic, rng, pair.reader
        self._width = len(pair.reader.measured)
        recorded = traffic.windows.series[:, : self._width]
        lows, highs = recorded.min(axis=0), recorded.max(axis=0)
        self.spans = np.where(highs > lows, highs - lows, 1.0)
        sample = recorded[:: max(1, len(recorded) // MOST_DRAWS)]
        self._is_whole = (sample == np.rint(sample)).all(axis=0) & (highs > lows) & (highs - lows < MOST_LEVELS)
        self.ranges: dict[str, Range] = {}
        for column, signal in enumerate(pair.reader.measured):
            low, high = float(lows[column]), float(highs[column])
            declared = [
                each.model_ranges[signal.name] for each in (pair.old, pair.new) if signal.name in each.model_ranges
            ]
            # A network's file may give the largest float for "no limit".
            if declared := [ends for ends in declared if max(map(abs, ends)) < LARGEST_VALUE / 10]:
                own = Range(min(ends[0] for ends in declared), max(ends[1] for ends in declared), "declared")
            elif self._is_whole[column] or low == high:
                own = Range(low, high, "recorded")
            else:
                own = Range(low - margin * (high - low), high + margin * (high - low), "margin")
            self._is_whole[column] &= own.low == round(own.low) and own.high == round(own.high)
            self.ranges[signal.name] = own
        self._low, self._high = np.array([(own.low, own.high) for own in self.ranges.values()]).T
        self._previous_count = len(pair.reader.decisions) if pair.uses_previous else 1

    def anywhere(self, count: int) -> tuple[Floats, Ints]:
        windows, _ = self._moved(count, np.ones((count, self._width), bool))
        return windows, self._rng.integers(self._previous_count, size=count)

    def near_traffic(self, count: int) -> tuple[Floats, Ints]:
        """One or two signals of a recorded window move, most of them only a little."""
        moves = np.zeros((count, self._width))
        for _ in range(2):
            moves[np.arange(count), self._rng.integers(self._width, size=count)] = 10 ** self._rng.uniform(-3, 0, count)
        return self._moved(count, moves)

    def _moved(self, count: int, moves: Floats | Bools) -> tuple[Floats, Ints]:
        """Recorded windows, each moved whole, by a share of the way to a point that is drawn evenly."""
        chosen = self._traffic[self._rng.integers(len(self._traffic), size=count)]
        raw = chosen.windows.stacked()[:, :, : len(self._system.signals)]
        own, half = raw[:, :, : self._width], 0.5 * self._is_whole
        target = self._rng.uniform(self._low - half, self._high + half, (count, self._width))
        own += (moves * (target - own[:, -1]))[:, None]
        own[:] = np.where(self._is_whole, np.rint(own), own).clip(self._low, self._high)
        with np.errstate(all="ignore"):
            return np.nan_to_num(self._system.with_derived(raw), posinf=0, neginf=0), chosen.previous


def _compared(pair: Pair, traffic: Comparison, space: _Space, draw: Callable[[int], tuple[Floats, Ints]]) -> Comparison:
    labels, parts, failures = pair.labels, [], 0
    failed = labels.names.index(NO_ANSWER)
    draws = min(MOST_DRAWS, MOST_VALUES // (pair.depth * len(pair.reader.all_signals)))
    for start in range(0, draws, BLOCK):
        windows, previous = draw(min(BLOCK, draws - start))
        with np.errstate(all="ignore"):
            parts.append((windows, previous, own := pair.label(windows, previous)))
        failures += int(((labels.old(own) == failed) | (labels.new(own) == failed)).sum())
        if failures > MOST_FAILURES:
            break
    windows, previous, own = map(np.concatenate, zip(*parts, strict=True))
    drawn = Population(Windows.of(windows), own, previous, np.arange(len(own)))
    drawn = drawn[~_is_known(drawn, traffic, space.spans)]
    counts, held_out = np.bincount(drawn.decisions, minlength=len(traffic.counts)), drawn.clusters % 2 == 1
    # The draws that were left out still count as tried.
    counts[0] += len(own) - len(drawn)
    return Comparison(labels, counts, drawn, held_out, ~held_out)


def _is_known(drawn: Population, traffic: Comparison, spans: Floats) -> Bools:
    """The draws that lie as close to a recorded window with the same change as those lie to each other."""
    known, recorded = np.zeros(len(drawn), bool), traffic.windows

    def points(windows: Windows) -> Floats:
        return windows.series[windows.ends, : len(spans)] / spans

    for label in np.unique(recorded.decisions[traffic.labels.differ(recorded.decisions)]).tolist():
        from scipy.spatial import KDTree

        ends = np.flatnonzero(recorded.decisions == label)
        tree = KDTree(points(recorded.windows[np.random.default_rng(0).permutation(ends)[:NEIGHBOURS]]))
        gaps = tree.query(tree.data, k=2, p=np.inf)[0][:, 1]
        reach = np.clip(2 * gaps[np.isfinite(gaps)].max(initial=0), LEAST_REACH, MOST_REACH)
        rows = np.flatnonzero(drawn.decisions == label)
        known[rows] = np.isfinite(tree.query(points(drawn.windows[rows]), p=np.inf, distance_upper_bound=reach)[0])
    return known
