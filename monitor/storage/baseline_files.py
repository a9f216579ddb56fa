"""Baselines on disk."""

import hashlib
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from pydantic import ValidationError

from stlwatch.errors import InputError, first_problem
from stlwatch.explainer.anchors.anchor import screen_of
from stlwatch.explainer.regions.novelty import Regions
from stlwatch.explainer.regions.tree import Tree
from stlwatch.monitor.core.baseline.baseline import Baseline, Manifest, Outline
from stlwatch.monitor.core.baseline.learn import BASELINE_FLEET
from stlwatch.monitor.core.baseline.validate import check_drift, check_regions, check_traffic
from stlwatch.monitor.core.drift.fitting import fit_drift
from stlwatch.monitor.core.drift.model import DriftModel
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.monitor.storage import archive
from stlwatch.monitor.storage.atomic import replacing
from stlwatch.networks.weights import cache_folder
from stlwatch.signals import Floats, Windows
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet
from stlwatch.system import System

FORMAT = 2
"""Format 1, of releases up to 0.3.0, has no drift model that is of use, so one is fitted when it is opened."""
CHECKED_DECISIONS = 2000
TOLERATED_DISAGREEMENT = 0.005
"""Another processor may round a network's scores differently on a boundary."""


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def save_baseline(baseline: Baseline, path: Path) -> None:
    raw = baseline.traffic.values[:, : len(baseline.system.signals)]
    stored = {
        "manifest": baseline.manifest.model_copy(update={"format": FORMAT}),
        "traffic": baseline.traffic.arrays() | {"values": raw},
        "derived": list(_derived_sums(baseline.system, baseline.traffic).items()),
        "drift": baseline.drift,
        "regions": baseline.regions,
    }
    write_atomically(path, archive.to_bytes(stored))


def read_manifest(path: Path) -> Manifest:
    return _read(path)[0]


def load_baseline(system: System, path: Path) -> Baseline:
    manifest, stored = _read(path)
    ours, theirs = Outline.of(system), manifest.system
    if differing := ours.differences(theirs):
        raise InputError(
            f"{path} is a baseline of {theirs.name}, which differs from {ours.name} in its "
            f"{' and '.join(differing)}; learn one for this system"
        )
    try:
        baseline = _assembled(system, manifest, stored)
        changed = _changed_derived(baseline, dict(stored.get("derived", ())))
    except archive.UNREADABLE as error:
        raise InputError(f"{path} is damaged ({error}); learn it again") from error
    if changed:
        raise InputError(f'{path} was learned with another derived signal "{changed[0]}"; learn a new baseline')
    if system.model and not system.model.has_state and manifest.samples:
        _check_model(system, baseline.traffic, path)
    if manifest.format == 1 and manifest.samples:
        return replace(baseline, drift=fit_drift(baseline.traffic, Library(system, baseline.anchors)))
    return baseline


def _assembled(system: System, manifest: Manifest, stored: dict[str, Any]) -> Baseline:
    raw = Traffic(**stored["traffic"])
    regions = Regions(**stored["regions"] | {"tree": Tree(**stored["regions"]["tree"])})
    check_traffic(system, raw)
    check_regions(system, regions)
    if manifest.samples and not raw.is_full(system.window).any():
        raise ValueError("it holds no window")
    rules = [*manifest.anchors, *manifest.responses]
    screen_of(rules, manifest.system.signals + manifest.system.derived, system.decisions, system.window)
    traffic, drift = replace(raw, values=system.with_derived(raw.values)), None
    if manifest.format > 1 and stored["drift"] is not None:
        drift = msgspec.convert(stored["drift"], DriftModel, dec_hook=_array)
        check_drift(system, drift)
    return Baseline(system, manifest, traffic, drift, regions)


def _array(_: type, value: object) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise TypeError("no array")
    return value


