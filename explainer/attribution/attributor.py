"""The five methods behind one call, for one model, reference and set of data."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.attribution.cells import GRADIENT_METHODS, Cells, Method, Score
from stlwatch.explainer.attribution.gradient import Backward, by_gradient
from stlwatch.explainer.attribution.layout import Layout
from stlwatch.explainer.attribution.lime import SAMPLES, LimeFit, lime
from stlwatch.explainer.attribution.neighbours import Binned, Masked, Neighbours, Normal
from stlwatch.explainer.attribution.settings import AttributionSettings
from stlwatch.explainer.attribution.shap import kernel_shap
from stlwatch.signals import Bools, Floats, Ints

LEAST_DATA = 16
"""With fewer windows to draw from, LIME switches cells to the reference instead."""


@dataclass(frozen=True, slots=True)
class Condition:
    text: str
    """Such as "-0.23 < x_t-9 <= -0.09"."""
    value: float
    weight: float
    error: float


@dataclass(frozen=True)
class Setting:
    """A model, and what its windows are compared with."""

    scores: Callable[[Cells], Cells]
    """From windows to (window, output), before any softmax."""
    outputs: int
    backward: Backward | None
    needs_softmax: bool
    """False where the outputs are probabilities already, or one number."""
    layout: Layout
    reference: Cells
    data: Cells
    categorical: Bools | None = None
    _neighbours: dict[object, Neighbours] = field(default_factory=dict)

    def against(self, data: Cells, reference: Cells) -> "Setting":
        return replace(self, data=data, reference=reference, _neighbours={})

    def probabilities(self, windows: Cells) -> Cells:
        scores = self.scores(windows)
        if not self.needs_softmax:
            return scores
        # NumPy reduces a long axis far faster than many short ones.
        columns = np.ascontiguousarray(scores.T)
        powers = np.exp(columns - columns.max(axis=0))
        return (powers / powers.sum(axis=0)).T

    def score_of(self, target: int) -> Score:
        return lambda windows: self.scores(windows)[:, target]

    def probability_of(self, target: int) -> Score:
        return lambda windows: self.probabilities(windows)[:, target]

    @property
    def has_data(self) -> bool:
        return len(self.data) >= LEAST_DATA

    def neighbours(self, settings: AttributionSettings) -> Neighbours:
        key, data = (settings.bins, settings.around_window), self.data
        if key not in self._neighbours:
            if not self.has_data:
                self._neighbours[key] = Masked(self.reference)
            elif settings.bins == "none":
                self._neighbours[key] = Normal(data, settings.around_window)
            else:
                labels = self.scores(data).argmax(axis=1) if settings.bins == "entropy" else None
                self._neighbours[key] = Binned(data, settings.bins, labels, self.categorical)
        return self._neighbours[key]


@dataclass(frozen=True, repr=False)
class Attribution:
    method: Method
    values: Cells
    """In the shape that the windows were given in."""
    targets: Ints
    """Per window, the output that is explained."""
    fits: list[LimeFit]
    """Per window, for LIME."""
    windows: Cells
    """(window, ...), as the model takes them."""
    cells: Cells
    """The values, in that shape."""
    setting: Setting
    settings: AttributionSettings

    def __repr__(self) -> str:
        return f"Attribution(method={self.method!r}, values of shape {self.values.shape})"

    @cached_property
    def probabilities(self) -> Cells:
        """(window, output)."""
        return self.setting.probabilities(self.windows)

    @cached_property
    def reference_probabilities(self) -> Cells:
        """No reference is neutral: this is what the model makes of it."""
        return self.setting.probabilities(self.setting.reference[None])[0]

    @cached_property
    def changes(self) -> Floats:
        """Per window, its score less the reference's."""
        moved = self.setting.scores(self.windows).astype(np.float64) - self.setting.scores(self.setting.reference[None])
        return moved[np.arange(len(moved)), self.targets]

    @property
    def is_signed(self) -> bool:
        return self.method != "saliency" or self.settings.signed

    @property
    def gaps(self) -> Floats | None:
        """Per window, the values' sum less that change, for the methods that promise none."""
        if self.method in ("saliency", "lime"):
            return None
        return self.cells.reshape(len(self.cells), -1).sum(axis=1, dtype=np.float64) - self.changes

    def conditions(self, window: int = 0) -> list[Condition]:
        """LIME's features for one window, the largest weight first."""
        if self.method != "lime":
            raise InputError(f"only lime has conditions, and this attribution is by {self.method}")
        fit, flat = self.fits[window], self.windows[window].ravel().tolist()
        neighbours, name = self.setting.neighbours(self.settings), self.setting.layout.name
        return [
            Condition(neighbours.condition(cell, flat[cell]).format(name(cell)), flat[cell], weight, error)
            for cell, weight, error in zip(fit.cells.tolist(), fit.weights.tolist(), fit.errors.tolist(), strict=True)
        ]


def attribute(
    setting: Setting, windows: Cells, targets: Ints, method: Method, settings: AttributionSettings
) -> Attribution:
    fits: list[LimeFit] = []
    if method in GRADIENT_METHODS:
        if setting.backward is None:
            raise InputError(f"{method} needs gradients, so give an ONNX or .nnet file, or use the method lime or shap")
        seeds = targets[:, None] == np.arange(setting.outputs)
        cells = by_gradient(method, setting.backward, windows, seeds, setting.reference, settings.steps)
        cells = np.abs(cells) if method == "saliency" and not settings.signed else cells
    else:
        cells = np.empty_like(windows)
        for at, (window, target) in enumerate(zip(windows, targets.tolist(), strict=True)):
            # By content, so that a window's draws do not depend on its place among the others.
            rng = np.random.default_rng([settings.seed, zlib.crc32(window.tobytes())])
            if method == "lime":
                samples, features = settings.samples or SAMPLES, settings.features or window.size
                fits.append(
                    lime(setting.probability_of(target), window, setting.neighbours(settings), rng, samples, features)
                )
                cells[at] = fits[-1].values(window.shape)
            else:
                players = setting.layout.segments(settings.segment)
                cells[at] = kernel_shap(
                    setting.score_of(target), window, setting.reference, players, rng, settings.samples
                ).values
    return Attribution(method, cells, targets, fits, windows, cells, setting, settings)
