"""Coverage over time, against the baseline's."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from stlwatch.monitor.web.charts.scale import Scale, Ticks, line
from stlwatch.monitor.web.timeline import Reading, Stretch, stretches

CLOCK_STEPS = (15, 30, 60, 120, 300, 900, 1800, 3600, 7200)
LEAST_SECONDS = 60


@dataclass(frozen=True, slots=True)
class CoverageChart:
    x_ticks: Ticks
    y_ticks: Ticks
    path: str
    expected: float
    bands: list[tuple[float, float]]
    """Where it drifted: from, and how wide."""
    spots: list[tuple[float, float, Stretch]]


def coverage_chart(readings: Sequence[Reading], expected: float, by_clock: bool) -> CoverageChart | None:
    parts = stretches(readings)
    shares = [part.coverage for part in parts if part.coverage is not None]
    if not shares:
        return None
    start, end = parts[0].start, parts[-1].end
    x = Scale(min(start, end - LEAST_SECONDS) if by_clock else start, end)
    y = Scale(max(0.0, min(*shares, expected, 0.85) - 0.05), 1.0, upward=True)
    runs = [list(run) for known, run in groupby(parts, lambda part: part.coverage is not None) if known]
    path = "".join(
        line(
            (x(at), y(part.coverage or 0))
            for at, part in [(run[0].start, run[0]), *(((p.start + p.end) / 2, p) for p in run), (run[-1].end, run[-1])]
        )
        for run in runs
    )
    episodes = [list(run) for drifting, run in groupby(parts, lambda part: part.drifting) if drifting]
    return CoverageChart(
        x_ticks=_ages(x) if by_clock else x.ticks(5),
        y_ticks=y.ticks(5, lambda share: f"{100 * share:.0f} %"),
        path=path,
        expected=y(expected),
        bands=[(x(run[0].start), x(run[-1].end) - x(run[0].start)) for run in episodes],
        spots=[(x(part.start), round(x(part.end) - x(part.start), 2), part) for part in parts],
    )


def _ages(x: Scale) -> Ticks:
    step = next((step for step in CLOCK_STEPS if 5 * step > x.high - x.low), CLOCK_STEPS[-1])
    size, unit = (3600, "h") if step >= 3600 else (60, "min") if step >= 60 else (1, "s")
    ages = range(0, int(x.high - x.low) + 1, step)
    return [(x(x.high - age), f"-{age // size} {unit}" if age else "now") for age in ages]
