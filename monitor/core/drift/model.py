"""All that drift is judged against. It is fitted once, and stored in the baseline."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.monitor.core.drift.channels import SPANS, Scales
from stlwatch.monitor.core.drift.local_models import LocalModels
from stlwatch.monitor.core.drift.measuring import Meter
from stlwatch.monitor.core.drift.mixture import Mixture
from stlwatch.signals import Floats

USUAL_FALSE_ALARM_EVERY = 20_000_000
"""The setting at which the limits are as they were fitted."""
UNSEEN_ALARMS = 3
"""Where none was seen, up to this many were due, with 95 % confidence."""


@dataclass(frozen=True, slots=True)
class FleetTests:
    """Sequential tests of whether too many of a fleet's streams lie beyond a threshold. Each age has its own."""

    bounds: Singles
    """Of shape (age, 2, channel). Values are held within these, so that rare leaps hide no lasting shift."""
    terms: Singles
    """Of shape (age, test, side, 3, channel): the threshold, then the log-likelihood ratio of a stream whose mean
    is beyond it, and of one whose mean is not. Only the first channels are tested."""


@dataclass(frozen=True, slots=True)
class Trial:
    """How the limits did on parts of the baseline that had no part in them."""

    samples: int
    peaks: Floats
    """The highest share of a limit that each stretch of healthy samples reached, the highest first."""
    fault_samples: int
    """How long each fault that was put in lasted."""
    found: dict[str, float]
    """The share found, by kind of fault."""


@dataclass(frozen=True, slots=True)
class FalseAlarms:
    asked_every: float
    """The setting, in samples."""
    measured: int
    samples: int
    """So many false alarms came in so many held-out samples of the baseline."""
    is_promised: bool
    """Whether that bears out the setting."""


@dataclass(frozen=True)
class DriftModel:
    scales: Scales
    mixture: Mixture
    local_models: LocalModels | None
    """Only a fleet has them."""
    limits: Singles
    """Of shape (side, span, channel): how far above, then below, 0 a stream's mean may go."""
    ignores_leaps: bool
    """Among many streams, one odd sample is bound to come. So it takes several for an alarm."""
    fleet_tests: FleetTests
    healthy_rows: Singles
    """A sample of the baseline's rows, which a diagnosis compares with."""
    trial: Trial

    @cached_property
    def meter(self) -> Meter:
        return Meter(self.scales, self.mixture, self.local_models)

    @property
    def spans(self) -> tuple[float, ...]:
        return SPANS[: self.limits.shape[1]]

    def limit_factor(self, false_alarm_every: float) -> float:
        """Limits grow with the setting as a normal tail does. Where the trial can bear it out, it must."""
        factor = math.sqrt(math.log(false_alarm_every) / math.log(USUAL_FALSE_ALARM_EVERY))
        allowed = int(self.trial.samples / false_alarm_every) - UNSEEN_ALARMS
        return max(factor, float(self.trial.peaks[allowed])) if 0 <= allowed < len(self.trial.peaks) else factor

    def false_alarms(self, every: float) -> FalseAlarms:
        measured = int(np.count_nonzero(self.trial.peaks > self.limit_factor(every)))
        return FalseAlarms(
            every, measured, self.trial.samples, self.trial.samples >= every * (measured + UNSEEN_ALARMS)
        )
