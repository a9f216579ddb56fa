"""A trace as a command's input. Commands import this when they run, since it is slow to load."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stlwatch.cli.common import options
from stlwatch.cli.common.printing import counted, progress_bar
from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.baseline.learn import Recording, TooShortError, blank_baseline, learn_baseline, record
from stlwatch.monitor.inputs.formats.pipes import will_read_twice
from stlwatch.monitor.inputs.read import Findings, Piece
from stlwatch.monitor.inputs.recordings import Recordings
from stlwatch.monitor.storage.baseline_files import save_baseline
from stlwatch.system import System


class TraceInput:
    def __init__(self, paths: list[Path], system: System) -> None:
        self.recordings, self._system = Recordings(paths), system
        self._origin: list[str] = []

    def pieces(self) -> Iterator[Piece]:
        return self.recordings.pieces(self._system)

    @property
    def findings(self) -> Findings:
        return self.recordings.findings

    def recorded(self) -> Recording:
        recording = record(self._system, (batch for batch, _ in self.pieces()))
        if not len(recording.traffic):
            raise InputError(f"no record could be used; the first is {recording.first_problem}")
        return recording

    @contextmanager
    def own_baseline(self, search: dict[str, object]) -> Iterator[tuple[Baseline, Path]]:
        """Learned from the trace itself, in a file that lasts as long as the context."""
        for path in self.recordings.paths:
            will_read_twice(path)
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
