"""A baseline: what healthy traffic looks like, and the anchors that explain its decisions."""

import os
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from stlwatch.api.lines import counted
from stlwatch.api.results import Record
from stlwatch.errors import InputError, first_problem
from stlwatch.explainer.anchors.settings import LIBRARY_SIZE, MAX_ANCHORS, SearchSettings
from stlwatch.monitor.core.baseline import baseline as core
from stlwatch.monitor.core.baseline.learn import (
    BASELINE_FLEET,
    Progress,
    Recording,
    TooShortError,
    blank_baseline,
    learn_baseline,
    record,
    record_simulation,
)
from stlwatch.monitor.core.drift.status import trial_lines
from stlwatch.monitor.core.status import AnchorListing
from stlwatch.monitor.inputs.fields import reading
from stlwatch.monitor.inputs.formats.pipes import will_read_twice
from stlwatch.monitor.inputs.recordings import Recordings
from stlwatch.monitor.storage.baseline_files import default_baseline_path, fingerprint, load_baseline, save_baseline
from stlwatch.simulators.catalog import load_system
from stlwatch.system import System, file_hashes

Settings = TypeVar("Settings", bound=BaseModel)
SystemLike = System | str | os.PathLike[str]


def _unreported(share: float) -> None:
    pass


@dataclass(frozen=True, repr=False, eq=False)
class Baseline:
    """It comes from `learn`. Any number of monitors may share one."""

    core: core.Baseline
    notes: list[str] = field(default_factory=list)
    """What was done to the recordings, and what the baseline cannot be used for."""
    file: Path | None = None
    is_own: bool = False
    """It was learned from the very traffic that it is to judge."""

    @property
    def system(self) -> System:
        return self.core.system

    @property
    def anchors(self) -> list[Record]:
        """As `stlwatch anchors --json` lists them, the broadest first."""
        return [Record(AnchorListing.of(anchor).model_dump(mode="json")) for anchor in self.core.anchors]

    @property
    def provenance(self) -> Record:
        """The hashes of its model and data, its settings and stlwatch's version. What was not recorded is None."""
        return Record(self.core.manifest.origin())

    def write_rulebook(self, path: str | os.PathLike[str]) -> None:
        """As `stlwatch anchors --report` does: to an .html or an .md file."""
        from stlwatch.monitor.versions.rulebook_files import write_rulebook

        write_rulebook(self.core, Path(path), self.file_hash())

    def file_hash(self) -> dict[str, str]:
        return file_hashes([self.file] if self.file else [])

    def save(self, path: str | os.PathLike[str]) -> None:
        """For `Monitor(system, path)`, and for the commands' --baseline."""
        save_baseline(self.core, Path(path))

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """Its file, or one that lasts as long as the context."""
        with tempfile.TemporaryDirectory() as folder:
            if self.file is None:
                self.save(Path(folder, "baseline.stlw"))
            yield self.file or Path(folder, "baseline.stlw")

    @classmethod
    def of(cls, system: System, given: "Baseline | str | os.PathLike[str] | None") -> "Baseline":
        """For a monitor of this system. The last few are kept, so that a second monitor starts at once."""
        if isinstance(given, Baseline) and given.system is system:
            return given
        if not isinstance(given, Baseline | str | os.PathLike | None):
            raise InputError(f"the baseline is a {type(given).__name__}; give what learn returned, its path, or None")
        source: object = given
        if isinstance(given, str | os.PathLike) and os.path.exists(given):
            source = fingerprint(Path(given))
        for known_system, known_source, known in list(_recent):
            if known_system is system and known_source == source:
                return known
        if isinstance(given, Baseline):
            # As from a file, it is checked against this system's signals and model.
            with given.on_disk() as file:
                found = replace(given, core=load_baseline(system, file))
        elif given is not None:
            found = cls.load(system, given)
        elif system.file is None and system.can_reload and system.simulator:
            found = cls.default(system)
        else:
            found = cls(blank_baseline(system))
        _recent.append((system, source, found))
        return found

    @classmethod
    def load(cls, system: System, path: str | os.PathLike[str]) -> "Baseline":
        """It is refused if it was learned with other signals, or with a model that decides otherwise."""
        try:
            return cls(load_baseline(system, Path(path)), file=Path(path))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error

    @classmethod
    def default(cls, system: System, progress: Progress = _unreported) -> "Baseline":
        """Learned from the system's simulator once, and then taken from the cache."""
        path = default_baseline_path(system)
        with suppress(InputError):
            return cls.load(system, path)
        progress(0.0)
        save_baseline(learned := learn_baseline(system, record_simulation(system), SearchSettings(), progress), path)
        return cls(learned, file=path)

    @classmethod
    def own(cls, system: System, recordings: Recordings, settings: SearchSettings, progress: Progress) -> "Baseline":
        """For recordings that are then replayed with it. It explains their decisions, and cannot judge drift."""
        for path in recordings.paths:
            will_read_twice(path)
        recording = _recorded(system, recordings)
        try:
            learned = learn_baseline(system, recording, settings, progress)
        except TooShortError as error:
            loss = ", so its decisions are not explained" if system.decisions else ""
            note = f"too short to learn a baseline from{loss}: {error}"
            return cls(blank_baseline(system, recording, settings), [note], is_own=True)
        size = f" with {counted(len(learned.anchors), 'anchor')}" if system.decisions else ""
        note = f"a baseline{size} was learned from this trace; to judge drift, give --baseline one from a healthy run"
        return cls(learned, [note], is_own=True)

    def __repr__(self) -> str:
        return "\n".join([*baseline_lines(self.core), *self.notes])

    def _repr_html_(self) -> str:
        from stlwatch.api.notebook import baseline_html

        return baseline_html(self)


