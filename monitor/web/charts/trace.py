"""Signals against time: one stream's recent past, and an episode's culprit against what was expected of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.storage.history import Excerpt, Trace
from stlwatch.monitor.web.charts.scale import Scale, Ticks, label, line
from stlwatch.signals import Floats, Signal
from stlwatch.system import System
from stlwatch.times import EPOCH_SECONDS

POINTS = 400
MOST_SIGNALS, MOST_STRETCHES = 16, 400
PEER_ROWS, NEIGHBOURS = 8000, 40
CLOCK_STEPS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400, 604_800)
Fields = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Curve:
    signal: Signal
    y_ticks: Ticks
    path: str
    last: float
    healthy: str = ""
    """The outline of what healthy traffic has, where the other signals are as they are here."""
    repaired: str = ""
    """With the diagnosed fault taken out."""


@dataclass(frozen=True, slots=True)
class TraceChart:
    x: Scale
    x_ticks: Ticks
    curves: list[Curve]
    episodes: list[tuple[float, float]]
    """From where, and how wide."""
    decisions: Sequence[tuple[float, float, int]] = ()
    marks: Sequence[tuple[float, Fields]] = ()


def time_ticks(x: Scale) -> Ticks:
    """Dates as clock times in UTC, and other times in seconds."""
    span = x.high - x.low
    if not EPOCH_SECONDS[0] <= x.low < x.high < EPOCH_SECONDS[1]:
        return x.ticks(5, lambda seconds: f"{label(seconds)} s")
    step = next(
        (step for step in CLOCK_STEPS if 4 * step > span), CLOCK_STEPS[-1] * (1 + span // (4 * CLOCK_STEPS[-1]))
    )
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 21_600 else "%d %b %H:%M" if step < 86_400 else "%d %b"
    marks = np.arange(np.ceil(x.low / step), x.high // step + 1) * step
    return [(x(mark), f"{datetime.fromtimestamp(mark, UTC):{form}}") for mark in marks.tolist()]


def stream_chart(system: System, trace: Trace, events: Sequence[Fields], episodes: Sequence[Fields]) -> TraceChart:
    times, x = trace.times, _axis(trace.times, system.period)
    blamed = [name for episode in episodes for name in episode["signals"]]
    columns = sorted(range(len(system.signals)), key=lambda at: system.signals[at].name not in blamed)
    curves = []
    for column in columns[:MOST_SIGNALS]:
        values = trace.values[:, column]
        y = Scale.around([values.min(), values.max()])
        curves.append(Curve(system.signals[column], y.ticks(3), _path(times, values, x, y, system.period), values[-1]))
    decisions = trace.decisions[:: (stride := 1 + len(times) // (4 * MOST_STRETCHES))]
    starts = np.flatnonzero(np.diff(decisions, prepend=-1)) if system.decisions else np.empty(0, int)
    edges = [*map(x, times[starts * stride].tolist()), 100.0]
    stretches = [
        (edges[at], round(edges[at + 1] - edges[at], 2), int(decisions[start])) for at, start in enumerate(starts)
    ]
    marks = [(x(event["time"]), event) for event in events if x.low <= (event["time"] or 0) <= x.high]
    return TraceChart(x, time_ticks(x), curves, _bands(episodes, x), stretches, marks)


def culprit_chart(baseline: Baseline, excerpt: Excerpt | None, episode: Fields) -> TraceChart | None:
    system, diagnosis = baseline.system, episode["diagnosis"]
    names = [signal.name for signal in system.signals]
    columns = [names.index(name) for name in episode["signals"] if name in names]
    if not (excerpt and columns and len(excerpt.values[0]) == len(names)):
        return None
    times, values, curves = np.array(excerpt.times), np.array(excerpt.values), []
    x, faulty = _axis(times, system.period), times >= (episode["since"] or times[0])
    for column in columns[: 2 if diagnosis and diagnosis["kind"] == "swap" else 1]:
        own, healthy = values[:, column], _healthy_range(baseline, values, column, columns)
        repaired = _repaired(values[faulty], names, column, diagnosis)
        y = Scale.around(np.concatenate([own, *healthy, repaired]).tolist())
        edges = [
            (x(at), y(value))
            for side, way in zip(healthy, (1, -1), strict=False)
            for at, value in zip(times[::way], side[::way], strict=True)
        ]
        curves.append(
            Curve(
                system.signals[column],
                y.ticks(4),
                _path(times, own, x, y, system.period),
                own[-1],
                healthy=line(edges) + "Z" if edges else "",
                repaired=_path(times[faulty], repaired, x, y, system.period) if len(repaired) else "",
            )
        )
    return TraceChart(x, time_ticks(x), curves, _bands([episode], x))


def _repaired(values: Floats, names: list[str], column: int, diagnosis: Fields | None) -> Floats:
    match diagnosis:
        case {"kind": "gain", "value": gain} if gain:
            return values[:, column] / gain
        case {"kind": "offset", "value": offset}:
            return values[:, column] - offset
        case {"kind": "swap", "signal": one, "value": other}:
            return values[:, names.index(other if names[column] == one else one)]
    return np.empty(0)


def _healthy_range(baseline: Baseline, values: Floats, column: int, blamed: list[int]) -> list[Floats]:
    """From the 5th to the 95th percentile, among the baseline's samples that are nearest in the signals not blamed."""
    if baseline.drift is None or baseline.drift.scales.slow[column]:
        return []
    peers = baseline.traffic.values[:: 1 + len(baseline.traffic) // PEER_ROWS]
    others = [at for at in range(len(baseline.system.measured)) if at not in blamed and peers[:, at].std() > 0]
    alike = np.broadcast_to(peers[:, column], (len(values), len(peers)))[:1]
    if others and len(peers) > NEIGHBOURS:
        mean, spread = peers[:, others].mean(axis=0), peers[:, others].std(axis=0)
        ours, theirs = (((rows[:, others] - mean) / spread).astype(np.float32) for rows in (values, peers))
        distances = (theirs**2).sum(axis=1) - 2 * ours @ theirs.T
        alike = peers[:, column][np.argpartition(distances, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]]
    return [np.broadcast_to(side, len(values)) for side in np.quantile(alike, (0.05, 0.95), axis=1)]


def _axis(times: Floats, period: float) -> Scale:
    return Scale(float(times[0]), float(times[-1]) + max(period / 2, 1e-12 * abs(times[-1])))


def _bands(episodes: Sequence[Fields], x: Scale) -> list[tuple[float, float]]:
    spans = [(max(x.low, each["began"]), min(x.high, each["ended"])) for each in episodes]
    return [(x(start), round(x(end) - x(start), 2)) for start, end in spans if start < end]


def _path(times: Floats, values: Floats, x: Scale, y: Scale, period: float) -> str:
    """A long trace keeps each stretch's extremes, so that no spike is lost. A gap breaks the line."""
    runs = np.cumsum(np.diff(times, prepend=times[0]) > max(1.5 * period, (x.high - x.low) / POINTS))
    parts = np.array_split(np.arange(len(times)), min(len(times), POINTS))
    kept = np.unique([part[pick(values[part])] for part in parts for pick in (np.argmin, np.argmax)])
    pieces = np.split(kept, np.flatnonzero(np.diff(runs[kept])) + 1)
    return "".join(line((x(times[at]), y(values[at])) for at in [piece[0], *piece]) for piece in pieces)
