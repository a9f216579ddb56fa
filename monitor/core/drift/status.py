"""Whether the traffic has drifted, or whether that cannot be told."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import BaseModel

from stlwatch.monitor.core.drift.events import Diagnosis, Severity
from stlwatch.monitor.core.drift.model import USUAL_FALSE_ALARM_EVERY, DriftModel, FalseAlarms
from stlwatch.signals import Signal
from stlwatch.system import System
from stlwatch.times import duration_text

LEAST_LIVE_SAMPLES = 100
LEAST_BASELINE_SAMPLES = 300
LEAST_FOUND = 0.25
"""Of the faults in the baseline's trial. With less, silence proves little."""


@dataclass(frozen=True, slots=True)
class OpenEpisode:
    id: str
    summary: str
    began_at_record: int
    severity: Severity = "critical"
    signals: list[str] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    since: float | None = None
    streams: list[str] = field(default_factory=list)
    stream_count: int = 0


class DriftStatus(BaseModel):
    state: Literal["drift", "uncalibrated", "no-drift"]
    """Uncalibrated is no all-clear: drift can still raise an event, but silence proves little."""
    episodes: list[OpenEpisode]
    lacking: list[str]
    """What more it would take for silence to mean something."""
    blind_spots: list[str] = []
    """What this baseline cannot find, however long it runs."""
    windows: int
    loosely_judged: int
    """Of those windows, the ones of streams older than those of a fleet's baseline. Each is judged by itself alone."""
    false_alarms: FalseAlarms | None = None

    def against_itself(self) -> "DriftStatus":
        """A trace always resembles itself, so that is no all-clear."""
        lacking = ["the baseline is this trace's own; drift needs one from another run"]
        return self.model_copy(update={"state": "drift" if self.episodes else "uncalibrated", "lacking": lacking})


def baseline_lacks(model: DriftModel | None) -> list[str]:
    if model is None:
        return ["there is no baseline to judge drift by; learn one from healthy traffic"]
    if (samples := model.trial.samples) < LEAST_BASELINE_SAMPLES:
        return [f"the baseline has {samples:,} of the {LEAST_BASELINE_SAMPLES} samples that it takes to judge drift"]
    if (found := np.mean([*model.trial.found.values()])) < LEAST_FOUND and not len(model.fleet_tests.terms):
        return [f"the baseline found only {found:.0%} of the faults put into it; learn one from more samples"]
    return []


def traffic_lacks(model: DriftModel | None, judged: int) -> list[str]:
    """The longest mean needs time to move."""
    needed = max(LEAST_LIVE_SAMPLES, round(2 * model.spans[-1])) if model else 0
    return [f"only {judged:,} samples have been judged so far; it takes {needed} to tell"] if judged < needed else []


def blind_spots(model: DriftModel | None, signals: tuple[Signal, ...]) -> list[str]:
    slow = [signals[column].name for column in np.flatnonzero(model.scales.slow)] if model else []
    if not slow:
        return []
    names = ", ".join(slow[:6]) + (f" and {len(slow) - 6} more" if len(slow) > 6 else "")
    return [f"the baseline is too short to show the range of {names}, so changes are judged there, but not the level"]


def trial_lines(model: DriftModel | None, system: System) -> list[str]:
    """What a baseline can find and how often it may alarm falsely, for whoever has just learned it."""
    if model is None:
        return ["Its streams are too short to judge drift by."]
    trial, alarms = model.trial, model.false_alarms(USUAL_FALSE_ALARM_EVERY)
    found = ", ".join(f"{fault} {share:.0%}" for fault, share in trial.found.items())
    limits = [*baseline_lacks(model), *blind_spots(model, system.signals)]
    return [
        f"Faults of {duration_text(trial.fault_samples * system.period)} in one held-out stream were found: {found}."
        + (" A fault in many streams is found more easily." if len(model.fleet_tests.terms) else ""),
        f"False alarms: {alarms.measured or 'none'} in {alarms.samples:,} held-out samples "
        f"({duration_text(alarms.samples * system.period)}). Conditions that the baseline has not seen can raise more.",
        *(f"{limit[0].upper()}{limit[1:]}." for limit in limits),
    ]
