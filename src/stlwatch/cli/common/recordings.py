"""A trace as a command's input. Commands import this when they run, since it is slow to load."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from stlwatch.cli.common import options
from stlwatch.cli.common.printing import counted, progress_bar
from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.baseline.learn import Recording, TooShortError, blank_baseline, learn_baseline, record
from stlwatch.monitor.inputs.formats.files import name_of
from stlwatch.monitor.inputs.formats.pipes import will_read_twice
from stlwatch.monitor.inputs.read import Findings, Piece, read_trace
from stlwatch.monitor.storage.baseline_files import save_baseline
from stlwatch.system import System


class TraceInput:
    def __init__(self, path: Path, system: System, columns: list[str] | None) -> None:
        self._path, self._system, self._columns = path, system, options.pairs(columns, "--column")
        self.findings = Findings()
        self._origin: list[str] = []

    def pieces(self) -> Iterator[Piece]:
        """The first is read now, so that a bad file fails before a baseline is learned or a file replaced."""
        self.findings = Findings()
        pieces = read_trace(self._path, self._system, self._columns, self.findings)
        if (first := next(pieces, None)) is None:
            notes = self.findings.notes
            raise InputError(
                f"{name_of(self._path)} " + (f"gives no sample: {'; '.join(notes)}" if notes else "has no records")
            )
        return chain(iter([first]), pieces)

    def recorded(self) -> Recording:
        recording = record(self._system, (batch for batch, _ in self.pieces()))
        if not len(recording.traffic):
            raise InputError(f"no record could be used; the first is {recording.first_problem}")
        return recording

    @contextmanager
    def own_baseline(self, search: dict[str, object]) -> Iterator[tuple[Baseline, Path]]:
        """Learned from the trace itself, in a file that lasts as long as the context."""
        will_read_twice(self._path)
        recording = self.recorded()
        settings = options.search_settings(SearchSettings(), {k: v for k, v in search.items() if k != "margin"})
        try:
            with progress_bar("No --baseline, so learning one from the trace") as progress:
                baseline = learn_baseline(self._system, recording, settings, progress)
            self._origin = [
                f"a baseline with {counted(len(baseline.anchors), 'anchor')} was learned from this trace; "
                "to judge drift, give --baseline one from a healthy run"
            ]
        except TooShortError as error:
            baseline = blank_baseline(self._system, recording, settings)
            self._origin = [f"too short to learn a baseline from, so its decisions are not explained: {error}"]
        with tempfile.TemporaryDirectory() as folder:
            save_baseline(baseline, file := Path(folder, "baseline.stlw"))
            yield baseline, file

    @property
    def notes(self) -> list[str]:
        return [*self.findings.notes, *self._origin]
