"""Drift as text for a terminal."""

from collections.abc import Mapping
from typing import Any


def drift_details(event: Mapping[str, Any]) -> list[str]:
    """What follows the summary of a drift event."""
    details = {
        "contrast rule": (event.get("contrast") or {}).get("formula"),
        "anchors affected": ", ".join(event.get("anchors", ())),
    }
    return [f"{title}: {text}" for title, text in details.items() if text]


def drift_status_lines(drift: Mapping[str, Any]) -> list[str]:
    return [
        f"status: {drift['state']}",
        *(f"  {episode['summary']}" for episode in drift["episodes"]),
        *(f"  {need}" for need in drift["lacking"]),
    ]