_recent: deque[tuple[System, object, Baseline]] = deque(maxlen=4)


def learn(
    system: SystemLike,
    recordings: Any = None,
    *,
    columns: Mapping[str, str] | None = None,
    time_format: str | None = None,
    anchors: int = LIBRARY_SIZE,
    simulate: Mapping[str, float] | None = None,
    progress: Progress = _unreported,
    **search: float,
) -> Baseline:
    """A baseline from healthy traffic: one recording or a list of them. With none, the system's simulator makes it.

    A recording is a path, a folder or a glob; a data frame; a dict of columns; or an array of (sample, signal).
    `anchors` is the most to learn. `simulate` may set the streams, steps and noise of the simulated fleet.
    `progress` is called with the share done. `search` are precision, risk, terms, budget and seed.
    """
    system, settings = system_of(system), validated(SearchSettings, search)
    if not 1 <= anchors <= MAX_ANCHORS:
        raise InputError(f"anchors is {anchors}; give 1 to {MAX_ANCHORS}")
    if recordings is None:
        if system.simulator is None:
            raise InputError(f"{system.name} has no simulator; give a healthy recording to learn from")
        plan = BASELINE_FLEET.model_dump() | {"seed": BASELINE_FLEET.seed + settings.seed, **(simulate or {})}
        recording, notes = record_simulation(system, validated(type(BASELINE_FLEET), plan)), []
    elif simulate:
        raise InputError(f"{next(iter(simulate))} is for a simulated fleet, so it cannot go with a recording")
    else:
        given = recordings if isinstance(recordings, Recordings) else Recordings(recordings)
        recording = _recorded(reading(system, columns, time_format), given)
        notes = [f"trace: {note}" for note in (*given.notes, *recording.notes)]
    if recording.first_problem:
        notes.append(
            f"{recording.rejected_rate:.2%} of the records were rejected; the first is {recording.first_problem}"
        )
    return Baseline(learn_baseline(system, recording, settings, progress, library_size=anchors), notes)


def baseline_lines(baseline: core.Baseline) -> list[str]:
    return [library_line(baseline.manifest), *trial_lines(baseline.drift, baseline.system)]


def library_line(manifest: core.Manifest) -> str:
    source, record = f"{manifest.samples:,} samples of {counted(manifest.streams, 'stream')}", manifest.record
    if not manifest.system.decisions:
        return f"A baseline of {counted(len(manifest.system.signals), 'signal')}, from {source}."
    if not manifest.anchors:
        return f"No anchor could be certified from {source}; each change of decision will get a local anchor."
    return (
        f"{counted(len(manifest.anchors), 'anchor')} from {source}: {record.covered:.1%} of held-out windows covered, "
        f"at a precision of {record.precision:.1%}. "
        f"They explain {record.firings_explained:.1%} of the changes of decision."
        + f" {counted(len(manifest.responses), 'response rule')}."
        * bool(manifest.responses)
    )


def system_of(system: SystemLike) -> System:
    if not isinstance(system, System | str | os.PathLike):
        raise InputError(
            f"the system is a {type(system).__name__}; give a System, a bundled one's name or a .toml file"
        )
    return system if isinstance(system, System) else load_system(os.fspath(system))


def validated(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(first_problem(error)) from error


def _recorded(system: System, recordings: Recordings) -> Recording:
    recording = record(system, (batch for batch, _ in recordings.pieces(system)))
    if not len(recording.traffic):
        raise InputError(f"no record could be used; the first is {recording.first_problem}")
    return replace(recording, hashes=recordings.hashes())
