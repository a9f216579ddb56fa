"""What can be wrong with the data itself: a cause to count by, and a sentence to read."""

from collections.abc import Mapping

import numpy as np

from stlwatch.jit import kernel
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.events import Cause, DataProblem
from stlwatch.monitor.core.streams.sampler_kernels.state import CLOCK_STEP, GAP, LATE, REPEATED
from stlwatch.signals import LARGEST_VALUE, Floats, number_text
from stlwatch.system import System

Problem = tuple[Cause, str]
Notice = tuple[DataProblem, str]


def unusable(system: System, batch: Batch) -> dict[int, Problem]:
    """The rows that no stream can take, whatever came before them. NaN is a signal that a row does not have."""
    problems: dict[int, Problem] = {}
    if not batch.problems and _is_in_range(batch.times, batch.values):
        return problems
    for row, column in np.argwhere(np.abs(batch.values) > LARGEST_VALUE)[::-1].tolist():
        name = system.signals[column].name
        problems[row] = "value", f'"{name}" is {batch.values[row, column]}; it must be finite, within ±3e38'
    for row in np.flatnonzero(~np.isfinite(batch.times)).tolist():
        problems[row] = "value", f'"time" is {batch.times[row]}; it must be a finite number of seconds'
    if batch.problems:
        required = [column for column, signal in enumerate(system.signals) if signal.default is None]
        nothing_read = np.isnan(batch.times) & np.isnan(batch.values[:, required]).all(axis=1)
        for row, reason in batch.problems.items():
            problems[row] = "undecodable" if nothing_read[row] else "value", reason
    return problems


@kernel(nogil=True)
def _is_in_range(times: Floats, values: Floats) -> bool:
    faults = 0
    for time in times:
        faults += int(not np.isfinite(time))
    for value in values.flat:
        faults += int(abs(value) > LARGEST_VALUE)
    return not faults


def out_of_order(kind: int, time: float, other: float) -> Problem:
    """`other` is where the stream's clock stands."""
    this, that = number_text(time), number_text(other)
    if kind == REPEATED:
        return "repeated", f"the same reading at time {this} has come before"
    if kind == LATE:
        return "late", f"time {this} came too late to be put in order; the stream had reached {that}"
    return "ahead", f"time {this} is far ahead of the stream, which went on at {that}"


def notice(system: System, kind: int, time: float, detail: float) -> Notice:
    """`detail` is the time before a gap or a step, or the column that is missing."""
    if kind == GAP:
        return "gap", (
            f"no sample for {time - detail:.6g} s, where one is expected every {system.period:g} s; "
            "verdicts are unknown until their windows have refilled"
        )
    if kind == CLOCK_STEP:
        return "clock-step", f"the clock went back from {number_text(detail)} to {number_text(time)}; a new run begins"
    name = [*(signal.name for signal in system.signals), "decision"][int(detail)]
    return "missing-signal", (
        f'no sample can be made, as there is no recent value for "{system.input.columns.get(name, name)}"; if the '
        f"records call it something else or nest it, map it, as in --column {name}=payload.{name}"
    )


def timing_notes(system: System, totals: Mapping[str, int]) -> list[str]:
    """What was done to a recording, from the counts of `Streams`."""
    notes, samples = [], totals["samples"]
    if totals["readings"] - totals["rejected"] > samples > 0:
        notes.append(f"resampled {totals['readings']:,} rows to {samples:,} samples {system.period:g} s apart")
    if totals["held"]:
        notes.append(f"bridged short gaps with {totals['held']:,} held samples")
    if totals["same_time"] > samples / 100:
        notes.append(
            f"{totals['same_time']:,} rows have the time of the row before; if the trace has several streams, name "
            "their column with --column stream=NAME"
        )
    if totals["gaps"] > max(2, samples / 2):
        notes.append(f"most rows are further apart than the period of {system.period:g} s, so most steps are gaps")
    return notes
