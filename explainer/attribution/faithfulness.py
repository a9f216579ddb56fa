"""How well an attribution tells what the model does: deletion and insertion, infidelity and max-sensitivity."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stlwatch.explainer.attribution.cells import Cells, Score, finite, score_mixtures
from stlwatch.explainer.formulas.formula import Formula
from stlwatch.signals import Bools, Floats, Ints

CURVE_STEPS = 50
SHARES = np.linspace(0, 1, CURVE_STEPS + 1)
NOISE_DRAWS, SHIFTS = 50, 10


@dataclass(frozen=True, slots=True)
class Standing:
    """One method's record on some windows."""

    method: str
    deletion_curves: Floats
    """(window, step): the probability as the cells that it ranks highest take the reference's values."""
    insertion_curves: Floats
    """The same, as they are put back into the reference."""
    infidelity: float | None = None
    sensitivity: float | None = None
    seconds: float | None = None
    """Of processor time, per window."""
    among: Ints | slice = field(default_factory=lambda: slice(None))
    """Which of the ranking's windows it was measured on."""

    @property
    def deletion(self) -> float:
        return float(np.trapezoid(self.deletion_curves, SHARES).mean())

    @property
    def insertion(self) -> float:
        return float(np.trapezoid(self.insertion_curves, SHARES).mean())

    @property
    def differences(self) -> Floats:
        """Per window, the area between its curves."""
        return np.asarray(np.trapezoid(self.insertion_curves - self.deletion_curves, SHARES))

    @property
    def difference(self) -> float:
        return self.insertion - self.deletion

    def lead_over(self, control: "Standing") -> tuple[float, float | None]:
        """The mean gain in that area, window by window, and its standard error."""
        leads = self.differences - control.differences[self.among]
        return float(leads.mean()), float(leads.std(ddof=1) / np.sqrt(len(leads))) if len(leads) > 1 else None


def curves(probability: Score, window: Cells, reference: Cells, values: Cells) -> Floats:
    """Deletion and insertion (Petsiuk, Das and Saenko, 2018), of shape (2, step). Ties go by position."""
    ranks = np.argsort(np.argsort(-values.ravel(), kind="stable"))
    taken = ranks < (np.arange(CURVE_STEPS + 1) * window.size // CURVE_STEPS)[:, None]
    return score_mixtures(probability, window, reference, np.concatenate([~taken, taken])).reshape(2, -1)


def infidelity(score: Score, window: Cells, values: Cells, scale: Cells, rng: np.random.Generator) -> float:
    """The mean squared error of the values as a slope, under normal noise (Yeh and others, 2019)."""
    noise = rng.normal(size=(NOISE_DRAWS, *window.shape)) * scale
    scores = finite(score(np.concatenate([window[None], window - noise])))
    return float(np.square(noise.reshape(NOISE_DRAWS, -1) @ values.ravel() - (scores[0] - scores[1:])).mean())


def max_sensitivity(
    attribute: Callable[[Cells], Cells], window: Cells, values: Cells, radius: Cells, rng: np.random.Generator
) -> float:
    """The largest relative change of the values under small uniform shifts of the window."""
    shifted = attribute(window + rng.uniform(-1, 1, (SHIFTS, *window.shape)) * radius)
    return float(np.linalg.norm((shifted - values).reshape(SHIFTS, -1), axis=1).max() / (np.linalg.norm(values) or 1))


def anchor_cells(formula: Formula, series: Cells, signals: tuple[str, ...]) -> Bools:
    """The cells of a window (time, signal) that make the terms true."""
    cells = np.zeros(series.shape, bool)
    for term in formula.terms:
        times, column = (
            len(series) - 1 - np.arange(term.lookback.newest, term.lookback.oldest + 1),
            signals.index(term.signal),
        )
        cells[times, column] |= (
            series[times, column] > term.threshold if term.above else series[times, column] < term.threshold
        )
    return cells
