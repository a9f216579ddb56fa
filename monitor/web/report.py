"""A replay as one HTML file, which needs no server and asks for nothing."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import to_builtins

from stlwatch.errors import StlwatchError
from stlwatch.explainer.anchors.explainer import Explainer
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.events import Event, Explained
from stlwatch.monitor.core.firings import Firing, Firings
from stlwatch.monitor.query.attribution import attribute_firing, methods_for
from stlwatch.monitor.storage.baseline_files import write_atomically
from stlwatch.monitor.storage.history import History
from stlwatch.monitor.web import render
from stlwatch.monitor.web.charts.dag import search_afresh, with_dag
from stlwatch.monitor.web.episodes import episodes_of
from stlwatch.monitor.web.page_context import PageContext, has_window, newest_first, section_id
from stlwatch.monitor.web.stream_view import StreamView, listed_streams
from stlwatch.monitor.web.timeline import Reading

READINGS = 60
EVENTS_OF_A_TYPE = 100
SEARCHED_PAGES = 100
PAGES_OF_A_CHANGE = 2
CHANGE_PAGES = 60
REFUSED_PAGES = 10
STREAM_PAGES = 12
STUDIED_PAGES = 30
"""So many decisions get their search and attribution, which take a while."""


@dataclass(frozen=True, slots=True)
class Finished:
    """What a page reads of a job."""

    result: Any = None
    error: StlwatchError | None = None

    @classmethod
    def of(cls, work: Callable[..., Any], *arguments: Any) -> "Finished":
        try:
            return cls(work(*arguments))
        except StlwatchError as error:
            return cls(error=error)


class OfflineReport:
    """Pass the recording through `watch`, `write` the replay's events, then `save`. Its memory is bounded."""

    def __init__(self, engine: Engine, settings: SearchSettings, source: str) -> None:
        self._engine, self._settings, self._source = engine, settings, source
        self._readings = [Reading(0, 0, 0, 0, 0, False)]
        self._times: list[float] = []
        self._history = History(engine.system)
        self._history.follow(engine)
        self._counts: Counter[str] = Counter()
        self._latest: defaultdict[str, deque[Event]] = defaultdict(lambda: deque(maxlen=EVENTS_OF_A_TYPE))
        self._searched: dict[str, tuple[Firing, Explained]] = {}
        self._changes: defaultdict[tuple[str, str, str], list[Firing]] = defaultdict(list)
        self._newest: deque[Firing] = deque(maxlen=render.DECISIONS_SHOWN)
        self._refused: deque[Firing] = deque(maxlen=REFUSED_PAGES)

    def watch(self, pieces: Iterable[tuple[Batch, float]]) -> Iterator[tuple[Batch, float]]:
        """Gives them back unchanged, and reads the evidence of drift as they pass.

        A short recording comes in too few pieces to draw. Cutting it finer would move the searches, and so change the
        events, so a second engine reads it in smaller steps.
        """
        second, before = None, 0.0
        for number, (batch, share) in enumerate(pieces):
            if number == 0 and share * READINGS > 2:
                second = Engine(self._engine.baseline, self._engine.settings)
            yield batch, share
            if second is None:
                self._read(self._engine, batch)
                continue
            for part in batch.parts(max(1, -(-len(batch) // max(1, round(READINGS * (share - before)))))):
                second.feed(part)
                self._read(second, part)
            before = share

    def write(self, batch: EventBatch) -> None:
        self._counts.update(batch.counts)
        for event in batch.events:
            self._latest[event.type].append(event)
        self._keep_firings(batch.firings, [event for event in batch.events if isinstance(event, Explained)])
        self._history.write(batch)

    def save(self, path: Path, provenance: Sequence[tuple[str, str]] = ()) -> None:
        engine = self._engine
        # The order in which they get a search and an attribution.
        chosen = [*reversed(self._refused), *reversed(self._newest), *(each[0] for each in self._changes.values())]
        chosen += [firing for firing, _ in self._searched.values()]
        chosen += [firing for each in self._changes.values() for firing in each]
        firings = {firing.event.id: firing for firing in chosen}
        studied = {
            name: self._study(firing, rank < STUDIED_PAGES) for rank, (name, firing) in enumerate(firings.items())
        }
        events = {kind: [to_builtins(event) for event in reversed(kept)] for kind, kept in self._latest.items()}
        events = defaultdict(list, events | {"explanation": [asdict(each) for _, each in self._searched.values()]})
        decided = {name: values["event"] | {"explanation": values["explanation"]} for name, values in studied.items()}
        others = [event for kind in events for event in events[kind] if event["id"] not in firings]
        listed = newest_first([*decided.values(), *others])
        paged = [event for event in others if event["type"] in render.WARNING_TYPES and not has_window(event)]
        status, by_time = (
            engine.status(),
            bool((np.diff(self._times) >= 0).all() and self._times[:1] < self._times[-1:]),
        )
        context = PageContext(
            engine.baseline,
            status,
            engine.novelty.certificate(),
            [replace(each, at=at) for each, at in zip(self._readings, self._times, strict=True)]
            if by_time
            else self._readings,
            episodes=episodes_of(events, status.drift.episodes),
            paged={*firings, *(event["id"] for event in paged)},
            readings_by_time=by_time,
        )
        names = listed_streams(context, self._history.recent.streams(), STREAM_PAGES)
        context = replace(context, paged_streams=names)
        streams = [
            StreamView.of(
                context,
                name,
                self._history.recent.trace(name),
                [e for e in listed if e["stream"] == name and e["type"] != "explanation"],
            )
            for name in names
        ]
        excerpts = {name: self._history.excerpt(name) for name in context.episodes}
        overview = {
            "decisions": newest_first([decided[firing.event.id] for firing in reversed(self._newest)]),
            "alerts": [event for kind in render.WARNING_TYPES for event in events[kind][: render.ALERTS_SHOWN]],
            "only": streams[0] if status.streams == len(streams) == 1 else None,
            "excerpts": excerpts,
            "provenance": provenance,
        }
        pages: list[tuple[str, str, dict[str, Any]]] = [
            ("overview", "overview", overview),
            ("streams", "streams", {"names": names}),
            ("events", "events", {"events": listed, "counts": self._counts, "asked": {}}),
            *([("library", "library", {})] if engine.system.decisions else []),
            ("drift", "episodes", {"suspects": events["suspect"]}),
            *((section_id(name), "decision", values) for name, values in studied.items()),
            *((section_id(f"stream:{stream.name}"), "stream", {"stream": stream}) for stream in streams),
        ]
        for event in paged:
            episode = context.episodes.get(event["id"])
            values = {"event": episode or event, "excerpt": excerpts.get(event["id"])}
            pages.append((section_id(event["id"]), "drift" if episode else "other", values))
        sections = [(name, render.section(template, context, values)) for name, template, values in pages]
        write_atomically(path, render.offline_file(context, self._source, sections).encode())

    @cached_property
    def _explainer(self) -> Explainer:
        return self._engine.baseline.explainer(self._settings)

    def _read(self, engine: Engine, batch: Batch) -> None:
        now, times = engine.status(), batch.times[[0, -1]].tolist() if len(batch) else [np.nan]
        self._times += [times[-1]] if self._times else [times[0], times[-1]]
        counts, is_drifting = (now.samples, now.rejected, now.windows, now.covered), bool(now.drift.episodes)
        self._readings.append(
            Reading(now.samples + now.rejected, *counts, is_drifting, evidence=engine.drift.evidence_share())
        )

    def _keep_firings(self, firings: Firings, answers: list[Explained]) -> None:
        answered = {answer.decision_id: answer for answer in answers}
        for at, event in enumerate(firings.events):
            if event.id in answered and len(self._searched) < SEARCHED_PAGES:
                self._searched[event.id] = firings[at], answered[event.id]
            change = (event.type, event.previous, event.decision)
            has_room = change in self._changes or len(self._changes) < CHANGE_PAGES
            if has_room and len(self._changes.get(change, ())) < PAGES_OF_A_CHANGE and firings.full[at]:
                self._changes[change].append(firings[at])
        for kind, kept in (("decision", self._newest), ("violation", self._refused)):
            places = deque((at for at, event in enumerate(firings.events) if event.type == kind), kept.maxlen)
            kept += [firings[at] for at in places]

    def _study(self, firing: Firing, is_studied: bool) -> dict[str, Any]:
        """What its page shows."""
        baseline, raw = self._engine.baseline, firing.samples(self._engine.system.window)
        searched, is_full = self._searched.get(firing.event.id), len(raw) >= baseline.system.depth
        found = None if searched else Finished.of(firing.explain, self._explainer).result
        explanation = searched[1] if searched else found and found[0]
        values: dict[str, Any] = {"event": to_builtins(firing.event), "raw": raw if is_full else None}
        can_study = is_full and baseline.manifest.samples > 0
        if can_study and is_studied and explanation and explanation.source != "known":
            # The replay keeps no searches, so one that it made is made again to be drawn.
            values["search"] = (
                Finished(with_dag(*found)) if found else Finished.of(search_afresh, baseline, self._settings, firing)
            )
        if can_study and is_studied and (methods := methods_for(baseline.system)):
            values["attribution"] = Finished.of(attribute_firing, baseline, firing, methods[0])
        return values | {"explanation": explanation and asdict(explanation)}
