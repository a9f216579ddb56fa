"""Services and state folders, asked alike and several at once. A service is asked without loading the engine."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stlwatch.monitor.query import http_client

if TYPE_CHECKING:
    from stlwatch.monitor.core.baseline.baseline import Baseline
    from stlwatch.monitor.core.firings import Firing
    from stlwatch.monitor.storage.event_store import EventStore, Run

Fields = dict[str, Any]
Page = tuple[list[Fields], int | None, int]
"""Events, the cursor of older ones, and that of newer ones."""
DRIFT_STATES = ("no-drift", "uncalibrated", "drift")
TRUST = ("trusted", "uncalibrated", "suspect")


class Service:
    def __init__(self, url: str) -> None:
        self._url, self.name = url, http_client.shown(url)

    def page(self, wanted: Mapping[str, Any]) -> Page:
        return http_client.fetch_page(self._url, **wanted)

    def status(self) -> Fields:
        return http_client.fetch(self._url, "/api/status") | {
            "certificate": http_client.fetch(self._url, "/api/certificate")
        }

    def explain(self, decision_id: str) -> Fields:
        return http_client.fetch(self._url, "/api/explanation", decision_id=decision_id)

    def attribute(self, decision_id: str, method: str) -> Fields:
        return http_client.fetch(self._url, "/api/attribution", decision_id=decision_id, method=method)

    def score(self, rule: str, decision: str, previous: str | None) -> Fields:
        return http_client.fetch(self._url, "/api/score", rule=rule, decision=decision, previous=previous)


class Folder:
    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)

    def page(self, wanted: Mapping[str, Any]) -> Page:
        from stlwatch.monitor.storage.event_query import EventFilter

        page = self._event_store.page(EventFilter(**wanted))
        return page.events(), page.before, page.after

    def status(self) -> Fields:
        from stlwatch.monitor.storage.state_folder import stored_engine

        engine = stored_engine(self._path)
        return engine.status().model_dump() | {"certificate": engine.novelty.certificate().model_dump()}

    def explain(self, decision_id: str) -> Fields:
        (baseline, run), firing = self._stored, self._firing(decision_id)
        return asdict(firing.explained_by(firing.explain(baseline.explainer(run.search))[0]))

    def attribute(self, decision_id: str, method: str) -> Fields:
        from stlwatch.monitor.query.attribution import attribute_firing

        return asdict(attribute_firing(self._stored[0], self._firing(decision_id), method))

    def score(self, rule: str, decision: str, previous: str | None) -> Fields:
        from stlwatch.monitor.query.analysis import score

        baseline, run = self._stored
        return score(baseline, run.search, rule, decision, previous)

    def close(self) -> None:
        if "_event_store" in vars(self):
            self._event_store.close()

    @cached_property
    def _event_store(self) -> "EventStore":
        from stlwatch.monitor.storage.event_store import EventStore

        return EventStore(self._path)

    @cached_property
    def _stored(self) -> tuple["Baseline", "Run"]:
        from stlwatch.monitor.storage.state_folder import stored_baseline

        return stored_baseline(self._event_store)[:2]

    def _firing(self, decision_id: str) -> "Firing":
        return self._event_store.firing(decision_id, len(self._stored[0].system.signals))


Source = Service | Folder


class Reader:
    """One source's events, page after page. The first is read at once, so that a bad source fails at once."""

    def __init__(self, source: Source, wanted: Mapping[str, Any], limit: int) -> None:
        self.source, self._wanted, self._size = source, dict(wanted), min(limit, http_client.MOST_EVENTS)
        self._events, self.before, self.after = source.page({**wanted, "limit": self._size})

    def __iter__(self) -> Iterator[Fields]:
        """Newest first, or oldest first if `after` was wanted."""
        yield from self._events
        if self._wanted.get("after") is not None:
            yield from self.newer(self._size)
        while self.before:
            events, self.before, _ = self.source.page({**self._wanted, "before": self.before, "limit": self._size})
            yield from events

    def newer(self, size: int = http_client.MOST_EVENTS) -> Iterator[Fields]:
        """Those stored since, oldest first."""
        while True:
            events, _, self.after = self.source.page({**self._wanted, "after": self.after, "limit": size})
            yield from events
            if len(events) < size:
                return


def merged(runs: Sequence[Iterable[Fields]], newest_first: bool) -> Iterator[Fields]:
    """By the samples' time, keeping each run's own order."""
    sign = -1 if newest_first else 1
    return heapq.merge(*runs, key=lambda event: -math.inf if event["time"] is None else sign * event["time"])


def merged_status(statuses: Sequence[Fields]) -> Fields:
    """Counts add up, anchors and episodes merge by id, and the worst state wins."""

    def total(values: list[Any]) -> Any:
        if not isinstance(values[0], dict):
            return sum(values) if isinstance(values[0], int) else values[0]
        names = dict.fromkeys(name for value in values for name in value)
        return {name: total([value[name] for value in values if name in value]) for name in names}

    def grouped(items: Iterable[Fields], key: str) -> list[list[Fields]]:
        groups: dict[Any, list[Fields]] = {}
        for item in items:
            groups.setdefault(item[key], []).append(item)
        return list(groups.values())

    def anchor(copies: list[Fields]) -> Fields:
        matches = sum(each["live_matches"] for each in copies)
        hits = sum(each["live_matches"] * (each["live_precision"] or 0) for each in copies)
        return copies[0] | {"live_matches": matches, "live_precision": hits / matches if matches else None}

    whole = total(list(statuses))
    drifts, certificates = ([status[part] for status in statuses] for part in ("drift", "certificate"))
    for rules in ("anchors", "responses"):
        whole[rules] = list(map(anchor, grouped((each for status in statuses for each in status.get(rules, ())), "id")))
    whole["drift"] |= {
        "state": max((drift["state"] for drift in drifts), key=DRIFT_STATES.index),
        "episodes": [each[0] for each in grouped((each for drift in drifts for each in drift["episodes"]), "id")],
        "false_alarms": drifts[0].get("false_alarms"),
        "lacking": list(dict.fromkeys(need for drift in drifts for need in drift["lacking"])),
    }
    regions = grouped((region for each in certificates for region in each["regions"]), "region")
    trust = sorted((pair for each in certificates for pair in each["anchors"].items()), key=lambda p: TRUST.index(p[1]))
    whole["certificate"] |= {
        "regions": [max(copies, key=lambda region: TRUST.index(region["state"])) for copies in regions],
        "anchors": dict(trust),
        "provisional_regions": [leaf for each in certificates for leaf in each["provisional_regions"]],
    }
    return whole
