"""The search for a rule that holds on a whole fleet, whether it promises a decision now or within a deadline."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor, Measured
from stlwatch.explainer.anchors.propose import propose
from stlwatch.explainer.anchors.response import LONGEST_DEADLINE, Response
from stlwatch.explainer.anchors.search import Search
from stlwatch.explainer.anchors.search_data import Claim, SearchData
from stlwatch.explainer.anchors.search_problem import Goal, SearchProblem
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.formulas.formula import Formula
from stlwatch.explainer.formulas.verdicts import count
from stlwatch.signals import Bools, Floats
from stlwatch.system import System

Rungs = Sequence[tuple[float, float]]
"""A ladder of (share of the allowed miss rate, caution), broadest first."""
DRAWN_CAUTION = 10
"""Nearly all anchors that are tried for a hard change fall short, so those that pass are often flukes. Drawn traffic is
ample enough to run this many times less risk."""
SOONER_ERROR = 0.8
"""A shorter deadline is taken only with room to spare: it may err this share of what the target allows."""


def response_claim(system: System, previous: int, decision: int) -> Claim:
    """The largest group that has the decision and not the previous one, or else the decision alone."""
    groups = [tuple(map(system.decisions.index, members)) for members in system.groups.values()]
    entered = [group for group in groups if decision in group and previous not in group]
    return Claim(previous, max(entered, key=len, default=(decision,)), LONGEST_DEADLINE)


def is_certified(record: Measured, settings: SearchSettings) -> bool:
    """It reaches the target, and says more than the base rate does: it errs at most half as often."""
    reaches = record.precision_lower >= settings.certified_precision and record.precision_lower > record.base_rate
    return reaches and 1 - record.precision <= (1 - record.base_rate) / 2


class FleetSearch:
    """Searches for one claim, which share their traffic and its labels."""

    def __init__(self, search_data: SearchData, claim: Claim, settings: SearchSettings) -> None:
        self.data, self.claim, self.settings = search_data.for_claim(claim), claim, settings
        self.now, self.later, self.misses = self.data.classes(claim)
        misses = count(self.misses)
        self.base_error = misses / max(1, misses + count(self.now | self.later))
        # What comes next may depend on a signal that the model does not read, but never on its own outputs.
        system = self.data.subject
        inputs = np.array([signal not in system.outputs for signal in system.all_signals])
        self._readable = inputs if claim.within else self.data.reading.columns

    @cached_property
    def swapped(self) -> "FleetSearch":
        return FleetSearch(self.data.swapped, self.claim, self.settings)

    def goals(self, rungs: Rungs) -> list[Goal]:
        allowed = min(1 - self.settings.precision, self.base_error * 2 / 3)
        return [Goal(share * allowed, caution) for share, caution in rungs]

    def propose(
        self,
        wanted: Bools,
        spare: Bools,
        goals: Sequence[Goal],
        aim: Goal,
        rng: np.random.Generator,
        instance: Floats | None = None,
        margins: Floats | float = 0.0,
    ) -> tuple[list[Formula], Search]:
        """Searches at the goal `aim`, and fits what it finds to each of `goals`."""
        classes = (wanted, spare, self.misses)
        problem = SearchProblem.of(self.data.pool, classes, aim, rng, instance, margins, self._readable)
        ladder, search = propose(problem, goals, self.settings, rng)
        return [formula for formula in ladder if formula.terms], search

    def scored(self, ladder: Sequence[Formula], risk: float) -> Iterator[Anchor]:
        """Each with its record on the held-out half."""
        if self.claim.is_change and not self.claim.within and self.data.is_drawn:
            risk /= DRAWN_CAUTION
        for formula in ladder:
            if self.claim.within:
                yield self._response(formula, risk)
            else:
                yield self.data.score(formula, self.claim.decisions[0], self.claim.previous, risk)

    def _response(self, formula: Formula, risk: float) -> Response:
        """With the shortest deadline that is certified. Each is tested only if the longer passed, at no more risk."""
        data, claim, system = self.data, self.claim, self.data.subject
        matches = data.matches(formula, claim.previous)
        record = data.measure(matches, claim, risk)
        while claim.within > 1 and is_certified(record, self.settings):
            sooner = replace(claim, within=claim.within - 1)
            its_record = data.measure(matches, sooner, risk)
            if 1 - its_record.precision_lower > SOONER_ERROR * (1 - self.settings.certified_precision):
                break
            claim, record = sooner, its_record
        members = tuple(system.decisions[decision] for decision in claim.decisions)
        named = [name for name, group in system.groups.items() if tuple(group) == members and len(members) > 1]
        return Response(
            decision=named[0] if named else members[0],
            decisions=members,
            previous=system.decisions[claim.previous],
            within=claim.within,
            formula=str(formula),
            firing_coverage=data.share_of_firings(matches, claim),
            **asdict(record),
        )
