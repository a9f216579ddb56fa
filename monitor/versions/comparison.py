"""Traffic on which two decisions were taken at each sample: by two models, or by a model and a real controller."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.population import UNKNOWN, Population
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.streams.streams import Arrivals, Streams
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.versions.pair import Labels, Pair
from stlwatch.signals import Bools, Floats, Ints, Windows

MOST_VALUES = 1 << 24
"""Of longer traffic, all is counted and an even share is kept for rules and examples."""
STRETCH = 2048
"""Samples of a stream that are kept or dropped together."""


@dataclass(frozen=True, slots=True)
class Comparison:
    labels: Labels
    counts: Ints
    """Per label, of all that was compared."""
    windows: Population
    """Those that were kept, with their labels as decisions."""
    held_out: Bools
    """Per window. No search sees these, so that they can certify what it finds."""
    searched: Bools
    """Per window. They share no sample with those held out."""
    place: Callable[[int], tuple[str | None, float | None]] = lambda row: (None, None)
    """The stream and the time of a row of the windows' series at which the two differ."""

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    @property
    def differing(self) -> int:
        return int(self.counts[len(self.labels.names) :].sum())


class Gatherer:
    """Its memory is bounded."""

    def __init__(self, labels: Labels, length: int) -> None:
        self._labels, self._length = labels, length
        self.counts = np.zeros(len(labels.names) * (len(labels.names) + 1), np.int64)
        self._parts: list[tuple[Traffic, Floats]] = []
        self._names: dict[int, str] = {}
        self._share = 1.0

    def add(self, arrivals: Arrivals, places: Ints, labels: Ints) -> None:
        """`labels` are those at `places` in the arrivals' traffic. The other samples only fill windows."""
        self.counts += np.bincount(labels, minlength=len(self.counts))
        labelled = np.full(len(arrivals.traffic), UNKNOWN)
        labelled[places] = labels
        traffic, batch = replace(arrivals.traffic, decisions=labelled)[arrivals.places], arrivals.batch
        differing = np.flatnonzero(self._labels.differ(traffic.decisions))
        numbers, firsts = np.unique(traffic.streams[differing], return_index=True)
        named = batch.streams[arrivals.rows[differing[firsts]]].tolist()
        self._names.update(zip(numbers.tolist(), (batch.names[at] for at in named), strict=True))
        self._parts.append(self._thinned(traffic, batch.times[arrivals.rows]))
        while sum(part.values.size + 6 * len(part) for part, _ in self._parts) > MOST_VALUES:
            self._share *= 0.8
            self._parts = [self._thinned(*part) for part in self._parts]

    def comparison(self) -> Comparison:
        traffic = Traffic.chained([part for part, _ in self._parts])
        order = np.argsort(traffic.streams, kind="stable")
        traffic, times, length = traffic[order], np.concatenate([each for _, each in self._parts])[order], self._length
        ends = np.flatnonzero(traffic.is_full(length) & (traffic.decisions != UNKNOWN))
        clusters, held_out = traffic.clusters(length), traffic.held_out(length)[ends]
        whole = clusters[ends] == clusters[ends - length + 1]
        windows = Population(
            Windows(traffic.values, ends, length), traffic.decisions[ends], traffic.previous[ends], clusters[ends]
        )
        halves, names = (whole & held_out, whole & ~held_out), self._names
        return Comparison(
            self._labels, self.counts, windows, *halves, lambda row: (names[traffic.streams[row]], float(times[row]))
        )

    def _thinned(self, traffic: Traffic, times: Floats) -> tuple[Traffic, Floats]:
        if self._share == 1:
            return traffic, times
        # Multiples of two irrational numbers spread the kept stretches evenly over streams and time.
        kept = np.flatnonzero(
            (traffic.streams * 0.7548776662 + traffic.ages // STRETCH * 0.569840291) % 1 < self._share
        )
        return traffic[kept], times[kept]


def compare(pair: Pair, batches: Iterable[Batch], notes: list[str]) -> Comparison:
    """Both get the reader's previous decision. What was done to the samples is added to `notes`."""
    streams, gatherer = Streams(pair.reader), Gatherer(pair.labels, pair.depth)
    label = pair.labeller(streams)
    for arrivals in streams.read(batches):
        traffic = arrivals.traffic
        places = arrivals.places[(traffic.is_full(pair.depth) & ~traffic.held)[arrivals.places]]
        gatherer.add(arrivals, places, label(arrivals, places))
    if not gatherer.counts.any():
        cause = f"; the first rejected record is {streams.first_problem}" if streams.first_problem else ""
        raise InputError(
            f"the recording has no {pair.depth} samples in a row, {pair.reader.period:g} s apart, to compare on{cause}"
        )
    notes += streams.notes()
    if rejected := streams.totals["rejected"]:
        notes.append(f"rejected records, which are not compared: {rejected:,}; the first is {streams.first_problem}")
    return gatherer.comparison()
