"""The whole job in the caller's own process: samples in, events out."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import msgspec

from stlwatch.api.baseline import Baseline, SystemLike, system_of, validated
from stlwatch.api.results import Event, Events, Explanation, Status
from stlwatch.api.samples import Samples
from stlwatch.errors import InputError
from stlwatch.explainer.anchors.explainer import Explainer
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.settings import EngineSettings, Evaluator
from stlwatch.monitor.inputs.batches import Piece
from stlwatch.monitor.inputs.fields import reading
from stlwatch.monitor.inputs.recordings import Recordings
from stlwatch.monitor.replay import replay, searcher

MOST_NOTES = 100


class Monitor:
    """Watches a system's streams for changes of decision, failed requirements and drift. It is for one thread.

    `baseline` comes from `learn`, or is the path of one that was saved. With none, a bundled system has its default
    one; any other is watched for decisions and requirements, but not for drift. Healthy traffic raises at most about
    one drift event in `false_alarm_every` samples. `search` are precision, risk, margin, terms, budget and seed.

    >>> from stlwatch import System
    >>> tank = System(signals={"level": "m"}, period=1, requirements={"no-overflow": "level < 3"})
    >>> monitor = Monitor(tank)
    >>> [event.requirement for level in (2.5, 3.5) for event in monitor.step({"level": level})]
    ['no-overflow']
    """

    def __init__(
        self,
        system: SystemLike,
        baseline: Baseline | str | os.PathLike[str] | None = None,
        *,
        false_alarm_every: float | None = None,
        engine: Evaluator = "batched",
        **search: float,
    ) -> None:
        self.system = system_of(system)
        self.baseline = Baseline.of(self.system, baseline)
        rarity = {} if false_alarm_every is None else {"false_alarm_every": false_alarm_every}
        settings = validated(EngineSettings, {"engine": engine, "baseline_is_own": self.baseline.is_own, **rarity})
        self.search = validated(SearchSettings, self.baseline.core.manifest.settings.model_dump() | search)
        self.engine = Engine(self.baseline.core, settings)
        self._samples = Samples(self.system)
        self._counts: Counter[str] = Counter()
        self._notes: dict[str, None] = {}

    def step(self, sample: Any, stream: str | int | None = None, time: Any = None, decision: object = None) -> Events:
        """The events of one sample: a dict of the signals, or their values in the system's order.

        `stream` names the run or machine, and is "main" by default. `time` is seconds or a datetime, by default a
        period after the stream's last. `decision` is what the real controller did. A dict may also hold these three.
        """
        return Events.of(self._counted(self.engine.feed(self._samples.batch(sample, stream, time, decision))))

    def feed(
        self, recordings: Any, *, columns: Mapping[str, str] | None = None, time_format: str | None = None
    ) -> Events:
        """The events of a recording, or of a list of them. Its streams go on from where earlier calls left them.

        A recording is a path, a folder or a glob; a data frame; a dict of columns; or an array of (sample, signal).
        """
        given, events = Recordings(recordings), Events()
        for batch, _ in given.pieces(reading(self.system, columns, time_format), self._samples.timed):
            events += Events.of(self._counted(self.engine.feed(batch)))
        self.note(given.notes)
        return events

    def flush(self) -> Events:
        """Ends the samples that still wait for a later reading, as those of a resampled stream do."""
        return Events.of(self._counted(self.engine.flush()))

    def explain(self, event: Event, prove: bool = False) -> Explanation:
        """Why a decision changed. `prove` adds a box of inputs within which the network is proved to decide so.

        It leaves the monitor as it was, and works for as long as you hold the event.
        """
        if not isinstance(event, Event):
            raise InputError(f"give one of the events that step or feed returned, not a {type(event).__name__}")
        if (firing := event._firing) is None:
            raise InputError(f"this {event.type} event is not about a decision; those of type decision are explained")
        if firing.window.shape[1] != len(self.system.signals) or event.decision not in self.system.decisions:
            raise InputError(f"the event {event.id} is not from a monitor of {self.system.name}")
        found, _ = firing.explain(self._explainer, prove=prove)
        explanation = Explanation(msgspec.json.decode(msgspec.json.encode(firing.explained_by(found))))
        explanation._drawn = (
            found,
            self.system.with_derived(firing.samples(self.system.window)),
            self.system.all_signals,
        )
        return explanation

    def status(self) -> Status:
        notes = [*self._notes, *(self.baseline.notes if self.baseline.is_own else ()), *self.engine.streams.notes()]
        return Status(self.engine.status().model_dump(mode="json"), notes=notes, events=dict(self._counts))

    def replay(self, pieces: Iterable[Piece], searches: int | None = 0, workers: int = 1) -> Iterator[EventBatch]:
        """For the commands: a whole recording as batches of events, with so many searches spread over it, or all."""
        with ExitStack() as stack:
            file = stack.enter_context(self.baseline.on_disk()) if workers > 1 else None
            search = stack.enter_context(searcher(self.baseline.core, file, self.search, workers))
            allowed = searches if self.baseline.core.manifest.samples else 0
            yield from map(self._counted, replay(self.engine, pieces, search, allowed))

    def note(self, notes: Iterable[str]) -> None:
        """What was done to a recording, for the status. The newest are kept."""
        self._notes = dict.fromkeys([*self._notes, *notes][-MOST_NOTES:])

    def __repr__(self) -> str:
        return f"Monitor of {self.system.name}\n{self.status()!r}"

    @cached_property
    def _explainer(self) -> Explainer:
        return self.baseline.core.explainer(self.search)

    def _counted(self, batch: EventBatch) -> EventBatch:
        if batch.events:
            self._counts.update(event.type for event in batch.events)
        return batch
