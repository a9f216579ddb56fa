"""An engine tied to a state folder: what it reports is stored, and it resumes from its last checkpoint."""

import sqlite3
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.accept import accept
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.baseline.learn import Progress
from stlwatch.monitor.core.engine import Engine, Report
from stlwatch.monitor.core.events import Event
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.storage.baseline_files import (
    fingerprint,
    load_baseline,
    read_manifest,
    save_baseline,
    write_atomically,
)
from stlwatch.monitor.storage.event_store import DRIFTED_SAMPLES_KEPT, Checkpoint, EventStore, Retention, Run
from stlwatch.simulators.catalog import load_system


class StateFolder:
    """The one writer of a folder."""

    def __init__(
        self, folder: Path, engine: Engine, baseline_file: Path, search: SearchSettings, may_resume: bool = True
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = _lock(folder)
        self.engine, self.event_store = engine, EventStore(folder, writing=True)
        self.given_baseline = keep_baseline(folder, baseline_file)
        self.run = Run(system=engine.system.source, baseline=self.given_baseline, engine=engine.settings, search=search)
        self._drifted: deque[Traffic] = deque()
        if not may_resume and self.event_store.checkpoint():
            raise InputError(f"{folder} holds the state of an earlier run; give a new folder")
        self._saved_episode = self._pending_episode = self._episode()

    @property
    def baseline_file(self) -> Path:
        return self.event_store.folder / self.run.baseline

    def resume(self) -> tuple[dict[str, Any], list[Event]]:
        """Goes back to the last checkpoint, in a new engine. Returns its snapshot, and the events of doing so."""
        earlier, events = self.event_store.checkpoint(), []
        if earlier and self.given_baseline in (earlier.run.baseline, *earlier.run.replaces):
            self._use_baseline(earlier.run.baseline, earlier.run.replaces)
            self.engine.restore(earlier.snapshot)
        else:
            self._use_baseline(self.given_baseline, [])
            if earlier:
                old = read_manifest(self.event_store.folder / earlier.run.baseline).system
                if old.differences(self.engine.baseline.manifest.system):
                    raise InputError(
                        f"{self.event_store.folder} holds the state of another system, {old.name}; use a new folder"
                    )
                events = self.engine.carry_over(earlier.snapshot)
        self.run.offsets = earlier.run.offsets if earlier else {}
        self._drifted.clear()
        self._saved_episode = self._pending_episode = self._episode()
        return earlier.snapshot if earlier else {}, events

    def switch_baseline(self, name: str, replaces: list[str]) -> list[Event]:
        """To a file in the folder. Streams go on, and the old baseline's episodes end."""
        snapshot = self.engine.snapshot()
        self._use_baseline(name, replaces)
        return self.engine.carry_over(snapshot)

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._use_baseline(self.run.baseline, self.run.replaces)
        self.engine.restore(snapshot)

    def store(self, report: Report) -> None:
        self.event_store.append(report.events, report.firings)
        self.note(report)

    def save(self) -> None:
        self.event_store.save(self.capture(), Retention())

    def note(self, report: Report) -> None:
        """Keeps the samples that a new baseline would be learned from."""
        if self._episode() != self._pending_episode:
            self._drifted.clear()
            self._pending_episode = self._episode()
        self._drifted += report.drifted if self._pending_episode else []
        excess = sum(map(len, self._drifted)) - DRIFTED_SAMPLES_KEPT
        while len(self._drifted) > 1 and excess > 0:
            excess -= len(self._drifted.popleft())

    def capture(self, extra: dict[str, Any] | None = None, events: Sequence[Event] = ()) -> Checkpoint:
        """A copy, which another thread may save."""
        episode, drifted = self._episode(), list(self._drifted)
        goes_on = episode is not None and episode == self._saved_episode
        self._drifted.clear()
        self._saved_episode = episode
        return Checkpoint(
            self.run.model_copy(deep=True), self.engine.snapshot() | (extra or {}), drifted, goes_on, events
        )

    def close(self) -> None:
        self.event_store.close()
        self._lock.close()

    def _episode(self) -> str | None:
        episode = self.engine.drift.episodes.get("baseline")
        return episode.id if episode else None

    def _use_baseline(self, name: str, replaces: list[str]) -> None:
        baseline = self.engine.baseline
        if name != self.run.baseline:
            baseline = load_baseline(baseline.system, self.event_store.folder / name)
        self.engine = Engine(baseline, self.engine.settings)
        self.run.baseline, self.run.replaces = name, replaces


def keep_baseline(folder: Path, file: Path) -> str:
    """Copies it into a state folder. Its name there says what is in it, so instances can compare names."""
    copy = folder / f"baseline-{fingerprint(file)}.stlw"
    if not copy.exists():
        write_atomically(copy, file.read_bytes())
    return copy.name


def stored_baseline(event_store: EventStore) -> tuple[Baseline, Run]:
    checkpoint = _last_checkpoint(event_store)
    return load_baseline(
        load_system(checkpoint.run.system), event_store.folder / checkpoint.run.baseline
    ), checkpoint.run


def stored_engine(folder: Path) -> Engine:
    """The engine as it was at the folder's last checkpoint."""
    with closing(EventStore(folder)) as event_store:
        baseline, run = stored_baseline(event_store)
        engine = Engine(baseline, run.engine)
        engine.restore(_last_checkpoint(event_store).snapshot)
    return engine


def write_accepted(folder: Path, out: Path, progress: Progress = lambda _: None) -> tuple[Engine, Baseline]:
    """A new baseline from what the folder's run has learned; and the engine that it came from."""
    engine = stored_engine(folder)
    with closing(EventStore(folder)) as event_store:
        drifted = event_store.drifted()
    save_baseline(baseline := accept(engine, drifted, progress), out)
    return engine, baseline


def _last_checkpoint(event_store: EventStore) -> Checkpoint:
    if checkpoint := event_store.checkpoint():
        return checkpoint
    raise InputError(f"{event_store.folder} has no checkpoint yet; let the run go on for a moment")


def _lock(folder: Path) -> sqlite3.Connection:
    """Held until it is closed, or the process dies."""
    lock = sqlite3.connect(folder / "lock", timeout=0, check_same_thread=False)
    try:
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise InputError(f"another stlwatch is writing to {folder}; give each its own --state") from error
    return lock
