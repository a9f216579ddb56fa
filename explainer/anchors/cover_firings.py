"""Rules that explain a fleet's changes of decision, chosen greedily: the rule that adds most comes next."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.fleet_search import FleetSearch, is_certified, response_claim
from stlwatch.explainer.anchors.response import MOST_RESPONSES, Response
from stlwatch.explainer.anchors.screen import holds
from stlwatch.explainer.anchors.search_data import Claim, SearchData
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.anchors.verdicts import count
from stlwatch.signals import Bools

GOALS = ((0.7, 1.5), (0.4, 1.5), (0.15, 1.0))
ATTEMPTS = 3
LEAST_GAIN = 0.005
"""As a share of all firings. What is left over gets a search when it fires."""
ENOUGH = 0.93
"""Of the firings of one kind."""
MISS_PRICE = 2.0
"""Overlapping rules add up their misses, so each must bring this many new firings per new miss at the present."""


def change_anchors(
    search_data: SearchData, settings: SearchSettings, start: Sequence[Anchor], least_gain: float
) -> Iterator[Anchor]:
    shares = {Claim(previous, (decision,)): share for previous, decision, share in _changes(search_data)}
    return _greedy(search_data, shares, settings, start, least_gain)


def grow_responses(search_data: SearchData, settings: SearchSettings) -> list[Response]:
    """The rule that covers most of its kind of change comes first."""
    shares: dict[Claim, float] = {}
    for previous, decision, share in _changes(search_data):
        claim = response_claim(search_data.subject, previous, decision)
        shares[claim] = shares.get(claim, 0) + share
    rules = islice(_greedy(search_data, shares, settings, (), LEAST_GAIN), MOST_RESPONSES)
    return sorted((rule for rule in rules if isinstance(rule, Response)), key=lambda rule: -rule.firing_coverage)


def _changes(search_data: SearchData) -> Iterator[tuple[int, int, float]]:
    """Each previous decision and new one, with its share of the firings."""
    searched = search_data.searched
    pairs = np.column_stack([searched.previous, searched.decisions])[searched.previous != searched.decisions]
    for (previous, decision), times in zip(
        *(part.tolist() for part in np.unique(pairs, axis=0, return_counts=True)), strict=True
    ):
        yield previous, decision, times / len(pairs)


def _greedy(
    search_data: SearchData,
    shares: dict[Claim, float],
    settings: SearchSettings,
    start: Sequence[Anchor],
    least_gain: float,
) -> Iterator[Anchor]:
    rng = np.random.default_rng(settings.seed)
    covers = [
        _Cover(FleetSearch(search_data, claim, settings), share, start)
        for claim, share in shares.items()
        if share >= least_gain
    ]
    # Each kind's last gain stands for its next, so only the leader needs a search.
    while covers:
        leader = max(covers, key=lambda cover: cover.gain)
        if leader.gain < least_gain:
            return
        if leader.proposed:
            yield leader.take()
        else:
            leader.search(rng)


class _Cover:
    """The rules so far for one kind of change, and the best next one."""

    def __init__(self, fleet: FleetSearch, share: float, start: Sequence[Anchor]) -> None:
        self._fleet, self._worth = fleet, share / max(1, count(fleet.now))
        self._covered = np.zeros(len(fleet.now), bool)
        names, claim = fleet.data.subject.decisions, fleet.claim
        for anchor in start:
            is_own = (anchor.previous, anchor.decision) == (names[claim.previous], names[claim.decisions[0]])
            if is_own and anchor.condition.depth <= fleet.data.searched.windows.length:
                self._covered |= self._matches(anchor)
        self.proposed: Anchor | None = None
        # Where the change nearly always comes, no rule can add to that.
        self.gain = share if fleet.base_error > 1 - fleet.settings.certified_precision else 0.0

    def take(self) -> Anchor:
        assert self.proposed
        rule, self.proposed = self.proposed, None
        self._covered |= self._matches(rule)
        return rule

    def search(self, rng: np.random.Generator) -> None:
        fleet, self.gain = self._fleet, 0.0
        wanted, goals = fleet.now & ~self._covered, fleet.goals(GOALS)
        left = np.flatnonzero(wanted)
        if len(left) <= (1 - ENOUGH) * count(fleet.now) or len(left) * self._worth < LEAST_GAIN:
            return
        spare = (fleet.now | fleet.later) & ~wanted
        for attempt in range(ATTEMPTS):
            # Later attempts must cover one chosen firing, which leads them somewhere else.
            instance = fleet.data.searched.windows[rng.choice(left, 1)].stacked()[0] if attempt > 1 else None
            ladder, _ = fleet.propose(wanted, spare, goals, goals[attempt % 2], rng, instance)
            for rule in fleet.scored(ladder, fleet.settings.risk / (ATTEMPTS * len(goals))):
                if is_certified(rule, fleet.settings):
                    new = self._matches(rule) & ~self._covered
                    misses = 0 if fleet.claim.within else count(new & fleet.misses)
                    gain = self._worth * (count(new & fleet.now) - MISS_PRICE * misses)
                    if gain > self.gain:
                        self.proposed, self.gain = rule, float(gain)
                    break

    def _matches(self, rule: Anchor) -> Bools:
        data = self._fleet.data
        return holds(rule.condition, data.subject.all_signals, data.searched.windows)
