"""A library of anchors that covers a fleet, grown greedily: the anchor that adds most comes next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor, screen_of
from stlwatch.explainer.anchors.propose import propose
from stlwatch.explainer.anchors.screen import ANY_PREVIOUS
from stlwatch.explainer.anchors.search_data import SearchData
from stlwatch.explainer.anchors.search_problem import Goal, SearchProblem
from stlwatch.explainer.anchors.settings import LIBRARY_SIZE, SearchSettings
from stlwatch.explainer.anchors.verdicts import any_rule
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
FIRING_WEIGHT = 2.5
"""In held windows."""
LEAST_GAIN = 0.00025
LEAST_ATTEMPTS = 6
MAX_ATTEMPTS = 18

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
    def __init__(self, search_data: SearchData, settings: SearchSettings) -> None:
        self.search_data, self.settings = search_data, settings
        # To say that a memoryless model's decision holds, the past adds little, and it is what rtamt spends
        # its time on when a stream leaves the anchor.
        self.holding_pool = search_data.pool_within(1) if search_data.subject.depth == 1 else search_data.pool
        self.price = MISS_PRICES[0]
        self.rng = np.random.default_rng(settings.seed)
        self.fired = search_data.searched.decisions != search_data.searched.previous
        self.explained = np.zeros(len(self.fired), bool)
        self.contradicted = np.zeros(len(self.fired), bool)

    def is_enough(self) -> bool:
        covered = (self.explained | self.contradicted).mean()
        cheap = (self.contradicted & self.fired).sum() < FEW_CONTRADICTIONS * self.fired.sum()
        return bool(covered >= (AMPLE_COVERAGE if cheap else ENOUGH_COVERAGE))

    def additions(self, price: float) -> Iterator[Anchor]:
        self.price = price
        # Each group's last known gain bounds its next, so only the leader ever needs a new search.
        bounds = {group: self.weight(self.wanted(group)) for group in self.groups()}
        proposals: dict[Group, _Proposal] = {}
        while bounds:
            group = max(bounds, key=bounds.__getitem__)
            if bounds[group] < LEAST_GAIN * len(self.fired):
                return
            waiting = proposals.pop(group, None)
            if waiting and self.gain(waiting) >= 0.9 * bounds[group]:
                self.add(waiting)
                yield waiting.anchor
            elif found := self.search(group):
                proposals[group], bounds[group] = found, self.gain(found)
            else:
                del bounds[group]

    def groups(self) -> list[Group]:
        searched = self.search_data.searched
        seen = sorted(set(zip(searched.decisions.tolist(), searched.previous.tolist(), strict=True)))
        return [
            *seen,
            *((decision, ANY_PREVIOUS) for decision in np.unique(searched.decisions).tolist()),
        ]

    def wanted(self, group: Group) -> Bools:
        hits, _ = self.search_data.hits_and_misses(*group)
        # A rule with no scope is worth having only for the firings that it explains.
        return hits & ~self.explained & (self.fired | (group[1] != ANY_PREVIOUS))

    def weight(self, windows: Bools | Ints) -> float:
        return float(np.where(self.fired[windows], FIRING_WEIGHT, 1.0).sum())

    def gain(self, proposal: _Proposal) -> float:
        new_hits = proposal.hits[~self.explained[proposal.hits]]
        new_misses = (~self.contradicted[proposal.misses]).sum()
        return self.weight(new_hits) - self.price * float(new_misses)

    def add(self, proposal: _Proposal) -> None:
        self.explained[proposal.hits] = True
        self.contradicted[proposal.misses] = True

    def proposal(self, anchor: Anchor) -> _Proposal:
        subject, searched = self.search_data.subject, self.search_data.searched
        screen = screen_of([anchor], subject.all_signals, subject.decisions, searched.windows.length)
        matches = np.flatnonzero(any_rule(screen(searched.windows, searched.previous)))
        agrees = searched.decisions[matches] == subject.decisions.index(anchor.decision)
        return _Proposal(anchor, matches[agrees], matches[~agrees])

    def search(self, group: Group) -> _Proposal | None:
        search_data, settings = self.search_data, self.settings
        hits, misses = search_data.hits_and_misses(*group)
        wanted = self.wanted(group)
        ladder = [Goal(share * (1 - settings.precision), caution) for share, caution in GOALS]
        pool = self.holding_pool if group[0] == group[1] else search_data.pool
        found: list[_Proposal] = []
        for attempt in range(MAX_ATTEMPTS if wanted.any() else 0):
            # Hits that are covered already can pay for many misses, so every other attempt leaves them out.
            goals, classes = (
                (FRINGE_GOALS, (wanted, np.zeros_like(wanted), misses))
                if attempt % 2
                else (ladder, (wanted, hits & ~wanted, misses))
            )
            # Later attempts must cover one chosen window, which leads them somewhere else.
            chosen = self.rng.choice(np.flatnonzero(wanted), 1)
            instance = search_data.searched.windows[chosen].stacked()[0] if attempt >= LEAST_ATTEMPTS else None
            problem = SearchProblem.of(pool, classes, goals[attempt // 2 % len(goals)], self.rng, instance)
            for formula in propose(problem, goals, settings, self.rng)[0]:
                anchor = search_data.score(formula, *group, settings.risk / len(goals))
                if formula.terms and anchor.precision_lower >= settings.certified_precision:
                    found.append(self.proposal(anchor))
            if attempt + 1 >= LEAST_ATTEMPTS and found and self.gain(best := max(found, key=self.gain)) > 0:
                return best
        return None
