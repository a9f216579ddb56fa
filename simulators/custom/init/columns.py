"""Which of a trace's columns of numbers are signals, where no model tells."""

import re

import numpy as np

from stlwatch.signals import MAX_SIGNALS, Floats
from stlwatch.simulators.custom.init.sample import ENOUGH_ROWS, Sample
from stlwatch.simulators.custom.spec import quoted

LABEL_NAMES = re.compile(r"(?i)(is[ _]?)?(anomaly|change[ _]?point|label|class|attack|outlier)")
"""What data sets call the answers that they come with. Live traffic has none, and they would give drift away."""


def watched_signals(sample: Sample) -> tuple[list[str], list[str]]:
    """Their names, and a note on each kind of column that is left out."""
    columns = {signal.name: values for signal, values in zip(sample.signals, sample.values.T, strict=True)}
    labels = [name for name, values in columns.items() if LABEL_NAMES.fullmatch(name) and _is_whole(values)]
    counters = [name for name, values in columns.items() if not sample.decisions and _counts(values, sample)]
    kept = [name for name in columns if name not in (*labels, *counters)]
    if not kept:
        return list(columns)[:MAX_SIGNALS], []
    left_out = {
        "labels the samples, and measures nothing": labels,
        "only counts up, so it would always drift": counters,
        f"is past the limit of {MAX_SIGNALS} signals": kept[MAX_SIGNALS:],
    }
    notes = [f"Left out, since it {reason}: {quoted(names)}." for reason, names in left_out.items() if names]
    return kept[:MAX_SIGNALS], notes


def _is_whole(values: Floats) -> bool:
    return bool((values == np.rint(values)).all())


def _counts(values: Floats, sample: Sample) -> bool:
    steps = np.diff(values)[sample.ages[1:] > 0]
    return len(steps) >= ENOUGH_ROWS and _is_whole(values) and bool((steps == 1).all())
