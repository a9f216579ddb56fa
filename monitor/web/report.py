"""A replay as one HTML file, which needs no server and asks for nothing."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from stlwatch.errors import StlwatchError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.event_kinds import ALERT_TYPES
from stlwatch.monitor.core.events import Event, Explained
from stlwatch.monitor.core.firings import Firing, Firings
from stlwatch.monitor.query import analysis
from stlwatch.monitor.query.attribution import attribute_firing, methods_for
from stlwatch.monitor.storage.baseline_files import write_atomically
from stlwatch.monitor.web import render
from stlwatch.monitor.web.charts.dag import search_afresh
from stlwatch.monitor.web.charts.shift import MOST_SAMPLES, shifts
from stlwatch.monitor.web.page_context import PageContext, has_window, section_id
from stlwatch.monitor.web.timeline import Reading
from stlwatch.signals import Floats

READINGS = 60
EVENTS_OF_A_TYPE = 100
SEARCHED_PAGES = 100
PAGES_OF_A_CHANGE = 2
CHANGE_PAGES = 60
REFUSED_PAGES = 10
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
        self._counts: Counter[str] = Counter()
        self._latest: defaultdict[str, deque[Event]] = defaultdict(lambda: deque(maxlen=EVENTS_OF_A_TYPE))
        self._searched: dict[str, tuple[Firing, Explained]] = {}
        self._changes: defaultdict[tuple[str, str, str], list[Firing]] = defaultdict(list)
        self._newest: deque[Firing] = deque(maxlen=render.DECISIONS_SHOWN)
        self._refused: deque[Firing] = deque(maxlen=REFUSED_PAGES)
        self._drifted: dict[str, Floats] = {}

    def watch(self, pieces: Iterable[tuple[Batch, float]]) -> Iterator[tuple[Batch, float]]:
        """Gives them back unchanged, and reads the coverage as they pass.

        A short recording comes in too few pieces to draw. Cutting it finer would move the searches, and so change the
        events, so a second engine reads it in smaller steps.
        """
        second, before = None, 0.0
        for number, (batch, share) in enumerate(pieces):
            if number == 0 and share * READINGS > 2:
                second = Engine(self._engine.baseline, self._engine.settings)
            yield batch, share
            if second is None:
                self._read(self._engine)
                continue
            for part in batch.parts(max(1, -(-len(batch) // max(1, round(READINGS * (share - before)))))):
                second.feed(part)
                self._read(second)
            before = share

    def write(self, batch: EventBatch) -> None:
        self._counts.update(event.type for event in batch.events)
        for event in batch.events:
            self._latest[event.type].append(event)
        self._keep_firings(batch.firings, [event for event in batch.events if isinstance(event, Explained)])
        episode = self._engine.drift.oldest_episode
        if episode and batch.drifted and len(kept := self._drifted.get(episode.id, ())) < MOST_SAMPLES:
            parts = [*([self._drifted[episode.id]] if len(kept) else []), *(part.values for part in batch.drifted)]
            self._drifted[episode.id] = np.concatenate(parts)
            if len(self._drifted) > EVENTS_OF_A_TYPE:
                del self._drifted[next(iter(self._drifted))]

    def save(self, path: Path) -> None:
        engine = self._engine
        # The order in which they get a search and an attribution.
        chosen = [*reversed(self._refused), *reversed(self._newest), *(each[0] for each in self._changes.values())]
        chosen += [firing for firing, _ in self._searched.values()]
        chosen += [firing for each in self._changes.values() for firing in each]
        firings = {firing.event.id: firing for firing in chosen}
        studied = {
            name: self._study(firing, rank < STUDIED_PAGES) for rank, (name, firing) in enumerate(firings.items())
        }
        events = {kind: [asdict(event) for event in reversed(kept)] for kind, kept in self._latest.items()}
        events = defaultdict(list, events | {"explanation": [asdict(each) for _, each in self._searched.values()]})
        decided = {name: values["event"] | {"explanation": values["explanation"]} for name, values in studied.items()}
        others = [
            event for kind in events for event in events[kind] if kind != "decision" and event["id"] not in firings
        ]
        listed = sorted([*decided.values(), *others], key=lambda event: event["time"] or 0, reverse=True)
        paged = [event for event in others if event["type"] in ALERT_TYPES and not has_window(event)]
        context = PageContext(
            engine.baseline,
            engine.status(),
            engine.novelty.certificate(),
            self._readings,
            paged={*firings, *(event["id"] for event in paged)},
            past_drifts=self._counts["drift"],
        )
        overview = {
            "decisions": [decided[firing.event.id] for firing in reversed(self._newest)],
            "alerts": [event for kind in ALERT_TYPES for event in events[kind][: render.ALERTS_SHOWN]],
        }
        episodes = {
            "drifts": events["drift"],
            "updates": events["drift_updated"],
            "cleared": events["drift_cleared"],
            "suspects": events["suspect"],
        }
        sections = [
            ("overview", render.section("overview", context, overview)),
            ("events", render.section("events", context, {"events": listed, "counts": self._counts, "asked": {}})),
            *([("library", render.section("library", context, {}))] if engine.system.decisions else []),
            ("drift", render.section("episodes", context, episodes)),
        ]
        sections += [
            (section_id(name), render.section("decision", context, values)) for name, values in studied.items()
        ]
        sections += [(section_id(event["id"]), self._other(context, event, events)) for event in paged]
        write_atomically(path, render.offline_file(context, self._source, sections).encode())

    def _read(self, engine: Engine) -> None:
        now = engine.status()
        counts = (now.samples, now.rejected, now.windows, now.covered)
        self._readings.append(Reading(now.samples + now.rejected, *counts, drifting=now.drift.state == "drift"))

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
        explanation = (
            searched[1] if searched else Finished.of(analysis.explain, baseline, self._settings, firing).result
        )
        values: dict[str, Any] = {"event": asdict(firing.event), "raw": raw if is_full else None}
        can_study = is_full and baseline.manifest.samples > 0
        if can_study and is_studied:
            values["search"] = Finished.of(search_afresh, baseline, self._settings, firing)
        if can_study and is_studied and (methods := methods_for(baseline.system)):
            values["attribution"] = Finished.of(attribute_firing, baseline, firing, methods[0])
        return values | {"explanation": explanation and asdict(explanation)}

    def _other(self, context: PageContext, event: dict[str, Any], events: dict[str, list[dict[str, Any]]]) -> Markup:
        if event["type"] != "drift":
            return render.section("other", context, {"event": event})
        drifted = self._drifted.get(event["id"])
        values = {
            "event": event,
            "updates": events["drift_updated"],
            "cleared": next((end for end in events["drift_cleared"] if end["drift_id"] == event["id"]), None),
            "shifts": Finished(shifts(context.baseline, drifted, event))
            if drifted is not None and len(drifted)
            else None,
        }
        return render.section("drift", context, values)
