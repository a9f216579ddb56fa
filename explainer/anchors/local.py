"""A local anchor: a rule about the model near one window, certified on fresh draws around it."""

from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.explainer.anchors.anchor import Anchor, Ranges
from stlwatch.explainer.anchors.certify import measure
from stlwatch.explainer.anchors.pool import Pool, every_lookback
from stlwatch.explainer.anchors.propose import propose
from stlwatch.explainer.anchors.search import Search
from stlwatch.explainer.anchors.search_data import Claim, SearchData
from stlwatch.explainer.anchors.search_problem import Goal, SearchProblem
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.anchors.thresholds import inset
from stlwatch.explainer.formulas.screen import ANY_PREVIOUS, holds
from stlwatch.signals import Bools, Floats, Windows

RADII = (0.25, 0.125, 0.06, 0.03, 0.5, 1.0, 3.0)
"""In the fleet's standard deviations, in the order tried."""
POOL_DRAWS = 8192
MOST_VALUES = 1 << 23
"""Of long, wide windows, fewer are drawn."""
RECORDED_NEIGHBOURS = 2048
MAX_BASE_RATE = 0.8
"""Above it, the neighbourhood and not the rule does the explaining."""
GLANCE = 512
"""So many draws show a base rate that is far above it, and spare the model the rest."""
LEAST_COVERAGE = 0.02
PATIENCE = 0.125
"""A neighbourhood has one boundary, so a few roll-outs find it."""
INSET_BINS = 12
"""Real traffic meets a rule at its edge, where the misses are, so the edge is drawn back."""


