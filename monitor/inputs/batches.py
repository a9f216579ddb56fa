"""Rows of batches, picked and joined."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from stlwatch.monitor.core.batch import NO_STREAM, Batch
from stlwatch.signals import Ints

Piece = tuple[Batch, float]
"""A batch, and the share of the recording read with it."""


def numbered(batch: Batch, numbers: dict[str, int]) -> Ints:
    """Each row's stream, by a numbering that grows to hold the batch's names."""
    own = [numbers.setdefault(name, len(numbers)) for name in batch.names]
    return np.array([*own, NO_STREAM])[batch.streams]


def is_sound(batch: Batch) -> np.ndarray:
    sound = np.ones(len(batch), bool)
    sound[list(batch.problems)] = False
    return sound


def picked_problems(batch: Batch, rows: Ints) -> dict[int, str]:
    if not batch.problems:
        return {}
    return {at: batch.problems[rows[at]] for at in np.flatnonzero(~is_sound(batch)[rows]).tolist()}


def taken(batch: Batch, rows: Ints) -> Batch:
    where = batch.where
    columns = (batch.streams[rows], batch.times[rows], batch.values.take(rows, axis=0), batch.reported[rows])
    return Batch(batch.names, *columns, lambda row: where(rows[row]), picked_problems(batch, rows))


def joined(batches: Sequence[Batch]) -> Batch:
    batches = [batch for batch in batches if len(batch)] or batches[:1]
    if len(batches) == 1:
        return batches[0]
    numbers: dict[str, int] = {}
    streams = np.concatenate([numbered(batch, numbers) for batch in batches])
    starts = np.cumsum([0, *map(len, batches)]).tolist()
    places = [batch.where for batch in batches]

    def where(row: int) -> str:
        part = int(np.searchsorted(starts, row, "right")) - 1
        return places[part](row - starts[part])

    times, values, reported = (
        np.concatenate([getattr(batch, name) for batch in batches]) for name in ("times", "values", "reported")
    )
    problems = {
        start + row: why for batch, start in zip(batches, starts, strict=False) for row, why in batch.problems.items()
    }
    return Batch(list(numbers), streams, times, values, reported, where, problems)


def peeked(pieces: Iterator[Piece], rows: int) -> tuple[Batch | None, Iterator[Piece]]:
    """The first rows, however the pieces are cut, and all the pieces still."""
    opening: list[Piece] = []
    while sum(len(batch) for batch, _ in opening) < rows and (piece := next(pieces, None)):
        opening.append(piece)
    first = joined([batch.part(0, rows) for batch, _ in opening]).part(0, rows) if opening else None
    return first, chain(iter(opening), pieces)
