"""Explaining a user's own function on arrays."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from stlwatch.api.arrays import column_names, in_order, numbers, signals_of
from stlwatch.errors import InputError, ModelError, first_problem
from stlwatch.explainer.anchors import explainer
from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.explainer.anchors.population import Population
from stlwatch.explainer.anchors.scoring import Score, score_rule
from stlwatch.explainer.anchors.search_data import SearchData
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.formulas.screen import ANY_PREVIOUS
from stlwatch.names import decision_name
from stlwatch.signals import MAX_SIGNALS, MAX_WINDOW, Floats, Ints, Signal, Windows
from stlwatch.system import Model, System

MOST_DECISIONS = 100
MOST_WINDOWS = 200_000
CELLS_A_CALL = 1 << 20
LEAST_WINDOWS = 16
Predict = Callable[[Floats], ArrayLike]
Signals = Sequence[str] | Mapping[str, str] | None


class Explainer:
    """Explains `model` against `data`, windows of shape (window, time, signal) like those that it meets.

    `model` takes such an array and returns a label, or a row of scores, per window. `signals` are names, or
    names with units. `streams` gives each window's run, where windows of one run are not independent.
    `options` are precision, risk, margin, terms, budget and seed.
    """

    def __init__(
        self,
        model: Predict,
        data: ArrayLike,
        signals: Signals = None,
        streams: ArrayLike | None = None,
        **options: float,
    ) -> None:
        try:
            self._settings = SearchSettings.model_validate(options)
        except ValidationError as error:
            raise InputError(first_problem(error)) from error
        self._columns, signals = column_names(data), signals_of(data, signals)
        given = numbers(data, "data")
        if given.ndim not in (2, 3) or len(given) < LEAST_WINDOWS or not given.size:
            raise InputError(
                f"data has shape {given.shape}; give at least {LEAST_WINDOWS} windows, as (window, time, signal) "
                "or, for single samples, (sample, signal)"
            )
        self._model, self._shape = model, given.shape[1:]
        windows = given.reshape(len(given), -1, given.shape[-1])
        if windows.shape[1] > MAX_WINDOW or windows.shape[2] > MAX_SIGNALS:
            raise InputError(
                f"a window has at most {MAX_WINDOW} samples of {MAX_SIGNALS} signals, not {windows.shape[1:]}"
            )
        self._signals = _named(signals, windows.shape[2])
        rng = np.random.default_rng(self._settings.seed)
        clusters = _clusters(windows, streams)
        kept = np.sort(rng.permutation(len(windows))[:MOST_WINDOWS])
        windows = windows[kept]
        self._windows, self._clusters = Windows.of(windows), clusters[kept]
        self._held_out = rng.permutation(clusters.max() + 1)[self._clusters] % 2 == 1
        self._labels = self._predict(windows)
        self._seen = tuple(np.unique(self._labels).tolist())
        self._explainers: dict[tuple[str, ...], explainer.Explainer] = {}

    def explain(self, window: ArrayLike, plot: str | Path | None = None) -> Explanation:
        """Why the model decides as it does on `window`. `plot` names a picture to draw of it."""
        given = numbers(in_order(window, self._columns), "window")
        if given.shape != self._shape:
            raise InputError(f"the window has shape {given.shape}, and those of the data have {self._shape}")
        raw = given.reshape(-1, given.shape[-1])
        label = str(self._predict(raw[None])[0])
        explainer = self._knowing(label)
        explanation, _ = explainer.explain(raw, ANY_PREVIOUS, explainer.system.decisions.index(label))
        if plot is not None:
            from stlwatch.explainer.anchors.pictures import draw_window

            draw_window(explanation, raw, self._signals, Path(plot))
        return explanation

    def score(self, rule: str, decision: object) -> Score:
        """How well a rule of your own, such as "once[0,3](x > 1)", implies the decision."""
        return score_rule(
            self._knowing(self._seen[0]).search_data, rule, _texts(np.array([decision]))[0], None, self._settings
        )

    def _predict(self, windows: Floats) -> np.ndarray:
        """The model gets copies, which it may change. In blocks, they stay small."""
        blocks = np.array_split(windows, 1 + windows.size // CELLS_A_CALL)
        return _texts(np.concatenate([self._decide(block) for block in blocks]))

    def _decide(self, windows: Floats) -> np.ndarray:
        outputs = np.asarray(self._model(windows.reshape(len(windows), *self._shape).copy()))
        if outputs.shape[:1] != (len(windows),) or outputs.ndim > 2:
            raise ModelError(f"the model gave shape {outputs.shape} for {len(windows)} windows; give a label for each")
        if outputs.dtype.kind == "f" and np.isnan(outputs).any():
            raise ModelError("the model gave NaN; give a label for each window")
        return outputs.argmax(axis=1) if outputs.size > len(windows) else outputs.ravel()

    def _knowing(self, label: str) -> explainer.Explainer:
        """The data may never have shown this decision."""
        names = self._seen if label in self._seen else (*self._seen, label)
        if names not in self._explainers:

            def positions(labels: np.ndarray) -> Ints:
                return np.select([labels == name for name in names], list(range(len(names))), default=len(names))

            length = self._windows.length
            model = Model(lambda windows, _: positions(self._predict(windows)), depth=length, uses_previous=False)
            system = System("function", 1.0, length, self._signals, names, model)
            previous = np.full(len(self._windows), ANY_PREVIOUS)
            whole = Population(self._windows, positions(self._labels), previous, self._clusters)
            search_data = SearchData(system, whole[~self._held_out], whole[self._held_out])
            self._explainers[names] = explainer.Explainer(system, search_data, (), self._settings)
        return self._explainers[names]


def explain(
    model: Predict,
    window: ArrayLike,
    data: ArrayLike,
    signals: Signals = None,
    streams: ArrayLike | None = None,
    plot: str | Path | None = None,
    **options: float,
) -> Explanation:
    """One window. For several, keep an Explainer: it bins the data once."""
    return Explainer(model, data, signals, streams, **options).explain(window, plot)


def _texts(outputs: np.ndarray) -> Any:
    values, positions = np.unique(outputs.astype(str) if outputs.dtype == object else outputs, return_inverse=True)
    if len(values) > MOST_DECISIONS:
        raise ModelError(
            f"the model gave {len(values):,} different outputs; turn them into decisions, as in: output > 0.5"
        )
    return np.array([decision_name(value) for value in values.tolist()])[positions]


def _named(signals: Signals, count: int) -> tuple[Signal, ...]:
    if signals is None:
        return tuple(Signal(f"x{column}") for column in range(count))
    names = [signals] if isinstance(signals, str) else list(signals)
    if len(names) != count or len({str(name).casefold() for name in names}) != count:
        raise InputError(f"the data's last axis has {count} signals, so give {count} different names, not {names}")
    return tuple(Signal(str(name), signals[name] if isinstance(signals, Mapping) else "") for name in names)


def _clusters(windows: Floats, streams: ArrayLike | None) -> Ints:
    """Windows slid along one series share samples, so stretches of them count as one draw."""
    if streams is not None:
        names, clusters = np.unique(np.asarray(streams), return_inverse=True)
        if clusters.shape != (len(windows),) or len(names) < 2:
            raise InputError(f"streams must name a run for each of the {len(windows):,} windows, and at least two runs")
        return clusters
    length, head = windows.shape[1], windows[:1000]
    slides = any((head[1:, :-shift] == head[:-1, shift:]).all(axis=(1, 2)).mean() > 0.5 for shift in range(1, length))
    return np.arange(len(windows)) // (min(8 * length, len(windows) // 2) if slides else 1)