@dataclass(frozen=True, slots=True)
class _Neighbourhood:
    search_data: SearchData
    traffic: SearchData
    """Real windows, which can crowd into a corner of the box that draws hardly visit."""
    window: Floats
    previous: int
    low: Floats
    high: Floats

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Half are uniform in the scope. In the rest, each signal is drawn towards the window's own value.

        Each by its own share: with one share for all, a narrow band of any signal would pin down the others.
        """
        subject = self.search_data.subject
        raw = self.window[-subject.depth :, : len(self.low)]
        shifts = self.low - raw[-1] + (self.high - self.low) * rng.random((count, *raw.shape))
        # Half of an older sample's shift is the newest's, so that level and shape both vary.
        shifts[:, :-1] = (shifts[:, :-1] + shifts[:, -1:]) / 2
        drawn_in = np.flatnonzero(rng.random(count) < 0.5)
        shifts[drawn_in] *= rng.random((len(drawn_in), 1, len(self.low)))
        return subject.with_derived(raw + shifts)

    def recorded(self) -> Floats:
        traffic, pool = self.traffic, self.traffic.pool
        # The bins rule out nearly all windows at little cost. The narrowest range goes first.
        firsts, lasts = ((pool.edges[: len(end)] < end[:, None]).sum(axis=1) for end in (self.low, self.high))
        rows = np.empty(0, np.int64)
        for rank, column in enumerate(np.argsort((self.high - self.low + 1e-300) / (self.search_data.spread + 1e-300))):
            codes = traffic.newest_bins[column].take(rows) if rank else traffic.newest_bins[column]
            inside = np.flatnonzero((codes >= int(firsts[column])) & (codes <= int(lasts[column])))
            rows = rows.take(inside) if rank else inside
        rows = rows[(traffic.searched.previous[rows] == self.previous) | (self.previous == ANY_PREVIOUS)]
        windows = traffic.searched.windows[rows[:RECORDED_NEIGHBOURS]].stacked()[:, -traffic.subject.depth :]
        newest = windows[:, -1, : len(self.low)]
        return windows[((newest >= self.low) & (newest <= self.high)).all(axis=1)]

    def agrees(self, windows: Floats, decision: int) -> Bools:
        return self.search_data.subject.decide(windows, np.full(len(windows), max(0, self.previous))) == decision

    def ranges(self) -> Ranges:
        names = [signal.name for signal in self.search_data.subject.signals]
        return dict(zip(names, zip(self.low.tolist(), self.high.tolist(), strict=True), strict=True))


def find_local(
    search_data: SearchData,
    window: Floats,
    previous: int,
    decision: int,
    settings: SearchSettings,
    rng: np.random.Generator,
) -> tuple[Anchor | None, list[Search]]:
    searches: list[Search] = []
    claim = Claim(previous, (decision,))
    traffic = search_data.for_claim(claim) if search_data.reading.depth == search_data.subject.depth else search_data
    for radius in RADII:
        near = _Neighbourhood(search_data, traffic, window, previous, *_scope(search_data, window, radius))
        # No rule is certified over a scope in which the model fails, but a smaller one may serve.
        with suppress(ModelError):
            if anchor := _search_near(near, decision, settings, rng, searches):
                return anchor, searches
    return None, searches


def _search_near(
    near: _Neighbourhood, decision: int, settings: SearchSettings, rng: np.random.Generator, searches: list[Search]
) -> Anchor | None:
    """Adds its search, if it makes one, to `searches`."""
    subject, window = near.search_data.subject, near.window
    signals, depth = subject.all_signals, subject.depth
    lookbacks = every_lookback(depth, len(signals))
    most_draws = max(1024, MOST_VALUES // (depth * len(signals)))
    pool_draws = min(POOL_DRAWS, most_draws)
    # The window one step earlier is on the other side of the boundary that the rule must find.
    earlier = window[None, -depth - 1 : -1] if len(window) > depth else window[None, -depth:]
    windows = np.concatenate([near.draw(rng, pool_draws), near.recorded(), earlier])
    agrees = near.agrees(windows[:GLANCE], decision)
    if agrees.mean() > (1 + MAX_BASE_RATE) / 2:
        return None
    agrees = np.concatenate([agrees, near.agrees(windows[GLANCE:], decision)])
    if agrees[:pool_draws].mean() > MAX_BASE_RATE:
        return None
    order = rng.permutation(len(windows))
    pool, agrees = Pool(Windows.of(windows[order]), signals, lookbacks), agrees[order]
    classes = (agrees, np.zeros_like(agrees), ~agrees)
    # The fleet may never have made the model use a signal that it reads here, so only what it cannot read is barred.
    readable = np.isin(np.arange(len(signals)), subject.relevant_columns)
    problem = SearchProblem.of(pool, classes, Goal(0), rng, window, settings.margin * near.search_data.spans, readable)
    ladder, search = propose(problem, [Goal(0)], settings, rng, PATIENCE)
    searches.append(search)
    if not ladder:
        return None
    formula = inset(problem, ladder[0], INSET_BINS)
    if (coverage := holds(formula, signals, pool.windows).mean()) <= LEAST_COVERAGE:
        return None
    enough_matches = 20 / (1 - settings.certified_precision)
    fresh = near.draw(rng, int(np.clip(enough_matches / coverage, 1024, most_draws)))
    matched = holds(formula, signals, Windows.of(fresh))
    measured = measure(matched, near.agrees(fresh, decision), len(fresh), settings.risk / len(RADII))
    if measured.precision_lower < settings.certified_precision:
        return None
    return Anchor(
        decision=subject.decisions[decision],
        previous=None if near.previous == ANY_PREVIOUS else subject.decisions[near.previous],
        formula=str(formula),
        ranges=near.ranges(),
        **asdict(measured),
    )


def _scope(search_data: SearchData, window: Floats, radius: float) -> tuple[Floats, Floats]:
    """Within the recorded range, unless the window itself is outside it. The ends are rounded outwards."""
    newest = window[-1, : len(search_data.spread)]
    reach = radius * search_data.spread
    least, most = search_data.recorded_range
    low = np.where(newest < least, newest - reach, np.maximum(newest - reach, least))
    high = np.where(newest > most, newest + reach, np.minimum(newest + reach, most))
    for column in np.flatnonzero(reach > 0):
        digits = 1 - int(np.floor(np.log10(reach[column])))
        low[column] = min(newest[column], round(float(low[column]), digits))
        high[column] = max(newest[column], round(float(high[column]), digits))
    return low, high
