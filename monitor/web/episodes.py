"""Drift episodes as the pages tell them, and the reasons not to trust a decision's explanation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from stlwatch.monitor.core.drift.status import OpenEpisode

Fields = Mapping[str, Any]
UNNOTICED_PERIODS = 8
"""A fault may have begun this long before its first evidence."""
EVENT_TYPES = ("drift", "drift_updated", "drift_cleared")
# Release 0.3.0 stored none of these, and an open episode may have no stored event.
UNKNOWN: Fields = {
    **dict.fromkeys(("diagnosis", "since", "contrast")),
    **dict.fromkeys(("streams", "moved", "anchors"), ()),
    "severity": "critical",
    "stream_count": 0,
    "kind": "",
}


def episodes_of(events: Mapping[str, Sequence[Fields]], now_open: Sequence[OpenEpisode]) -> dict[str, Fields]:
    """By id, the open ones and then the newest first. `events` has the newest of each type first.

    Each is its `drift` event with all that was learned since, and `is_open`, `began` and `ended`.
    """
    opened = {episode.id: asdict(episode) for episode in now_open}
    firsts = {name: {"id": name, "time": None} for name in opened} | {each["id"]: each for each in events["drift"]}
    updates = {each["drift_id"]: each for each in reversed(events["drift_updated"])}
    ends = {each["drift_id"]: each["time"] for each in events["drift_cleared"]}
    found: dict[str, Fields] = {}
    for name, first in firsts.items():
        whole = {**UNKNOWN, **first, **updates.get(name, {}), **opened.get(name, {})}
        whole |= {"type": "drift", "id": name, "time": first["time"], "is_open": name in opened}
        began = next((time for time in (whole["since"], first["time"]) if time is not None), -math.inf)
        last = max(began, first["time"] or began, updates.get(name, first)["time"] or began)
        ended = math.inf if name in opened else last if ends.get(name) is None else ends[name]
        found[name] = whole | {"began": began, "ended": ended}
    return found


def episodes_about(stream: str, episodes: Mapping[str, Fields]) -> list[Fields]:
    return [episode for episode in episodes.values() if stream in episode["streams"]]


def episodes_during(event: Fields, episodes: Mapping[str, Fields], period: float) -> list[Fields]:
    """Those that name its stream come first. An episode names only the streams that it had when it was last told."""
    named = episodes_about(event["stream"], episodes)
    early = [each for each in named if each["began"] - UNNOTICED_PERIODS * period <= event["time"] <= each["ended"]]
    return early + [each for each in episodes.values() if each["began"] <= event["time"] <= each["ended"]]
