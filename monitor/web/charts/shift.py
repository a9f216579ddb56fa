"""Each signal's distribution in the baseline, and since a drift began."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stlwatch.explainer.anchors.parse import parse_formula
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.storage.event_store import EventStore
from stlwatch.monitor.web.charts.scale import Scale, Ticks, line
from stlwatch.signals import Floats, Signal

BINS = 40
MOST_SAMPLES = 50_000
MOST_SIGNALS = 9
TAILS = (0.005, 0.995)


@dataclass(frozen=True, slots=True)
class Shift:
    signal: Signal
    is_named: bool
    """By the drift event."""
    x_ticks: Ticks
    before: str
    after: str
    medians: tuple[float, float]
    samples: int
    threshold: float | None
    """The contrast rule's place, if it reads this signal."""


def shifts(baseline: Baseline, drifted: Floats, drift: Mapping[str, Any]) -> list[Shift]:
    """The signals that the event names come first. `drifted` is of shape (sample, signal)."""
    system, formula = baseline.system, (drift.get("contrast") or {}).get("formula")
    thresholds = {term.signal: term.threshold for term in (parse_formula(formula).terms if formula else ())}
    rng = np.random.default_rng(0)
    groups = [
        values[rng.integers(len(values), size=MOST_SAMPLES)] if len(values) > MOST_SAMPLES else values
        for values in (baseline.traffic.values, drifted)
    ]
    columns = [
        (column, signal)
        for column, signal in enumerate(system.all_signals)
        if signal.name in drift["signals"] or column < len(system.signals)
    ]
    found = []
    for column, signal in sorted(columns, key=lambda pair: pair[1].name not in drift["signals"])[:MOST_SIGNALS]:
        before, after = (values[:, column] for values in groups)
        ends = np.array([np.quantile(values, TAILS) for values in (before, after)])
        x = Scale(float(ends.min()), float(ends.max()))
        if x.high - x.low <= max(1e-9 * abs(x.high), 1e-300):
            continue
        shares = [np.histogram(values, BINS, (x.low, x.high))[0] / len(values) for values in (before, after)]
        y = Scale(0, 1.05 * float(np.max(shares)), upward=True)
        threshold = thresholds.get(signal.name)
        found.append(
            Shift(
                signal=signal,
                is_named=signal.name in drift["signals"],
                x_ticks=x.ticks(4),
                before=_outline(shares[0], y),
                after=_outline(shares[1], y),
                medians=(float(np.median(before)), float(np.median(after))),
                samples=len(drifted),
                threshold=x(threshold) if threshold is not None and x.low <= threshold <= x.high else None,
            )
        )
    return found


def _outline(shares: Floats, y: Scale) -> str:
    tops = [(100 * (at + side) / BINS, y(share)) for at, share in enumerate(shares.tolist()) for side in (0, 1)]
    return line([(0, 100), *tops, (100, 100)])


def stored_shifts(baseline: Baseline, folder: Path, drift: dict[str, Any]) -> list[Shift]:
    """From the open episode's traffic."""
    with closing(EventStore(folder)) as event_store:
        parts = event_store.drifted()
    return shifts(baseline, Traffic.chained(parts).values, drift) if parts else []
