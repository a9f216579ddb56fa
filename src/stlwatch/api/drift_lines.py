"""Drift as text for a terminal."""

from collections.abc import Mapping
from typing import Any

STREAMS_SHOWN = 5


def drift_details(event: Mapping[str, Any]) -> list[str]:
    """What follows the summary of a drift event. The rest of its evidence is in its fields."""
    if (count := event.get("stream_count", 0)) < 2:
        return []
    more = f" and {count - STREAMS_SHOWN:,} more" if count > STREAMS_SHOWN else ""
    return [f"{event['severity']}; streams: {', '.join(event['streams'][:STREAMS_SHOWN])}{more}"]


def drift_status_lines(drift: Mapping[str, Any]) -> list[str]:
    alarms = drift.get("false_alarms")
    lines = [
        f"status: {drift['state']}",
        *(f"  {episode.get('severity', 'critical')}: {episode['summary']}" for episode in drift["episodes"]),
        *(f"  {need}" for need in (*drift["lacking"], *drift.get("blind_spots", ()))),
    ]
    if alarms and drift["state"] == "drift" and not alarms["is_promised"] and alarms["measured"]:
        lines.append(f"  false alarms of this baseline: {alarms['measured']} in {alarms['samples']:,} held-out samples")
    return lines
