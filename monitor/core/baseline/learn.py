"""From healthy traffic to a baseline."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.cover_firings import grow_responses
from stlwatch.explainer.anchors.grow_library import grow_library
from stlwatch.explainer.anchors.population import Population
from stlwatch.explainer.anchors.search_data import SearchData
from stlwatch.explainer.anchors.settings import LIBRARY_SIZE, SearchSettings
from stlwatch.explainer.formulas.verdicts import any_rule
from stlwatch.explainer.regions.novelty import Regions
from stlwatch.monitor.core.baseline.baseline import Baseline, LibraryRecord, Manifest, Outline
from stlwatch.monitor.core.baseline.provenance import Provenance
from stlwatch.monitor.core.batch import NOT_REPORTED, Batch
from stlwatch.monitor.core.drift.fitting import fit_drift
from stlwatch.monitor.core.requirements.online import compile_requirements
from stlwatch.monitor.core.search_data import search_data_of
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.core.streams.traffic import ENOUGH_STREAMS, Traffic
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.monitor.core.watchers.responses import deadline_miss_rate
from stlwatch.signals import Floats, Windows
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet
from stlwatch.system import System

# A seed that users are unlikely to give `simulate`, so that their fleets are fresh.
BASELINE_FLEET = FleetPlan(streams=4000, steps=60, seed=0x57A7C4)
MOST_SAMPLES, MOST_VALUES = 500_000, 11_000_000
"""Whichever keeps more. Rules for rare changes need many streams, and a narrow system can afford them."""
LEAST_WINDOWS = 8
Progress = Callable[[float], None]


class TooShortError(InputError):
    """A recording has too few windows to learn from."""


@dataclass(frozen=True, slots=True)
class Recording:
    traffic: Traffic
    rejected_rate: float = 0.0
    mismatch_rate: float = 0.0
    first_problem: str | None = None
    notes: Sequence[str] = ()
    simulated: FleetPlan | None = None
    hashes: Mapping[str, str] = field(default_factory=dict)
    """Of the files that it was read from."""


def record(system: System, batches: Iterable[Batch]) -> Recording:
    """The accepted samples. Of a long recording, a fair share of the streams is kept, or of their stretches."""
    # A faulty requirement is reported now, not when the baseline is first used.
    compile_requirements(system)
    streams, parts = Streams(system), []
    reported = mismatched = 0
    share, most = 1.0, max(MOST_SAMPLES, min(3 * MOST_SAMPLES, MOST_VALUES // len(system.all_signals)))
    for arrivals in streams.read(batches):
        said, accepted = arrivals.batch.reported[arrivals.rows], arrivals.accepted()
        reported += int((said != NOT_REPORTED).sum())
        mismatched += int(((said != NOT_REPORTED) & (said != accepted.decisions)).sum())
        parts.append(_thinned(accepted, share))
        while sum(map(len, parts)) > most:
            share *= 0.8
            parts = [_thinned(part, share) for part in parts]
    if not parts:
        raise InputError("the recording has no samples")
    rates = streams.totals["rejected"] / max(1, streams.totals["readings"]), mismatched / max(1, reported)
    return Recording(Traffic.joined(parts), *rates, streams.first_problem, streams.notes())


def _thinned(traffic: Traffic, share: float) -> Traffic:
    stretch = traffic.ages // (MOST_SAMPLES // ENOUGH_STREAMS)
    mixed = (traffic.streams * 7919 + stretch).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return traffic[np.flatnonzero((mixed >> np.uint64(32)) < share * 2**32)]


def record_simulation(system: System, plan: FleetPlan = BASELINE_FLEET) -> Recording:
    return replace(record(system, [Batch.of_fleet(simulate_fleet(system, plan))]), simulated=plan)


def learn_baseline(
    system: System,
    recording: Recording,
    settings: SearchSettings,
    progress: Progress = lambda _: None,
    keep: Callable[[SearchData], Sequence[Anchor]] = lambda _: (),
    regions: Regions | None = None,
    library_size: int = LIBRARY_SIZE,
) -> Baseline:
    """`keep` names anchors to start from, and `regions` are recalibrated instead of learned anew."""
    traffic, length = recording.traffic, system.window
    to_fit, held_out_windows = tumbling_windows(system, traffic)
    if min(len(to_fit), len(held_out_windows)) < LEAST_WINDOWS:
        cause = f"; the first rejected record is {recording.first_problem}" if recording.first_problem else ""
        raise TooShortError(
            f"{len(traffic):,} usable samples hold only {len(to_fit) + len(held_out_windows)} separate windows of "
            f"{length} samples {system.period:g} s apart; record at least {max(128, 32 * length)} in a row{cause}"
        )
    anchors, responses = [], []
    if system.decisions:
        search_data = search_data_of(system, traffic, recording.simulated)
        anchors = grow_library(search_data, settings, keep(search_data), library_size, lambda at: progress(0.6 * at))
        responses = grow_responses(search_data, settings)
    drift = fit_drift(traffic, Library(system, anchors))
    progress(0.95)
    if regions is None:
        regions = Regions.learn(to_fit, held_out_windows, np.random.default_rng(settings.seed))
    else:
        regions = regions.calibrated(held_out_windows)
    fleet = recording.simulated.model_dump(include={"streams", "steps", "noise"}) if recording.simulated else {}
    manifest = Manifest(
        system=Outline.of(system),
        settings=settings,
        anchors=anchors,
        record=library_record(system, anchors, traffic.halves(length)[1]),
        responses=responses,
        deadline_miss_rate=deadline_miss_rate(system, responses, traffic),
        simulated=recording.simulated,
        provenance=Provenance.of(system, traffic, recording.hashes, settings, anchors=library_size, **fleet),
        streams=traffic.stream_count(),
        samples=len(traffic),
        rejected_rate=recording.rejected_rate,
        mismatch_rate=recording.mismatch_rate,
    )
    progress(1.0)
    return Baseline(system, manifest, traffic, drift, regions)


def blank_baseline(
    system: System, recording: Recording | None = None, settings: SearchSettings | None = None
) -> Baseline:
    """No anchors and no windows, so it can raise no drift. With it the engine still takes decisions."""
    width, settings = len(system.signals), settings or SearchSettings()
    zero = np.zeros(1, np.int64)
    recording = recording or Recording(Traffic(system.with_derived(np.zeros((1, width))), zero, zero, zero, zero))
    first, still = recording.traffic[np.array([0])], np.zeros((LEAST_WINDOWS, system.window, width))
    manifest = Manifest(
        system=Outline.of(system),
        settings=settings,
        anchors=[],
        record=LibraryRecord(covered=0, precision=0, firings_explained=0, firings_contradicted=0),
        streams=0,
        samples=0,
        rejected_rate=recording.rejected_rate,
        mismatch_rate=recording.mismatch_rate,
    )
    # With nothing held out, the regions are uncalibrated and judge nothing.
    regions = Regions.learn(still, still[:0], np.random.default_rng(settings.seed))
    return Baseline(system, manifest, first, None, regions)


def tumbling_windows(system: System, traffic: Traffic) -> tuple[Floats, Floats]:
    """The raw signals of the tumbling windows to fit on, and of those held out."""
    ends = traffic.tumbling_ends(system.window)
    windows = Windows(traffic.values, ends, system.window).stacked()[:, :, : len(system.signals)]
    held_out = traffic.held_out(system.window)[ends]
    return windows[~held_out], windows[held_out]


def library_record(system: System, anchors: Sequence[Anchor], population: Population) -> LibraryRecord:
    if not anchors:
        return LibraryRecord(covered=0, precision=0, firings_explained=0, firings_contradicted=0)
    library = Library(system, anchors)
    verdicts = library.verdicts(population.windows, population.previous)
    right = library.right(verdicts, population.decisions)
    covered, wrong, fired = any_rule(verdicts), any_rule(verdicts ^ right), population.decisions != population.previous
    return LibraryRecord(
        covered=covered.mean(),
        precision=(covered & ~wrong).sum() / max(1, covered.sum()),
        firings_explained=(fired & (library.cited(verdicts, population.decisions) >= 0)).sum() / max(1, fired.sum()),
        firings_contradicted=(fired & wrong).sum() / max(1, fired.sum()),
    )
