"""The baseline's side of drift detection: its tiles, their scores, and the odds that follow from them."""

from collections.abc import Sequence

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor, screen_of
from stlwatch.monitor.core.drift.bets import BETS, Odds, calibrate, no_odds
from stlwatch.monitor.core.drift.cohorts import Cohorts
from stlwatch.monitor.core.drift.dynamics import Dynamics
from stlwatch.monitor.core.drift.scores import LEVEL, MEASURES, anchor_scores, library_scores, signal_scores
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.signals import Bits, Floats, Ints, Windows
from stlwatch.system import System

STREAMS_FOR_A_TRAIT = 40
"""With fewer, the level of a signal that is a trait of its stream can hardly be judged."""


class Calibration:
    """The scores are four per raw signal, then two of the library: outside it, and contradicting it."""

    def __init__(self, system: System, traffic: Traffic, dynamics: Dynamics, anchors: Sequence[Anchor]) -> None:
        self.system, self.traffic, self.dynamics = system, traffic, dynamics
        self.library = Library(system, anchors)
        self.signal_score_count = len(MEASURES) * len(system.signals)
        self.ends = ends = traffic.tiles(system.window)
        held_out = traffic.held_out(system.window)[ends]
        self.cohorts = Cohorts.of(traffic.streams[ends], traffic.ages[ends] // system.window, held_out)
        self.verdicts = self.verdicts_on(traffic, ends)
        by_score = np.ascontiguousarray(self.scores(traffic, ends, self.verdicts).T)
        self.odds = [
            calibrate(values, self.cohorts, binary=score >= self.signal_score_count)
            for score, values in enumerate(by_score)
        ]

        if traffic.stream_count() < STREAMS_FOR_A_TRAIT:
            # A value that never moved in a few streams may be theirs alone.
            for column in np.flatnonzero(np.ptp(traffic.values[:, : len(system.signals)], axis=0) == 0).tolist():
                self.odds[column * len(MEASURES) + LEVEL] = no_odds(self.cohorts)

    def verdicts_on(self, traffic: Traffic, ends: Ints) -> Bits:
        return self.library.screen(Windows(traffic.values, ends, self.system.window), traffic.previous[ends])

    def scores(self, traffic: Traffic, ends: Ints, verdicts: Bits, in_units: bool = False) -> Floats:
        scores = np.empty((len(ends), self.signal_score_count + 2))
        signal_scores(traffic, ends, self.system.window, self.dynamics, in_units, scores)
        scores[:, -2:] = library_scores(verdicts, self.library.right(verdicts, traffic.decisions[ends]))
        return scores

    def anchor_scores(self, anchor: Anchor, traffic: Traffic, ends: Ints) -> Floats:
        system = self.system
        screen = screen_of([anchor], system.all_signals, system.decisions, system.window)
        held = screen(Windows(traffic.values, ends, system.window), traffic.previous[ends])
        agrees = traffic.decisions[ends] == system.decisions.index(anchor.decision)
        return anchor_scores(held, held * agrees[:, None], 1)

    def anchor_odds(self, anchor: Anchor) -> list[Odds]:
        """For its share of traffic, and for its misses."""
        scores = self.anchor_scores(anchor, self.traffic, self.ends)
        share, misses = (calibrate(values, self.cohorts, binary=True) for values in scores.T)
        # An anchor that does better than its certificate has not broken it.
        misses.winnings[:, :, BETS // 2 :] = 0
        return [share, misses]

    def peers(self, cohorts: Ints, count: int = 1024) -> Ints:
        """Held-out tiles, as positions in `ends`, with the same mix of ages as tiles of these cohorts."""
        rng = np.random.default_rng(0)
        shares = np.bincount(cohorts) / len(cohorts)
        drawn = [
            rng.permutation(self.cohorts.members[cohort])[: int(np.ceil(share * count))]
            for cohort, share in enumerate(shares)
        ]
        return rng.permutation(np.concatenate(drawn))
