"""Rules for where a replay's recorded decisions are not the model's."""

from dataclasses import replace

import numpy as np

from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.events import Placed
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.watchers.watcher import Watcher
from stlwatch.monitor.versions.changes import DIFF_TERMS, Change, find_changes
from stlwatch.monitor.versions.comparison import Gatherer
from stlwatch.monitor.versions.pair import Labels
from stlwatch.system import System

LEAST_MISMATCHES = 20
"""Fewer are read one by one."""


class MismatchGatherer(Watcher):
    """It follows the watcher of mismatches in a replay, and keeps the windows that it judged."""

    def __init__(self, system: System) -> None:
        self._system, self._labels = system, Labels(system.decisions)
        self._gatherer = Gatherer(self._labels, system.depth)

    @property
    def reported(self) -> int:
        return int(self._gatherer.counts.sum())

    def observe(self, step: Step) -> list[Placed]:
        rows, differs = step.reports
        if len(rows):
            place_of = np.zeros(len(step.batch), np.int64)
            place_of[step.arrivals.rows] = step.arrivals.places
            ours = step.traffic.decisions[places := place_of[rows]]
            self._gatherer.add(
                step.arrivals, places, self._labels.of(ours, np.where(differs, step.batch.reported[rows], ours))
            )
        return []

    def rules(self, settings: SearchSettings) -> list[Change]:
        """`old` is the model's decision, and `new` the recorded one."""
        if self._gatherer.counts[len(self._labels.names) :].sum() < LEAST_MISMATCHES:
            return []
        # The real controller cannot be asked, and may read any signal.
        subject = self._labels.subject(replace(self._system, window=self._system.depth), None)
        uses_previous = bool(self._system.model and self._system.model.uses_previous)
        wider = settings.model_copy(update={"terms": max(DIFF_TERMS, settings.terms), "margin": 0.0})
        return find_changes(subject, self._gatherer.comparison(), wider, uses_previous)
