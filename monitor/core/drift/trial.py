"""What a baseline can find, and how often it alarms falsely: measured by putting faults into its held-out parts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.monitor.core.drift.channels import Samples, Scales
from stlwatch.monitor.core.drift.limits import Limits
from stlwatch.monitor.core.drift.local_models import LocalModels
from stlwatch.monitor.core.drift.measuring import Meter
from stlwatch.monitor.core.drift.mixture import Mixture
from stlwatch.monitor.core.drift.model import Trial
from stlwatch.signals import Floats, Ints

LONGEST_FAULT = 600
CUTS_PER_FOLD = 5
ALARM_SAMPLES = 256
"""Alarms within one stretch of this many samples count once."""
MOST_PEAKS = 1000
FAULTS: dict[str, Callable[[Floats, float, np.random.Generator], Floats]] = {
    # From a signal's values and its standard deviation in the baseline.
    "a frozen signal": lambda values, _, __: np.full_like(values, values[0]),
    "a gain of 1.2": lambda values, _, __: 1.2 * values,
    "a gain of 2": lambda values, _, __: 2 * values,
    "an offset of 0.5 sd": lambda values, spread, _: values + 0.5 * spread,
    "noise of 0.2 sd": lambda values, spread, rng: values + rng.normal(0, 0.2 * spread, len(values)),
    "dropouts to 0": lambda values, _, rng: values * (rng.random(len(values)) > 0.05),
}


@dataclass(frozen=True, slots=True)
class Fold:
    """A part of the baseline, with a mixture that was fitted without it."""

    mixture: Mixture
    local_models: LocalModels | None
    samples: Samples
    chosen: Ints
    """Their positions among all the baseline's samples."""

    @classmethod
    def of(cls, mixture: Mixture, local_models: LocalModels | None, samples: Samples, chosen: Ints) -> "Fold":
        return cls(
            mixture, local_models, replace(samples, places=samples.places[chosen], slots=samples.slots[chosen]), chosen
        )


def run_trial(scales: Scales, folds: list[Fold], limits: Singles) -> Trial:
    """`limits` has those that were set without each fold."""
    rng, peaks, judged, lengths = np.random.default_rng(0), [], 0, list[int]()
    found: dict[str, list[bool]] = {name: [] for name in FAULTS}
    spreads = np.concatenate([fold.samples.values[fold.samples.places] for fold in folds]).std(axis=0)
    varying = rng.permutation(np.flatnonzero(spreads[: len(scales.mean)] > 0))

    def scores(meter: Meter, own_limits: Limits, samples: Samples) -> Singles:
        _, whole, channels, _ = meter.measure(samples)
        return own_limits.scores_of_new_streams(channels, whole, samples.slots)

    for fold, own in zip(folds, limits, strict=True):
        judge, samples = partial(scores, Meter(scales, fold.mixture, fold.local_models), Limits(own, own)), fold.samples
        healthy = judge(samples)
        peaks += np.maximum.reduceat(healthy, np.arange(0, len(healthy), ALARM_SAMPLES)).tolist()
        judged += len(healthy)
        for middle in ((np.arange(CUTS_PER_FOLD * bool(len(varying))) + 0.5) * len(healthy) / CUTS_PER_FOLD).astype(
            int
        ):
            stream = np.flatnonzero(samples.slots == samples.slots[middle])
            first = max(0, min(middle - stream[0], len(stream) - LONGEST_FAULT))
            places = samples.places[stream[first : first + LONGEST_FAULT]]
            signal, count = varying[len(lengths) % len(varying)], len(places)
            lengths.append(count)
            # Each fault is there from its stream's first sample. The anchors are left out.
            no_anchors = np.zeros((count, 1), np.uint64)
            for name, spoil in FAULTS.items():
                values = samples.values[places]
                values[:, signal] = spoil(values[:, signal], spreads[signal], rng)
                cut = Samples(
                    np.arange(count), np.zeros(count, np.int64), values, samples.ages[places],
                    samples.previous[places], np.zeros(count, bool), no_anchors, no_anchors,
                )  # fmt: skip
                found[name].append(bool(judge(cut).max() > 1))
    return Trial(
        samples=judged,
        peaks=-np.sort(np.negative(peaks))[:MOST_PEAKS],
        fault_samples=int(np.median(lengths or [0])),
        found={name: float(np.mean(each or [False])) for name, each in found.items()},
    )
