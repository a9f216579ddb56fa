"""An engine tied to a state folder: what it reports is stored, and it resumes from its last checkpoint."""

import sqlite3
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.accept import accept
from stlwatch.monitor.core.baseline.baseline import Baseline, Outline
from stlwatch.monitor.core.baseline.learn import Progress
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.events import Event
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.storage import schema
from stlwatch.monitor.storage.baseline_files import (
    fingerprint,
    load_baseline,
    read_manifest,
    save_baseline,
    write_atomically,
)
from stlwatch.monitor.storage.checkpoint import Checkpoint, GroupState, PendingWork
from stlwatch.monitor.storage.event_store import DRIFTED_SAMPLES_KEPT, EventStore, Retention, Run, Save
from stlwatch.monitor.storage.history import History
from stlwatch.simulators.catalog import load_system

GroupOf = Callable[[list[str]], GroupState]
"""From the names of the engine's streams."""


class StateFolder:
    """The one writer of a folder."""

    def __init__(
        self, folder: Path, engine: Engine, baseline_file: Path, search: SearchSettings, may_resume: bool = True
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = _lock(folder)
        schema.refuse_unfinished(folder)
        if not may_resume:
            if (folder / schema.FILE).exists():
                raise InputError(f"{folder} holds the state of an earlier run; give a new folder")
            (folder / schema.UNFINISHED).touch()
        self.engine, self.event_store = engine, EventStore(folder, writing=True)
        self.history = History(engine.system, folder / "episodes")
        self.history.follow(engine)
        self.given_baseline = keep_baseline(folder, baseline_file)
        self.run = Run(system=engine.system.source, baseline=self.given_baseline, engine=engine.settings, search=search)
        self._drifted: deque[Traffic] = deque()
        self._saved_episode = self._pending_episode = self._episode()

    @property
    def baseline_file(self) -> Path:
        return self.event_store.folder / self.run.baseline

    def resume(self) -> tuple[Checkpoint | None, Sequence[Event]]:
        """Goes back to the last checkpoint, in a new engine. Returns that checkpoint, and the events of doing so."""
        folder, (run, checkpoint) = self.event_store.folder, self.event_store.checkpoint() or (None, None)
        same_baseline = run is not None and self.given_baseline in (run.baseline, *run.replaces)
        if run and same_baseline:
            self._use_baseline(run.baseline, run.replaces)
        else:
            self._use_baseline(self.given_baseline, [])
            if run and (old := read_manifest(folder / run.baseline).system).differences(Outline.of(self.engine.system)):
                raise InputError(f"{folder} holds the state of another system, {old.name}; use a new folder")
        events = self.engine.restore(checkpoint.engine, same_baseline) if checkpoint else ()
        self.run.offsets = run.offsets if run else {}
        self._drifted.clear()
        self._saved_episode = self._pending_episode = self._episode()
        return checkpoint, events

    def switch_baseline(self, name: str, replaces: list[str]) -> Sequence[Event]:
        """To a file in the folder. Streams go on, and the old baseline's episodes end."""
        snapshot = self.engine.snapshot()
        self._use_baseline(name, replaces)
        return self.engine.restore(snapshot, same_baseline=False)

    def write(self, batch: EventBatch) -> None:
        self.event_store.write(batch)
        self.keep_drifted(batch)

    def save(self) -> None:
        self.event_store.save(self.capture(), Retention())

    def finish(self) -> None:
        """A run that cannot be resumed has reached its end, so its folder may be read."""
        self.save()
        (self.event_store.folder / schema.UNFINISHED).unlink()

    def keep_drifted(self, batch: EventBatch) -> None:
        """Keeps the samples that a new baseline would be learned from, and those that an episode's page draws."""
        self.history.write(batch)
        if self._episode() != self._pending_episode:
            self._drifted.clear()
            self._pending_episode = self._episode()
        self._drifted += batch.drifted if self._pending_episode else []
        excess = sum(map(len, self._drifted)) - DRIFTED_SAMPLES_KEPT
        while len(self._drifted) > 1 and excess > 0:
            excess -= len(self._drifted.popleft())

    def capture(
        self, events: EventBatch | None = None, pending: PendingWork | None = None, group: GroupOf | None = None
    ) -> Save:
        """A copy, which another thread may save. `events` are stored with the checkpoint, or not at all."""
        episode, drifted, snapshot = self._episode(), list(self._drifted), self.engine.snapshot()
        goes_on = episode is not None and episode == self._saved_episode
        self._drifted.clear()
        self._saved_episode = episode
        system, in_group = self.engine.baseline.manifest.system, group(snapshot.streams.names) if group else None
        checkpoint = Checkpoint(snapshot, self.run.baseline, system, pending or PendingWork(), in_group)
        return Save(self.run.model_copy(deep=True), checkpoint, events or EventBatch([]), drifted, goes_on)

    def close(self) -> None:
        self.event_store.close()
        self._lock.close()

    def _episode(self) -> str | None:
        episode = self.engine.drift.oldest_episode
        return episode.id if episode else None

    def _use_baseline(self, name: str, replaces: list[str]) -> None:
        baseline = self.engine.baseline
        if name != self.run.baseline:
            baseline = load_baseline(baseline.system, self.event_store.folder / name)
        self.engine = self.history.follow(Engine(baseline, self.engine.settings))
        self.run.baseline, self.run.replaces = name, replaces


def keep_baseline(folder: Path, file: Path) -> str:
    """Copies it into a state folder. Its name there says what is in it, so instances can compare names."""
    copy = folder / f"baseline-{fingerprint(file)}.stlw"
    if not copy.exists():
        write_atomically(copy, file.read_bytes())
    return copy.name


def stored_baseline(event_store: EventStore) -> tuple[Baseline, Run, Checkpoint]:
    if not (stored := event_store.checkpoint()):
        raise InputError(f"{event_store.folder} has no checkpoint yet; let the run go on for a moment")
    return load_baseline(load_system(stored[0].system), event_store.folder / stored[0].baseline), *stored


def stored_engine(folder: Path) -> Engine:
    """The engine as it was at the folder's last checkpoint."""
    with closing(EventStore(folder)) as event_store:
        baseline, run, checkpoint = stored_baseline(event_store)
    engine = Engine(baseline, run.engine)
    engine.restore(checkpoint.engine)
    return engine


def write_accepted(folder: Path, out: Path, progress: Progress = lambda _: None) -> tuple[Engine, Baseline]:
    """A new baseline from what the folder's run has learned; and the engine that it came from."""
    engine = stored_engine(folder)
    with closing(EventStore(folder)) as event_store:
        drifted = event_store.drifted()
    save_baseline(baseline := accept(engine, drifted, progress), out)
    return engine, baseline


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
