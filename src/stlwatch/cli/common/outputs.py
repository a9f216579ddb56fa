"""Where a replay's results go. The command imports this when it runs, since it is slow to load."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from stlwatch.api.monitor import Monitor
from stlwatch.cli.common.options import check_output
from stlwatch.errors import InputError
from stlwatch.monitor.core.baseline.provenance import SAMPLES, provenance_rows
from stlwatch.monitor.core.event_batch import EventBatch, Sink
from stlwatch.monitor.inputs.batches import Piece
from stlwatch.monitor.inputs.recordings import Recordings
from stlwatch.monitor.storage import schema
from stlwatch.monitor.storage.atomic import replacing
from stlwatch.monitor.storage.state_folder import StateFolder

if TYPE_CHECKING:
    from stlwatch.monitor.web.report import OfflineReport


@dataclass(frozen=True, slots=True)
class JsonLinesSink:
    file: BinaryIO

    def write(self, batch: EventBatch) -> None:
        self.file.write(batch.json_lines)


class Outputs:
    """The events' file, the report and the state folder, each only if it was asked for."""

    def __init__(self, events: Path | None, report: Path | None, state: Path | None) -> None:
        self.takes_stdout = str(events) == "-"
        self._events, self._report, self._state = None if self.takes_stdout else events, report, state
        self._offline: OfflineReport | None = None
        self._samples = hashlib.sha256()

    def check(self, *inputs: Path | None) -> None:
        """Before the work starts, not after it."""
        taken = set()
        for option, path in (("--state", self._state), ("--events", self._events), ("--report", self._report)):
            if path is None:
                continue
            if str(path) == "-" or path.resolve() in taken:
                raise InputError(f"{option} needs a path of its own, and {path} is not one; choose another name")
            taken.add(path.resolve())
        for file in filter(None, (self._events, self._report)):
            check_output(file, *inputs)
        if self._state:
            _check_new_folder(self._state)

    @contextmanager
    def sinks(self, monitor: Monitor, source: str) -> Iterator[list[Sink]]:
        """Only if the replay reaches its end is the events' file replaced, and the state folder finished."""
        sinks: list[Sink] = [JsonLinesSink(sys.stdout.buffer)] if self.takes_stdout else []
        engine, settings = monitor.engine, monitor.search
        with ExitStack() as stack:
            if self._state:
                with monitor.baseline.on_disk() as file:
                    state = StateFolder(self._state, engine, file, settings, may_resume=False)
                sinks.append(stack.enter_context(closing(state)))
            if self._events:
                sinks.append(JsonLinesSink(stack.enter_context(replacing(self._events))))
            if self._report:
                from stlwatch.monitor.web.report import OfflineReport

                self._offline = OfflineReport(engine, settings, source)
                sinks.append(self._offline)
            yield sinks
            if self._state:
                state.finish()

    def watch(self, pieces: Iterable[Piece]) -> Iterable[Piece]:
        return self._offline.watch(self._hashed(pieces)) if self._offline else pieces

    def write_report(self, monitor: Monitor, recordings: Recordings) -> None:
        if self._offline and self._report:
            provenance = {
                "stlwatch": version("stlwatch"),
                "model": monitor.system.hashes,
                "data": recordings.hashes() | {SAMPLES: self._samples.hexdigest()},
                "baseline": monitor.baseline.file_hash() or "learned from this trace",
                "settings": monitor.search.model_dump()
                | monitor.engine.settings.model_dump(exclude={"baseline_is_own"}),
            }
            self._offline.save(self._report, provenance_rows(provenance))

    def _hashed(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        for batch, share in pieces:
            self._samples.update(batch.values.tobytes())
            yield batch, share


def _check_new_folder(folder: Path) -> None:
    schema.refuse_unfinished(folder)
    if (folder / schema.FILE).exists():
        raise InputError(f"{folder} holds the state of an earlier run; give a new folder")
    nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(
            f"cannot write {folder}: " + ("permission denied" if nearest.is_dir() else f"{nearest} is a file")
        )
