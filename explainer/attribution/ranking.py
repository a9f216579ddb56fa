"""Ranks the methods, and any other order of the cells, by their faithfulness to one model."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stlwatch.explainer.attribution.attributor import Attribution, Setting, attribute
from stlwatch.explainer.attribution.cells import Cells, Method
from stlwatch.explainer.attribution.faithfulness import Standing, curves, infidelity, max_sensitivity
from stlwatch.explainer.attribution.settings import AttributionSettings
from stlwatch.signals import Ints

NOISE = 0.1
"""As a share of each signal's standard deviation, so that units do not matter."""
SHIFTED_WINDOWS = 3
"""Max-sensitivity costs ten more attributions a window, so only this many get it."""
CLEAR_LEAD = 2
"""In standard errors."""


@dataclass(frozen=True, slots=True)
class Ranking:
    standings: list[Standing]
    """The largest lead over the random order first."""
    attributions: dict[str, Attribution]
    notes: list[str]
    positions: Ints
    """Where the ranked windows stood among those given; they are sampled, in a random order."""

    def __getitem__(self, method: str) -> Standing:
        return {standing.method: standing for standing in self.standings}[method]

    def rows(self) -> list[dict[str, Any]]:
        """Plain data, a row per method."""
        rows = []
        for standing in self.standings:
            lead, error = standing.lead_over(self["random"])
            row = {name: getattr(standing, name) for name in ("method", "deletion", "insertion", "difference")}
            row["windows"] = len(standing.differences)
            row |= {"lead": lead, "lead_error": error, "beats_random": error is not None and lead > CLEAR_LEAD * error}
            rows.append(row | {name: getattr(standing, name) for name in ("infidelity", "sensitivity", "seconds")})
        return rows


def standing_of_order(name: str, setting: Setting, windows: Cells, targets: Ints, values: Cells) -> Standing:
    found = [
        curves(setting.probability_of(target), window, setting.reference, own)
        for window, target, own in zip(windows, targets, values, strict=True)
    ]
    return Standing(name, *np.swapaxes(found, 0, 1))


def standing_of_method(
    setting: Setting, windows: Cells, targets: Ints, method: Method, settings: AttributionSettings
) -> tuple[Standing, Attribution]:
    began = time.process_time()
    found = attribute(setting, windows, targets, method, settings)
    seconds = (time.process_time() - began) / len(windows)

    series = setting.layout.series(setting.data)
    scale = setting.layout.windows(np.broadcast_to(NOISE * series.std(axis=(0, 1)), series.shape[1:]))[0]
    # The same noise for every method.
    rng = np.random.default_rng(settings.seed)
    errors = [
        infidelity(setting.score_of(t), w, v, scale, rng) for w, t, v in zip(windows, targets, found.cells, strict=True)
    ]

    def sensitivity(at: int) -> float:
        def again(shifted: Cells) -> Cells:
            return attribute(
                setting, shifted.astype(windows.dtype), targets[[at] * len(shifted)], method, settings
            ).cells

        return max_sensitivity(again, windows[at], found.cells[at], scale, rng)

    changes = [sensitivity(at) for at in range(min(SHIFTED_WINDOWS, len(windows)))]
    standing = standing_of_order(method, setting, windows, targets, found.cells)
    return replace(
        standing, infidelity=float(np.mean(errors)), sensitivity=float(np.mean(changes)), seconds=seconds
    ), found
