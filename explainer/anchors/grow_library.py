"""A library of anchors that covers a fleet, grown greedily: the anchor that adds most comes next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.cover_firings import change_anchors
from stlwatch.explainer.anchors.fleet_search import FleetSearch, is_certified
from stlwatch.explainer.anchors.search_data import Claim, SearchData
from stlwatch.explainer.anchors.search_problem import Goal
from stlwatch.explainer.anchors.settings import LIBRARY_SIZE, SearchSettings
from stlwatch.explainer.formulas.screen import ANY_PREVIOUS
from stlwatch.explainer.formulas.verdicts import count
from stlwatch.signals import Bools, Ints

GOALS = ((0.7, 1.5), (0.4, 1.5), (0.15, 1.0))
"""A ladder of (share of the allowed miss rate, caution)."""
FRINGE_GOALS = (Goal(0.16, 1.0), Goal(0.08, 1.0), Goal(0.04, 0.5))
"""For searches that see only the windows that no anchor reaches yet."""
MISS_PRICES = (9.0, 6.0, 4.0, 2.5)
"""Overlapping anchors add up their misses, so each must bring this many new hits per new miss. Most misses
are firings that the library contradicts, so the price falls only while it covers too little."""
ENOUGH_COVERAGE = 0.912
AMPLE_COVERAGE = 0.985
FEW_CONTRADICTIONS = 0.15
"""While it contradicts a smaller share of the firings, only ample coverage is enough."""
RESERVED_SHARE = 1 / 7
"""Of the places, for the lower prices, while it covers too little."""
CHANGE_SHARE = 0.6
"""Of the places, the most that go to anchors of changes."""
LEAST_GAIN = 0.00025
LEAST_CHANGE_GAIN = 0.003
"""The first is a share of all windows, and the second of all firings."""
BRIEF_GAIN = 0.02
"""A model with no memory has one boundary, which a few broad anchors describe better than many slivers. So once
enough is covered, each further anchor must bring this share of the windows, or thrice that of the firings."""
LEAST_ATTEMPTS = 6
MAX_ATTEMPTS = 12

Group = tuple[int, int]
"""A decision, and the one that it must follow."""


@dataclass(frozen=True, slots=True)
class _Proposal:
    anchor: Anchor
    hits: Ints
    misses: Ints
    """Both are positions among the searched windows."""


def grow_library(
    search_data: SearchData,
    settings: SearchSettings,
    start: Sequence[Anchor] = (),
    size: int = LIBRARY_SIZE,
    progress: Callable[[float], None] = lambda _: None,
) -> list[Anchor]:
    """Adds certified anchors to `start`, up to `size` in all. The broadest comes first."""
    cover = _Cover(search_data, settings)
    library = list(start)
    changes = change_anchors(search_data, settings, start, 3 * BRIEF_GAIN if cover.is_brief else LEAST_CHANGE_GAIN)
    library += islice(changes, max(0, int(CHANGE_SHARE * (size - len(start)))))
    progress(len(library) / max(1, size))
    for anchor in library:
        cover.add(cover.proposal(anchor))
    for stage, price in enumerate(MISS_PRICES):
        additions = cover.additions(price)
        while len(library) < size:
            enough = cover.is_enough()
            if enough if stage else not enough and len(library) >= size - round(RESERVED_SHARE * size):
                break
            if (addition := next(additions, None)) is None:
                break
            library.append(addition)
            progress(len(library) / size)
    progress(1.0)
    return sorted(library, key=lambda anchor: -anchor.coverage)


class _Cover:
    """Covers the windows that are left: with anchors of why a decision holds, or of where it is taken at all."""

    def __init__(self, search_data: SearchData, settings: SearchSettings) -> None:
        self.search_data, self.settings = search_data, settings
        self.fleet = cache(lambda group: FleetSearch(search_data, Claim(group[1], (group[0],)), settings))
        model = search_data.subject.model
        self.is_brief = model is not None and not (model.uses_previous or model.has_state)
        self.price = MISS_PRICES[0]
        self.rng = np.random.default_rng(settings.seed)
        self.fired = search_data.searched.decisions != search_data.searched.previous
        self.explained = np.zeros(len(self.fired), bool)
        self.contradicted = np.zeros(len(self.fired), bool)

    def is_enough(self) -> bool:
        cheap = (self.contradicted & self.fired).sum() < FEW_CONTRADICTIONS * self.fired.sum()
        return self.covered() >= (AMPLE_COVERAGE if cheap and not self.is_brief else ENOUGH_COVERAGE)

    def covered(self) -> float:
        return float((self.explained | self.contradicted).mean())

    def additions(self, price: float) -> Iterator[Anchor]:
        self.price = price
        # Each group's last known gain bounds its next, so only the leader ever needs a new search.
        bounds = {group: float(self.wanted(group).sum()) for group in self.groups()}
        proposals: dict[Group, _Proposal] = {}
        while bounds:
            group = max(bounds, key=bounds.__getitem__)
            if bounds[group] < self.least_gain(group):
                del bounds[group]
                continue
            waiting = proposals.pop(group, None)
            if waiting and self.gain(waiting) >= 0.9 * bounds[group]:
                self.add(waiting)
                yield waiting.anchor
            elif found := self.search(group):
                proposals[group], bounds[group] = found, self.gain(found)
            else:
                del bounds[group]

    def least_gain(self, group: Group) -> float:
        least = LEAST_GAIN * len(self.fired)
        if self.is_brief and self.is_enough():
            # A rare decision still gets an anchor, if one covers a good part of it.
            own = count(self.search_data.searched.decisions == group[0])
            return max(least, min(BRIEF_GAIN * len(self.fired), own / 4))
        return least

    def groups(self) -> list[Group]:
        taken = np.unique(self.search_data.searched.decisions).tolist()
        # For a model with memory, a rule that ignores it is a last resort, where none could say why a decision holds.
        model, searched = self.search_data.subject.model, self.search_data.searched
        served = set(searched.decisions[self.explained & ~self.fired].tolist())
        is_first_round = self.price == MISS_PRICES[0]
        unscoped = [
            each for each in taken if not (model and model.uses_previous and (is_first_round or each in served))
        ]
        return [*((decision, decision) for decision in taken), *((decision, ANY_PREVIOUS) for decision in unscoped)]

    def wanted(self, group: Group) -> Bools:
        return self.fleet(group).now & ~self.explained

    def gain(self, proposal: _Proposal) -> float:
        new_hits, new_misses = (~self.explained[proposal.hits]).sum(), (~self.contradicted[proposal.misses]).sum()
        return float(new_hits - self.price * new_misses)

    def add(self, proposal: _Proposal) -> None:
        self.explained[proposal.hits] = True
        self.contradicted[proposal.misses] = True

    def proposal(self, anchor: Anchor) -> _Proposal:
        subject, searched = self.search_data.subject, self.search_data.searched
        matches = np.flatnonzero(self.search_data.searched_matches(anchor))
        agrees = searched.decisions[matches] == subject.decisions.index(anchor.decision)
        return _Proposal(anchor, matches[agrees], matches[~agrees])

    def search(self, group: Group) -> _Proposal | None:
        fleet, wanted, settings = self.fleet(group), self.wanted(group), self.settings
        found: list[_Proposal] = []
        for attempt in range(MAX_ATTEMPTS if wanted.any() else 0):
            # Hits that are covered already can pay for many misses, so every other attempt leaves them out.
            goals, spare = (
                (FRINGE_GOALS, np.zeros_like(wanted)) if attempt % 2 else (fleet.goals(GOALS), fleet.now & ~wanted)
            )
            # Later attempts must cover one chosen window, which leads them somewhere else.
            chosen = self.rng.choice(np.flatnonzero(wanted), 1)
            instance = fleet.data.searched.windows[chosen].stacked()[0] if attempt >= LEAST_ATTEMPTS else None
            ladder, _ = fleet.propose(wanted, spare, goals, goals[attempt // 2 % len(goals)], self.rng, instance)
            scored = fleet.scored(ladder, settings.risk / len(goals))
            found += [self.proposal(anchor) for anchor in scored if is_certified(anchor, settings)]
            if attempt + 1 >= LEAST_ATTEMPTS and found and self.gain(best := max(found, key=self.gain)) > 0:
                return best
        return None
