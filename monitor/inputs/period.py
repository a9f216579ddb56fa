"""What the steps between a trace's times show: its period, or that they are not seconds at all."""

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.inputs.timestamps import seconds_of_each
from stlwatch.monitor.inputs.units import DAYS_AT_1970
from stlwatch.signals import Floats, Ints

OPENING_ROWS = 65_536
LOGGING_SECONDS = np.array([20, 30, 60, 120, 300, 600, 900, 1800, 3600])
DIGIT_FORMS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def steps_within(groups: Ints, values: Floats) -> Floats:
    """Each row's value less that of the row before it in its group."""
    order = np.argsort(groups, kind="stable")
    return np.diff(values[order])[np.diff(groups[order]) == 0]


def rises(groups: Ints, times: Floats) -> Floats:
    steps = steps_within(groups, times)
    return steps[steps > 0]


def period_of(steps: Floats) -> float:
    """The roundest period or rate that their mean allows, so that jitter does not turn 0.1 s into 0.10001 s."""
    ratios = steps / np.quantile(steps, 0.5, method="lower")
    single, whole = np.abs(ratios - 1) < 0.5, np.abs(ratios - ratios.round()) < 0.02
    # A longer step is a lost sample, unless the steps are too irregular to have a grid.
    steps = steps[single if max(single.mean(), whole.mean()) > 0.7 else ratios < 2.5]
    mean, jitter = float(steps.mean()), steps.std()
    slack = 2e-4 * mean + min(0.01 * mean, 5 * jitter) + 2 * jitter / len(steps) ** 0.5
    rounded = (
        period
        for digits in range(1, 6)
        for period in (float(f"{mean:.{digits}g}"), 1 / max(1, round(float(f"{1 / mean:.{digits}g}"))))
    )
    return next(period for period in rounded if abs(period - mean) <= slack)


def refuse_disguised_dates(batch: Batch, period: float | None) -> None:
    """Dates that are written as numbers would pass for seconds. `period` is None if it is yet to be found."""
    rows = np.flatnonzero(np.isfinite(batch.times))[:OPENING_ROWS]
    times = batch.times[rows]
    if not len(times) or times.min() < DAYS_AT_1970[0] or not len(steps := rises(batch.streams[rows], times)):
        return
    step, found = np.median(steps), f'{batch.where(int(rows[0]))}: "time" is {times[0]:.15g}, which looks like'
    is_logging_step = period is None and (np.abs(step * 86400 / LOGGING_SECONDS - 1) < 0.01).any()
    in_days = any(start + 4000 < times.min() < times.max() < start + 45_000 for start in DAYS_AT_1970)
    if in_days and (step < (period or 1) / 5000 or is_logging_step):
        raise InputError(f'{found} a count of days; save it as a date and time, or give --column "time=NAME [day]"')
    form = DIGIT_FORMS.get(len(f"{times[0]:.0f}"))
    if form and not seconds_of_each(pl.Series([f"{time:.0f}" for time in times[:2000]]), form).has_nulls():
        raise InputError(f"{found} a date; give --time-format '{form}'")
