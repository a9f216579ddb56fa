"""The evidence of drift over time, against the limit at which it raises an alarm."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from stlwatch.monitor.web.charts.scale import Scale, Ticks, line
from stlwatch.monitor.web.charts.trace import time_ticks
from stlwatch.monitor.web.timeline import Reading, Stretch, stretches

LEAST_SECONDS = 60
HIGHEST_SHOWN = 2.0
"""Times the limit. How far past it the evidence goes says little."""


@dataclass(frozen=True, slots=True)
class EvidenceChart:
    x_ticks: Ticks
    y_ticks: Ticks
    path: str
    limit: float
    bands: list[tuple[float, float]]
    """Where it drifted: from, and how wide."""
    spots: list[tuple[float, float, Stretch]]


def evidence_chart(readings: Sequence[Reading], is_live: bool, by_time: bool) -> EvidenceChart | None:
    parts = stretches(readings)
    if all(part.evidence is None for part in parts) or parts[0].start == parts[-1].end:
        return None
    start, end = parts[0].start, parts[-1].end
    x, y = Scale(min(start, end - LEAST_SECONDS) if is_live else start, end), Scale(0, HIGHEST_SHOWN, upward=True)
    runs = [list(run) for known, run in groupby(parts, lambda part: part.evidence is not None) if known]
    path = "".join(
        line(
            (x(at), y(min(HIGHEST_SHOWN, part.evidence or 0)))
            for at, part in [(run[0].start, run[0]), *(((p.start + p.end) / 2, p) for p in run), (run[-1].end, run[-1])]
        )
        for run in runs
    )
    episodes = [list(run) for drifting, run in groupby(parts, lambda part: part.drifting) if drifting]
    return EvidenceChart(
        x_ticks=time_ticks(x) if by_time else x.ticks(5),
        y_ticks=[(y(0), "0"), (y(1), "limit"), (y(HIGHEST_SHOWN), "twice")],
        path=path,
        limit=y(1),
        bands=[(x(run[0].start), round(x(run[-1].end) - x(run[0].start), 2)) for run in episodes],
        spots=[(x(part.start), round(x(part.end) - x(part.start), 2), part) for part in parts],
    )
