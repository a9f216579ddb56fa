"""Rules that explain a fleet's changes of decision, chosen greedily: the rule that adds most comes next."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.fleet_search import FleetSearch, is_certified, response_claim
from stlwatch.explainer.anchors.response import MOST_RESPONSES, Response
from stlwatch.explainer.anchors.search_data import Claim, SearchData
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.formulas.verdicts import count
from stlwatch.signals import Bools

GOALS = ((0.7, 1.5), (0.4, 1.5), (0.15, 1.0))
ATTEMPTS = ((False, 0, False), (True, 1, False), (False, 0, True))
"""Whether the halves are swapped, which goal is aimed at, and whether the rule must cover one chosen firing."""
LEAST_RESPONSE_GAIN = 0.005
"""As a share of all firings. What is left over gets a search when it fires."""
ENOUGH = 0.96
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
    rules = islice(_greedy(search_data, shares, settings, (), LEAST_RESPONSE_GAIN), MOST_RESPONSES)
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
        _Cover(FleetSearch(search_data, claim, settings), share, start, least_gain)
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

    def __init__(self, fleet: FleetSearch, share: float, start: Sequence[Anchor], least_gain: float) -> None:
        self._fleet, self._worth, self._least_gain = fleet, share / max(1, count(fleet.now)), least_gain
        names, claim = fleet.data.subject.decisions, fleet.claim
        self._rules = [
            anchor
            for anchor in start
            if (anchor.previous, anchor.decision) == (names[claim.previous], names[claim.decisions[0]])
            and anchor.condition.depth <= fleet.data.searched.windows.length
        ]
        self._matched: dict[FleetSearch, tuple[int, Bools]] = {}
        self.proposed: Anchor | None = None
        # Where the change nearly always comes, no rule can add to that.
        self.gain = share if fleet.base_error > 1 - fleet.settings.certified_precision else 0.0

    def take(self) -> Anchor:
        assert self.proposed
        self._rules.append(self.proposed)
        self.proposed = None
        return self._rules[-1]

    def search(self, rng: np.random.Generator) -> None:
        fleet, self.gain = self._fleet, 0.0
        covered = self._covered(fleet)
        left = count(fleet.now & ~covered)
        if left <= (1 - ENOUGH) * count(fleet.now) or left * self._worth < self._least_gain:
            return
        for swap, aim, is_led in ATTEMPTS:
            half = fleet.swapped if swap else fleet
            wanted, goals = half.now & ~self._covered(half), half.goals(GOALS)
            if not wanted.any():
                continue
            instance = (
                half.data.searched.windows[rng.choice(np.flatnonzero(wanted), 1)].stacked()[0] if is_led else None
            )
            ladder, _ = half.propose(wanted, (half.now | half.later) & ~wanted, goals, goals[aim], rng, instance)
            scored = half.scored(ladder, fleet.settings.risk / (len(ATTEMPTS) * len(goals)))
            if rule := next((each for each in scored if is_certified(each, fleet.settings)), None):
                new = fleet.data.searched_matches(rule) & ~covered
                misses = 0 if fleet.claim.within else count(new & fleet.misses)
                if (gain := self._worth * (count(new & fleet.now) - MISS_PRICE * misses)) > self.gain:
                    self.proposed, self.gain = rule, gain

    def _covered(self, half: FleetSearch) -> Bools:
        """The searched windows on which any rule so far holds. Each rule is matched only once."""
        matched, covered = self._matched.get(half) or (0, np.zeros(len(half.now), bool))
        for rule in self._rules[matched:]:
            covered = covered | half.data.searched_matches(rule)
        self._matched[half] = len(self._rules), covered
        return covered
