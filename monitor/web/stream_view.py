"""What a stream's page shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from stlwatch.monitor.storage.history import Trace
from stlwatch.monitor.web.charts.trace import TraceChart, stream_chart
from stlwatch.monitor.web.episodes import Fields, episodes_about
from stlwatch.monitor.web.page_context import PageContext, newest_first

MARKED_TYPES = ("violation", "mismatch", "rejected", "data_quality")
"""Each gets a mark on the time axis."""


@dataclass(frozen=True, slots=True)
class StreamView:
    name: str
    chart: TraceChart | None
    events: list[Fields]
    episodes: list[Fields]

    @classmethod
    def of(cls, context: PageContext, name: str, trace: Trace, events: Sequence[Fields]) -> "StreamView":
        episodes, marked = episodes_about(name, context.episodes), [e for e in events if e["type"] in MARKED_TYPES]
        chart = stream_chart(context.baseline.system, trace, marked, episodes) if len(trace.times) else None
        return cls(name, chart, newest_first(events), episodes)


def listed_streams(context: PageContext, recent: Sequence[str], most: int) -> list[str]:
    """A few of each episode's, and then the most recent."""
    drifted = [name for episode in context.episodes.values() for name in episode["streams"][:3] if name in recent]
    return list(dict.fromkeys([*drifted[: most // 2], *recent[:most]]))[:most]
