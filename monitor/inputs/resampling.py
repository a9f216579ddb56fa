"""Readings to samples on the system's period, and on a clock that only rises.

A stream whose rows are on the period passes through untouched. Any other is sampled at ticks a period apart, each
signal from its newest reading. No sample reads a value from after its own time, and none lies in a gap.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from stlwatch.monitor.core.batch import NO_STREAM, NOT_REPORTED, Batch
from stlwatch.monitor.inputs import ticks
from stlwatch.monitor.inputs.batches import Piece, is_sound, numbered, peeked, picked_problems
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.pace import GAP_PERIODS, OPENING_ROWS, Pace, refuse_spreadsheet_dates
from stlwatch.signals import Floats

ROWS_REMEMBERED = 1 << 20


@dataclass
class Findings:
    """What only the reader can see. It is whole once the trace has been read."""

    notes: list[str] = field(default_factory=list)
    clock_steps: int = 0
    breaks: int = 0
    """Samples left out so that no window spans a clock step. To the engine they are gaps."""


def resampled(pieces: Iterator[Piece], fields: Fields, sparse: bool, findings: Findings) -> Iterator[Piece]:
    opening, pieces = peeked(pieces, OPENING_ROWS)
    if opening is None:
        return
    resampler = Resampler(fields, opening, sparse)
    for batch, share in pieces:
        yield fields.completed(resampler.feed(batch, last=share == 1)), share
    resampler.report(findings)


def _with_decisions(batch: Batch) -> Floats:
    return np.column_stack([batch.values, np.where(batch.reported == NOT_REPORTED, np.nan, batch.reported)])


class Resampler:
    def __init__(self, fields: Fields, opening: Batch, sparse: bool) -> None:
        self._fields, self._period = fields, fields.system.period
        self._needed = np.array([*(name in fields.required for name in fields.signals), fields.needs_decision])
        sound = is_sound(opening) & np.isfinite(opening.times)
        columns = (opening.streams[sound], opening.times[sound], _with_decisions(opening)[sound])
        self.pace = Pace.of(*columns, self._needed, self._period, sparse)
        if sound.any():
            refuse_spreadsheet_dates(columns[1], self.pace.step, self._period, opening.where(0))
        if fields.needs_decision:
            # A controller's decision stands until it logs another.
            self.pace.holds[-1] = np.inf
        self._slots: dict[str, int] = {}
        self._clocks = np.empty((0, ticks.CLOCK_WIDTH))
        self._held = np.empty((0, 2, len(self._needed)))
        self._seen = np.zeros(ROWS_REMEMBERED, np.uint64)
        self._counts = np.zeros(ticks.STALE + len(self._needed), np.int64)

    def feed(self, batch: Batch, last: bool) -> Batch:
        slots = numbered(batch, self._slots)
        if (lacking := len(self._slots) - len(self._clocks)) > 0:
            more = lacking + len(self._clocks)
            self._clocks = np.concatenate([self._clocks, np.full((more, ticks.CLOCK_WIDTH), np.nan)])
            self._held = np.concatenate([self._held, np.full((more, *self._held.shape[1:]), np.nan)])
        pace, changed = self.pace, self._counts[ticks.CHANGED]
        rules = (self._period, min(pace.step, self._period / 2), pace.regular, pace.resampled, pace.holds, self._needed)
        rows, slots, times, values = ticks.resample(
            slots, np.ascontiguousarray(batch.times), _with_decisions(batch), is_sound(batch), last,
            rules, self._clocks[: len(self._slots)], self._held, self._seen, self._counts,
        )  # fmt: skip
        if self._counts[ticks.CHANGED] == changed:
            return batch
        used = np.flatnonzero(np.bincount(slots[slots != NO_STREAM]))
        names, where = list(self._slots), batch.where
        passed = np.flatnonzero(rows >= 0)
        return Batch(
            [names[slot] for slot in used.tolist()],
            np.where(slots == NO_STREAM, NO_STREAM, used.searchsorted(slots)),
            times,
            np.ascontiguousarray(values[:, :-1]),
            np.nan_to_num(values[:, -1], nan=NOT_REPORTED).astype(np.int64),
            lambda row: where(rows[row]) if rows[row] >= 0 else f"the sample of {names[slots[row]]} at {times[row]} s",
            {int(passed[at]): why for at, why in picked_problems(batch, rows[passed]).items()},
        )

    def report(self, findings: Findings) -> None:
        counts, period, notes = self._counts.tolist(), self._period, findings.notes
        findings.clock_steps, findings.breaks = counts[ticks.STEPS], counts[ticks.BREAKS]
        if counts[ticks.MERGED]:
            notes.append(
                f"resampled {counts[ticks.MERGED]:,} rows to {counts[ticks.TICKS]:,} samples {period:g} s apart"
            )
        if counts[ticks.TWINS]:
            notes.append(
                f"{counts[ticks.TWINS]:,} rows replaced another reading of the same time; if the trace has several "
                "streams, name their column with --column stream=NAME"
            )
        if self.pace.step > GAP_PERIODS * period:
            notes.append(
                f"rows are about {self.pace.step:.3g} s apart and the period is {period:g} s, so most steps are gaps"
            )
        if counts[ticks.SHIFTS]:
            notes.append(
                "after a clock stepped back, its stream's times count on from before the step, so they are up to "
                f"{np.nanmax(self._clocks[:, ticks.SHIFT]):g} s later than the trace's"
            )
        notes += [
            f'{count:,} samples were left out for want of a recent value of "{self._fields.sources[name]}"'
            for name, count in zip(self._fields.all[2:], counts[ticks.STALE :], strict=True)
            if count
        ]
        silent = (self._clocks[:, ticks.STAMP] == -np.inf)[:, None] & np.isnan(self._held[:, ticks.READ_AT])
        notes += [
            f'{count:,} of the streams gave no sample, as they have no value of "{self._fields.sources[name]}"'
            for name, count in zip(self._fields.all[2:], (silent & self._needed).sum(axis=0).tolist(), strict=True)
            if count
        ]
