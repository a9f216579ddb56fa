"""The drifted signals' distributions in the baseline, and since a drift began."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.storage.history import Excerpt
from stlwatch.monitor.web.charts.scale import Scale, Ticks, line
from stlwatch.signals import Floats, Signal

BINS = 40
MOST_SAMPLES, LEAST_SAMPLES = 10_000, 2
MOST_SIGNALS = 9
TAILS = (0.005, 0.995)


@dataclass(frozen=True, slots=True)
class Shift:
    signal: Signal
    x_ticks: Ticks
    before: str
    after: str


def shifts(baseline: Baseline, excerpt: Excerpt | None, drift: Mapping[str, Any]) -> list[Shift]:
    """Of the signals that the event names. A few streams differ from a whole fleet in any other, too."""
    signals, healthy = baseline.system.signals, baseline.traffic.values
    if not (
        excerpt
        and drift["signals"]
        and len(excerpt.drifted) >= LEAST_SAMPLES
        and len(excerpt.drifted[0]) == len(signals)
    ):
        return []
    groups = healthy[np.random.default_rng(0).integers(len(healthy), size=MOST_SAMPLES)], np.array(excerpt.drifted)
    found = []
    for column, signal in [pair for pair in enumerate(signals) if pair[1].name in drift["signals"]][:MOST_SIGNALS]:
        before, after = (values[:, column] for values in groups)
        ends = np.array([np.quantile(values, TAILS) for values in (before, after)])
        x = Scale(float(ends.min()), float(ends.max()))
        if x.high - x.low <= max(1e-9 * abs(x.high), 1e-300):
            continue
        shares = [np.histogram(values, BINS, (x.low, x.high))[0] / len(values) for values in (before, after)]
        y = Scale(0, 1.05 * float(np.max(shares)), upward=True)
        found.append(Shift(signal, x.ticks(4), _outline(shares[0], y), _outline(shares[1], y)))
    return found


def _outline(shares: Floats, y: Scale) -> str:
    tops = [(100 * (at + side) / BINS, y(share)) for at, share in enumerate(shares.tolist()) for side in (0, 1)]
    return line([(0, 100), *tops, (100, 100)])
