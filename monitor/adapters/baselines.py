"""Baselines on disk."""

import hashlib
import os
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from stlwatch.errors import InputError, first_problem
from stlwatch.explainer.regions.novelty import Regions
from stlwatch.explainer.regions.tree import Tree
from stlwatch.monitor.adapters import archive
from stlwatch.monitor.core.baseline import Baseline, Manifest, Outline
from stlwatch.monitor.core.drift.dynamics import Dynamics
from stlwatch.monitor.core.traffic import Traffic
from stlwatch.networks.weights import cache_folder
from stlwatch.signals import Windows
from stlwatch.simulators.system import System

FORMAT = 1
CHECKED_DECISIONS = 2000
TOLERATED_DISAGREEMENT = 0.005
"""Another processor may round a network's scores differently on a boundary."""


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def save_baseline(baseline: Baseline, path: Path) -> None:
    raw = baseline.traffic.values[:, : len(baseline.system.signals)]
    stored = {
        "manifest": baseline.manifest.model_dump(mode="json"),
        "traffic": baseline.traffic.arrays() | {"values": raw},
        "dynamics": asdict(baseline.dynamics),
        "regions": asdict(baseline.regions),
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
        traffic = Traffic(**stored["traffic"] | {"values": system.with_derived(stored["traffic"]["values"])})
        regions = Regions(**stored["regions"] | {"tree": Tree(**stored["regions"]["tree"])})
        baseline = Baseline(system, manifest, traffic, Dynamics(**stored["dynamics"]), regions)
    except archive.UNREADABLE as error:
        raise InputError(f"{path} is damaged ({error}); learn it again") from error
    if system.has_model and manifest.samples:
        _check_model(system, traffic, path)
    return baseline


def _check_model(system: System, traffic: Traffic, path: Path) -> None:
    ends = np.flatnonzero(traffic.is_full(system.window))
    ends = ends[:: max(1, len(ends) // CHECKED_DECISIONS)]
    decided = system.decide(Windows(traffic.values, ends, system.depth).stacked(), traffic.previous[ends])
    if (share := (decided != traffic.decisions[ends]).mean()) > TOLERATED_DISAGREEMENT:
        raise InputError(
            f"{path} was learned with another model: this one decides {share:.1%} of its windows differently, "
            "so its anchors' certificates no longer hold; learn a new baseline"
        )


def default_baseline_path(system: System) -> Path:
    if system.simulator is None:
        raise InputError(
            f"{system.name} needs --baseline; make one with: stlwatch learn SYSTEM --from TRACE --out FILE"
        )
    folder = cache_folder() / "baselines"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{system.name}-{version('stlwatch')}.stlw"


def fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _read(path: Path) -> tuple[Manifest, dict[str, Any]]:
    try:
        stored = archive.from_bytes(path.read_bytes())
        found = stored["manifest"]["format"]
    except archive.UNREADABLE as error:
        raise InputError(f"{path} is not a baseline, or is damaged; make one with: stlwatch learn") from error
    if found != FORMAT:
        raise InputError(f"{path} has format {found}, and this release reads format {FORMAT}; upgrade stlwatch")
    try:
        return Manifest.model_validate(stored["manifest"]), stored
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {first_problem(error)}") from error
