"""What the pages draw and no event holds: the newest samples, and an excerpt of each drift episode's."""

import hashlib
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.core.drift.events import DriftCleared, DriftReport
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.events import Placed
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.watchers.watcher import Watcher
from stlwatch.monitor.storage.atomic import replacing
from stlwatch.signals import Floats, Ints
from stlwatch.system import System

MOST_SAMPLES, MOST_CELLS = 250_000, 1 << 22
MOST_NAMES = 200_000
MOST_EXCERPTS = 100
BEFORE, AFTER, LONGEST = 100, 150, 600
"""An excerpt's samples before the onset, after the alarm, and in all."""
DRIFTED_ROWS = 1000
STREAMS_TRIED = 8


@dataclass(frozen=True, slots=True)
class Trace:
    """One stream's samples since its clock last stepped back, the oldest first."""

    times: Floats
    values: Floats
    decisions: Ints


class RecentSamples(Watcher):
    """A ring of the newest samples of all streams. It raises no event, and is in no checkpoint."""

    def __init__(self, system: System) -> None:
        width = len(system.signals)
        self.capacity, self.count = min(MOST_SAMPLES, MOST_CELLS // width), 0
        self._keys, self._decisions = np.zeros((2, self.capacity), np.int64)
        self._times, self._values = np.zeros(self.capacity), np.zeros((self.capacity, width))
        self._heard: dict[str, float] = {}

    def observe(self, step: Step) -> list[Placed]:
        batch, rows, places = step.batch, step.arrivals.rows[-self.capacity :], step.arrivals.places[-self.capacity :]
        ring, streams = np.arange(self.count, self.count + len(rows)) % self.capacity, batch.streams[rows]
        present = np.flatnonzero(np.bincount(streams))
        names, keys = [batch.names[at] for at in present.tolist()], np.zeros(len(batch.names), np.int64)
        keys[present] = list(map(hash, names))
        self._keys[ring], self._times[ring] = keys[streams], batch.times[rows]
        self._values[ring] = step.traffic.values[places, : self._values.shape[1]]
        self._decisions[ring] = step.traffic.decisions[places]
        self.count += len(rows)
        self._heard.update(dict.fromkeys(names, time.monotonic()))
        if len(self._heard) > 2 * MOST_NAMES:
            self._heard = {name: self._heard[name] for name in self.streams()[:MOST_NAMES]}
        return []

    def streams(self, seconds: float = np.inf) -> list[str]:
        """Those that have sent a sample within so many seconds, the latest first."""
        earliest = time.monotonic() - seconds
        names = [name for name, heard in reversed(self._heard.items()) if heard >= earliest]
        return sorted(names, key=self._heard.__getitem__, reverse=True)

    def trace(self, stream: str, most: int = MOST_SAMPLES) -> Trace:
        places = self._places([stream])[-most:]
        places = places[np.flatnonzero(np.diff(self._times[places], prepend=np.inf) <= 0).max(initial=0) :]
        return Trace(self._times[places], self._values[places], self._decisions[places])

    def values_since(self, streams: Collection[str], since: float, most: int) -> Floats:
        places = (places := self._places(streams))[self._times[places] >= since]
        return self._values[places[:: 1 + len(places) // most]]

    def _places(self, streams: Collection[str]) -> Ints:
        places = np.flatnonzero(np.isin(self._keys[: self.count], list(map(hash, streams))))
        return np.roll(places, -places.searchsorted(self.count % self.capacity))


class Excerpt(msgspec.Struct, frozen=True):
    """One affected stream around an episode's onset, and a sample of all the affected ones since."""

    noticed: float
    """When it was flagged, by this machine's clock."""
    stream: str
    times: list[float]
    values: list[list[float]]
    drifted: list[list[float]]
    format: Literal[1] = 1


@dataclass(slots=True)
class _Growing:
    report: DriftReport
    flagged: float
    began_at_count: int
    due_at_count: int


class History:
    """For the engine's thread. With a folder, excerpts outlast the process."""

    def __init__(self, system: System, folder: Path | None = None) -> None:
        self.recent, self._folder = RecentSamples(system), folder
        self._excerpts: dict[str, Excerpt] = {}
        self._growing: dict[str, _Growing] = {}

    def follow(self, engine: Engine) -> Engine:
        engine.watchers.append(self.recent)
        return engine

    def write(self, batch: EventBatch) -> None:
        """An excerpt is taken at the alarm, again each time that the samples since have doubled, and at the end."""
        count, ended = self.recent.count, []
        for event in batch.of_types(("drift", "drift_updated", "drift_cleared")):
            if isinstance(event, DriftCleared):
                ended.append(event.drift_id)
            elif isinstance(event, DriftReport) and event.streams and event.time is not None:
                if event.type == "drift":
                    self._growing[event.id] = _Growing(event, event.time, count, count)
                elif growing := self._growing.get(getattr(event, "drift_id", "")):
                    growing.report, growing.due_at_count = event, count
        for name, growing in list(self._growing.items()):
            if count >= growing.due_at_count or name in ended:
                self._take(name, growing)
                growing.due_at_count = count + max(8, count - growing.began_at_count)
            if name in ended or growing.due_at_count - growing.began_at_count > self.recent.capacity:
                del self._growing[name]

    def excerpt(self, drift_id: str) -> Excerpt | None:
        if drift_id not in self._excerpts and self._folder:
            with suppress(OSError, msgspec.MsgspecError):
                return msgspec.json.decode(_file(self._folder, drift_id).read_bytes(), type=Excerpt)
        return self._excerpts.get(drift_id)

    def _take(self, name: str, growing: _Growing) -> None:
        report, earlier = growing.report, self.excerpt(name)
        since = growing.flagged if report.since is None else report.since
        traces = {stream: self.recent.trace(stream) for stream in report.streams[:STREAMS_TRIED]}
        stream = max(traces, key=lambda each: min(AFTER // 5, int((traces[each].times >= since).sum())))
        trace = traces[stream]
        onset, alarm = trace.times.searchsorted([since, growing.flagged]).tolist()
        kept = slice(max(0, onset - BEFORE, alarm + AFTER - LONGEST), alarm + AFTER)
        # After a restart, the ring may hold less than the stored excerpt does.
        if len(times := trace.times[kept]) < max(1, len(earlier.times) if earlier and earlier.stream == stream else 0):
            return
        drifted = self.recent.values_since(report.streams, since, DRIFTED_ROWS)
        noticed = earlier.noticed if earlier else time.time()
        excerpt = Excerpt(noticed, stream, times.tolist(), trace.values[kept].tolist(), drifted.tolist())
        self._excerpts[name] = excerpt
        if len(self._excerpts) > MOST_EXCERPTS:
            del self._excerpts[next(iter(self._excerpts))]
        # A picture is not worth stopping the monitor for.
        with suppress(OSError, InputError):
            if self._folder:
                self._folder.mkdir(exist_ok=True)
                with replacing(_file(self._folder, name)) as file:
                    file.write(msgspec.json.encode(excerpt))
                for old in sorted(self._folder.glob("*.json"), key=lambda path: path.stat().st_mtime)[:-MOST_EXCERPTS]:
                    old.unlink()


def _file(folder: Path, drift_id: str) -> Path:
    return folder / f"{hashlib.sha256(drift_id.encode()).hexdigest()[:16]}.json"
