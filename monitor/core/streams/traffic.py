"""Accepted samples with the model's decisions, grouped by stream."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from stlwatch.explainer.anchors.population import Population
from stlwatch.signals import Bools, Floats, Ints, Windows

ENOUGH_STREAMS = 200
"""With fewer, stretches of time stand in for streams as the units that are taken to be independent."""
LEAST_BLOCK_SAMPLES = 64
MOST_BLOCKS = 2000


@dataclass(frozen=True, slots=True)
class Traffic:
    """A row per sample. Each stream's rows are together, oldest first."""

    values: Floats
    decisions: Ints
    previous: Ints
    streams: Ints
    """A stream's number is how many records came before its first."""
    ages: Ints
    """Periods since the stream began, so a gap shows as a jump."""
    held: Bools = field(default_factory=lambda: np.empty(0, bool))
    """The sample only repeats the last values, to bridge a short gap."""

    def __post_init__(self) -> None:
        # Traffic that was stored up to release 0.3.0 has no such column.
        if not len(self.held):
            object.__setattr__(self, "held", np.zeros(len(self), bool))

    def __len__(self) -> int:
        return len(self.ages)

    def __getitem__(self, rows: Ints) -> "Traffic":
        return Traffic(*(getattr(self, column.name).take(rows, axis=0) for column in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Traffic"]) -> "Traffic":
        """From rows in any order."""
        whole = cls.chained(parts)
        return whole[np.lexsort((whole.ages, whole.streams))]

    @classmethod
    def chained(cls, parts: Sequence["Traffic"]) -> "Traffic":
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def arrays(self) -> dict[str, np.ndarray]:
        return {column.name: getattr(self, column.name) for column in fields(self)}

    def is_full(self, length: int) -> Bools:
        """Per row: does it end `length` samples of one stream, with no gap?"""
        full = np.zeros(len(self), bool)
        back = length - 1
        earlier = slice(0, max(0, len(self) - back))
        full[back:] = (self.ages[back:] - self.ages[earlier] == back) & (self.streams[back:] == self.streams[earlier])
        return full

    def is_real(self, length: int) -> Bools:
        """As `is_full`, and none of those samples is held."""
        if not self.held.any():
            return self.is_full(length)
        rows = np.arange(len(self))
        return self.is_full(length) & (rows - np.maximum.accumulate(np.where(self.held, rows, -length)) >= length)

    def ends_tumbling(self, length: int) -> Bools:
        """Tumbling windows cut a stream up without overlap."""
        return self.ages - self.ages // length * length == length - 1

    def tumbling_ends(self, length: int) -> Ints:
        return np.flatnonzero(self.is_full(length) & self.ends_tumbling(length))

    def stream_count(self) -> int:
        return int(np.count_nonzero(np.diff(self.streams))) + (len(self) > 0)

    def clusters(self, length: int) -> Ints:
        """Per row, its stream or, where streams are few, its stretch of one; numbered from 0."""
        starts = np.diff(self.streams, prepend=self.streams[:1]) != 0
        if self.stream_count() < ENOUGH_STREAMS:
            block = length * max(4, -(-max(LEAST_BLOCK_SAMPLES, len(self) // MOST_BLOCKS) // length))
            starts |= np.diff(self.ages // block, prepend=self.ages[:1] // block) != 0
        return np.cumsum(starts)

    def held_out(self, length: int) -> Bools:
        """Per row. Of each two clusters in turn, one is held out, by a fixed toss."""
        clusters = self.clusters(length)
        # Stored baselines rest on this split, and NumPy keeps only its raw generators' output stable.
        tosses = np.random.PCG64(0).random_raw(int(clusters.max(initial=0)) // 2 + 1) >> np.uint64(63)
        return tosses.astype(np.int64)[clusters // 2] != clusters % 2

    def halves(self, length: int) -> tuple[Population, Population]:
        """The windows to search on, and those held out. They share no sample."""
        clusters, ends = self.clusters(length), np.flatnonzero(self.is_full(length))
        ends = ends[(clusters[ends] == clusters[ends - length + 1]) & ~self.held[ends]]
        whole = Population(
            Windows(self.values, ends, length), self.decisions[ends], self.previous[ends], clusters[ends]
        )
        held_out = self.held_out(length)[ends]
        return whole[~held_out], whole[held_out]
