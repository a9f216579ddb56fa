"""Why a record is rejected: a cause to count by, and a reason to read."""

import numpy as np

from stlwatch.monitor.core.batch import NOT_REPORTED, Batch
from stlwatch.monitor.core.events import Cause
from stlwatch.signals import LARGEST_VALUE, number_text
from stlwatch.system import System

Problem = tuple[Cause, str]


def unusable(system: System, batch: Batch) -> dict[int, Problem]:
    """The rows that no stream can take, whatever came before them."""
    problems: dict[int, Problem] = {}
    if system.decisions and not system.has_model:
        reason = f'no value for "decision"; {system.name} has no model, so each sample must record its decision'
        problems = dict.fromkeys(np.flatnonzero(batch.reported == NOT_REPORTED).tolist(), ("no-decision", reason))
    if not np.abs(batch.values).max(initial=0) <= LARGEST_VALUE:
        for row, column in np.argwhere(~(np.abs(batch.values) <= LARGEST_VALUE))[::-1].tolist():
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


def too_early(system: System, time: float, before: float) -> Problem:
    """For a sample less than half a period after its stream's last."""
    if time <= before:
        return "repeated" if time == before else "late", (
            f"time {number_text(time)} is not after the stream's last, {number_text(before)}: a repeat, "
            "a late sample, or a new run that needs a new stream name"
        )
    period = number_text(system.period)
    return (
        "too-soon",
        f"only {time - before:.3g} s after the stream's last sample; resample to the period of {period} s",
    )