def _derived_sums(system: System, traffic: Traffic) -> dict[str, Floats]:
    """Over stretches of the traffic: small to store, yet every sample counts."""
    starts = np.arange(0, len(traffic), max(1, len(traffic) // CHECKED_DECISIONS))
    sums = np.add.reduceat(traffic.values[:, len(system.signals) :], starts).T
    return {signal.name: own for signal, own in zip(system.derived, sums, strict=True)}


def _changed_derived(baseline: Baseline, stored_sums: dict[str, Floats]) -> list[str]:
    """Those that now have other values, or that anchors read and the system lacks. Older baselines store no sums."""
    now = _derived_sums(baseline.system, baseline.traffic)
    read = {term.signal for rule in (*baseline.anchors, *baseline.responses) for term in rule.condition.terms}
    return sorted(read - {signal.name for signal in baseline.system.all_signals}) + [
        name
        for name, then in stored_sums.items()
        if name in now and not np.allclose(then, now[name], rtol=1e-9, atol=1e-9 * np.abs(now[name]).mean())
    ]


def _check_model(system: System, traffic: Traffic, path: Path) -> None:
    ends = np.flatnonzero(traffic.is_full(system.window) & ~traffic.held)
    ends = ends[:: max(1, len(ends) // CHECKED_DECISIONS)]
    windows, previous = Windows(traffic.values, ends, system.depth).stacked(), traffic.previous[ends]
    if system.model and system.outputs:
        stored = traffic.values[ends, len(system.measured) : len(system.signals)]
        found = system.model.answers(windows[:, :, : len(system.signals)], previous, np.empty((len(ends), 0))).outputs
        differs = np.abs(found - stored) > 1e-3 * (np.abs(stored) + stored.std(axis=0))
        if (share := differs.any(axis=1).mean()) > TOLERATED_DISAGREEMENT:
            raise InputError(
                f"{path} was learned with another model: this one gives other outputs on {share:.1%} of its "
                "windows; learn a new baseline"
            )
    decided = system.decide(windows, previous) if system.decisions else traffic.decisions[ends]
    if (share := (decided != traffic.decisions[ends]).mean()) > TOLERATED_DISAGREEMENT:
        raise InputError(
            f"{path} was learned with another model: this one decides {share:.1%} of its windows differently, "
            "so its anchors' certificates no longer hold; see where with stlwatch diff, or learn a new baseline"
        )


def default_baseline_path(system: System) -> Path:
    if system.simulator is None:
        raise InputError(
            f"{system.name} needs --baseline; make one with: stlwatch learn SYSTEM --from TRACE --out FILE"
        )
    folder = cache_folder() / "baselines"
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{system.name}-{_digest(system, system.file)}" if system.file else system.name
    return folder / f"{name}-{version('stlwatch')}.stlw"


def _digest(system: System, file: Path) -> str:
    """Of all that a user's default baseline is learned from, since they edit it and give several systems one name."""
    first, second = (simulate_fleet(system, FleetPlan(streams=16)).values for _ in range(2))
    if not np.array_equal(first, second):
        raise InputError(
            f"{file}: its simulator gives another run from the same seed, so a default baseline would change at each "
            "start; draw only from the rng that it is given, or give --baseline"
        )
    fleet = simulate_fleet(system, BASELINE_FLEET)
    return hashlib.sha256(file.read_bytes() + fleet.values.tobytes() + fleet.decisions.tobytes()).hexdigest()[:12]


def fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _read(path: Path) -> tuple[Manifest, dict[str, Any]]:
    try:
        stored = archive.from_bytes(path.read_bytes())
        found = stored["manifest"]["format"]
    except archive.UNREADABLE as error:
        raise InputError(f"{path} is not a baseline, or is damaged; make one with: stlwatch learn") from error
    if isinstance(found, int) and found not in (1, FORMAT):
        raise InputError(f"{path} has format {found}, and this release reads up to {FORMAT}; upgrade stlwatch")
    try:
        return Manifest.model_validate(stored["manifest"]), stored
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {first_problem(error)}") from error
