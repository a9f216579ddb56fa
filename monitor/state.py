"""An engine tied to a state folder: what it reports is stored, and it resumes from its last checkpoint."""

import sqlite3
from collections import deque
from contextlib import closing
from pathlib import Path

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.adapters.baselines import fingerprint, load_baseline, read_manifest, write_atomically
from stlwatch.monitor.adapters.journal import DRIFTED_SAMPLES_KEPT, Checkpoint, Journal, Run
from stlwatch.monitor.core.baseline import Baseline
from stlwatch.monitor.core.engine import Engine, Report
from stlwatch.monitor.core.traffic import Traffic
from stlwatch.simulators.catalog import load_system


class State:
    """The one writer of a folder."""

    def __init__(
        self,
        folder: Path,
        engine: Engine,
        baseline_file: Path,
        search: SearchSettings,
        may_resume: bool = True,
    ) -> None:
        self.engine, self.journal = engine, Journal(folder, create=True)
        self._lock = _lock(folder)
        self.baseline_file = folder / f"baseline-{fingerprint(baseline_file)}.stlw"
        self.run = Run(
            system=engine.system.source,
            baseline=self.baseline_file.name,
            engine=engine.settings,
            search=search,
        )
        self._drifted: deque[Traffic] = deque()
        earlier = self.journal.checkpoint()
        if earlier and not may_resume:
            raise InputError(f"{folder} holds the state of an earlier run; give a new folder")
        if earlier:
            self._resume(earlier)
        if not self.baseline_file.exists():
            write_atomically(self.baseline_file, baseline_file.read_bytes())
        self._saved_episode = self._pending_episode = self._episode()

    def store(self, report: Report) -> None:
        self.journal.append(report.events, report.firings)
        if self._episode() != self._pending_episode:
            self._drifted.clear()
            self._pending_episode = self._episode()
        self._drifted += report.drifted if self._pending_episode else []
        while len(self._drifted) > 1 and sum(map(len, self._drifted)) > DRIFTED_SAMPLES_KEPT:
            self._drifted.popleft()

    def save(self, offsets: dict[str, int] | None = None) -> None:
        self.run.offsets |= offsets or {}
        episode = self._episode()
        checkpoint = Checkpoint(self.run, self.engine.snapshot())
        self.journal.save(
            checkpoint, self._drifted, drift_goes_on=episode is not None and episode == self._saved_episode
        )
        self._drifted.clear()
        self._saved_episode = episode

    def close(self) -> None:
        self.journal.close()
        self._lock.close()

    def _episode(self) -> str | None:
        episode = self.engine.drift.episodes.get("baseline")
        return episode.id if episode else None

    def _resume(self, earlier: Checkpoint) -> None:
        self.run.offsets = earlier.run.offsets
        if earlier.run.baseline == self.run.baseline:
            self.engine.restore(earlier.snapshot)
            return
        old = read_manifest(self.journal.folder / earlier.run.baseline).system
        if old.differences(self.engine.baseline.manifest.system):
            raise InputError(f"{self.journal.folder} holds the state of another system, {old.name}; use a new folder")
        self.journal.append(self.engine.carry_over(earlier.snapshot))


def stored_baseline(journal: Journal) -> tuple[Baseline, Run]:
    checkpoint = _last_checkpoint(journal)
    return load_baseline(load_system(checkpoint.run.system), journal.folder / checkpoint.run.baseline), checkpoint.run


def stored_engine(folder: Path) -> Engine:
    """The engine as it was at the folder's last checkpoint."""
    with closing(Journal(folder)) as journal:
        baseline, run = stored_baseline(journal)
        engine = Engine(baseline, run.engine)
        engine.restore(_last_checkpoint(journal).snapshot)
    return engine


def _last_checkpoint(journal: Journal) -> Checkpoint:
    if checkpoint := journal.checkpoint():
        return checkpoint
    raise InputError(f"{journal.folder} has no checkpoint yet; let the run go on for a moment")


def _lock(folder: Path) -> sqlite3.Connection:
    """Held until it is closed, or the process dies."""
    lock = sqlite3.connect(folder / "lock", timeout=0, check_same_thread=False)
    try:
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        raise InputError(f"another stlwatch is writing to {folder}; give each its own --state") from error
    return lock
