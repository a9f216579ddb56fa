"""Attribution for a user's own ONNX model or function, on arrays."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from stlwatch.api.arrays import column_names, in_order, numbers
from stlwatch.errors import InputError, ModelError, first_problem
from stlwatch.explainer.attribution import attributor
from stlwatch.explainer.attribution.attributor import Attribution, Setting
from stlwatch.explainer.attribution.cells import METHODS, SAMPLING_METHODS, Cells, method_named, named_reference
from stlwatch.explainer.attribution.faithfulness import Standing, anchor_cells
from stlwatch.explainer.attribution.layout import Layout
from stlwatch.explainer.attribution.ranking import Ranking, standing_of_method, standing_of_order
from stlwatch.explainer.attribution.settings import NAMED_REFERENCES, AttributionSettings
from stlwatch.networks.backward.call import NoRuleError
from stlwatch.networks.backward.gradients import Gradients
from stlwatch.networks.backward.scorer import Graph, Scorer
from stlwatch.signals import Ints

MOST_CELLS = 1 << 16
RANKED_WINDOWS = 20
LEAST_SEARCHES, SEARCHED_CELLS = 5, 1000
"""A search on a large window takes seconds, so anchors are sought for only so many."""
Model = str | os.PathLike[str] | Callable[[Cells], ArrayLike]
DEFAULTS = AttributionSettings()


class Attributor:
    """Attributes the outputs of `model`: an ONNX or .nnet file, or a function from windows to a row of scores each.

    Arrays are in the model's own layout. `data` are windows like those that it meets, by default the ones given to
    each call. `reference` is "zero", "mean", "typical" or a window. `signals` and `layout` ("time,signal" or
    "signal,time") name the cells. `categorical` names signals whose values are codes. `pick` is "min" for costs.
    """

    def __init__(
        self,
        model: Model,
        data: ArrayLike | None = None,
        reference: str | ArrayLike = "zero",
        signals: Sequence[str] | None = None,
        layout: str | None = None,
        categorical: Sequence[str] = (),
        pick: str = "max",
    ) -> None:
        if pick not in ("max", "min"):
            raise InputError(f'pick must be "max" or "min", not "{pick}"')
        if isinstance(reference, str) and reference not in NAMED_REFERENCES:
            raise InputError(f'the reference must be "zero", "mean", "typical" or a window, not "{reference}"')
        self._model = model if callable(model) else Graph.read(Path(model), negated=pick == "min")
        self._sign = -1 if pick == "min" else 1
        self._signals, self._categorical = (_names(signals) or None), _names(categorical)
        self._columns: list[str] | None = None
        self._reference, self._order, self._data = reference, layout, None
        self._data = None if data is None else self._batch(data, "data")
        self._settings: dict[tuple[int, ...], Setting] = {}

    def attribute(
        self,
        windows: ArrayLike,
        method: str = "ig",
        target: ArrayLike | None = None,
        plot: str | Path | None = None,
        **options: Any,
    ) -> Attribution:
        """`target` numbers the output to explain, for all windows or each; by default the one that is decided.

        `options` are signed, steps, samples, features, bins, around_window, segment and seed.
        """
        chosen, settings, batch = method_named(method), _settings(options), self._batch(windows, "windows")
        setting = self._setting(batch)
        found = attributor.attribute(setting, batch, _targets(setting, batch, target), chosen, settings)
        if np.ndim(windows) < batch.ndim:
            found = replace(found, values=found.cells[0])
        elif isinstance(self._model, Graph) and self._model.time_first:
            found = replace(found, values=found.cells.swapaxes(0, 1))
        if plot is not None:
            from stlwatch.explainer.attribution.pictures import draw_attribution

            draw_attribution(found, Path(plot))
        return found

    def rank(
        self,
        windows: ArrayLike,
        methods: Sequence[str] | None = None,
        target: ArrayLike | None = None,
        most: int = RANKED_WINDOWS,
        plot: str | Path | None = None,
        progress: Callable[[float], None] = lambda share: None,
        **options: Any,
    ) -> Ranking:
        """Ranks `methods`, which may include "anchor", against a random order, on at most `most` of the windows."""
        if most < 1:
            raise InputError(f"rank at least one window, not {most}")
        settings, batch = _settings({"features": 0} | options), self._batch(windows, "windows")
        setting, rng = self._setting(batch), np.random.default_rng(settings.seed)
        kept = rng.permutation(len(batch))[:most]
        batch, targets = batch[kept], _targets(setting, batch, target)[kept]
        asked = [name.casefold() for name in _names(methods)]
        wanted = asked or [*(METHODS if setting.backward else SAMPLING_METHODS), "anchor"]
        chosen = [method_named(name) for name in dict.fromkeys(wanted) if name not in ("anchor", "random")]

        shuffled = rng.random(batch.shape)
        standings, attributions, notes = [standing_of_order("random", setting, batch, targets, shuffled)], {}, []
        for done, method in enumerate(chosen):
            progress(done / len(wanted))
            try:
                standing, attributions[str(method)] = standing_of_method(setting, batch, targets, method, settings)
                standings.append(standing)
            except NoRuleError as error:
                if asked:
                    raise
                notes.append(f"The gradient methods are left out: {error}.")
        if "anchor" in wanted:
            progress(len(chosen) / len(wanted))
            try:
                standing, note = _standing_of_anchors(setting, batch, targets, shuffled, settings.seed)
                standings.append(standing)
                notes.append(note)
            except InputError as error:
                notes.append(f"The anchor is left out: {error}.")
        control = standings[0]
        standings.sort(key=lambda each: -each.lead_over(control)[0])
        ranking = Ranking(standings, attributions, [*dict.fromkeys(notes)], kept)
        if plot is not None:
            from stlwatch.explainer.attribution.pictures import draw_curves

            draw_curves({"": ranking}, Path(plot))
        return ranking

    def _batch(self, given: ArrayLike, name: str) -> Cells:
        """A copy with the batch first. One window alone is taken too, where its shape shows that it is one."""
        graph = self._model if isinstance(self._model, Graph) else None
        if names := column_names(given):
            # The first data frame names the signals, and later ones may have them in another order.
            self._columns = self._columns or names
            self._signals = self._signals or names
        ordered = in_order(given, self._columns)
        array = numbers(np.atleast_2d(ordered) if names else ordered, name, graph.dtype if graph else np.float64)
        rank = len(graph.sizes) if graph else 0 if self._data is None else self._data.ndim
        if array.ndim == rank - 1:
            array = array[None]
        elif graph and graph.time_first and array.ndim == rank:
            array = array.swapaxes(0, 1)
        if array.ndim < 2 or not array.size:
            raise InputError(f"{name} has shape {np.shape(given)}; give at least one window, along the first axis")
        if array.size > MOST_CELLS * len(array):
            raise InputError(f"a window has at most {MOST_CELLS:,} values, and {name} has shape {np.shape(given)}")
        if self._data is not None and array.shape[1:] != self._data.shape[1:]:
            raise InputError(f"a window has shape {array.shape[1:]}, and those of the data have {self._data.shape[1:]}")
        return array.copy()

    def _setting(self, batch: Cells) -> Setting:
        shape, data = batch.shape[1:], batch if self._data is None else self._data
        if shape not in self._settings:
            self._settings[shape] = self._opened(data)
        setting = self._settings[shape]
        return setting if setting.data is data else setting.against(data, self._reference_of(data))

    def _opened(self, data: Cells) -> Setting:
        model, shape = self._model, data.shape[1:]
        scores = Scorer(model, shape) if isinstance(model, Graph) else _checked(model, self._sign)
        layout, seen = Layout.of(shape, self._signals, self._order), scores(data[:16])
        if unknown := set(self._categorical) - set(layout.signals):
            raise InputError(f'"{unknown.pop()}" is none of the signals: {", ".join(layout.signals)}')
        is_code = np.broadcast_to(np.isin(layout.signals, self._categorical), (layout.samples, len(layout.signals)))
        last = model.last_operator if isinstance(model, Graph) else ""
        are_probabilities = last == "Sigmoid" or ((seen >= 0).all() and np.allclose(seen.sum(axis=1), 1, atol=1e-4))
        return Setting(
            scores,
            outputs=seen.shape[1],
            backward=Gradients(scores) if isinstance(scores, Scorer) else None,
            needs_softmax=seen.shape[1] > 1 and (last.endswith("Softmax") or not are_probabilities),
            layout=layout,
            reference=self._reference_of(data),
            data=data,
            categorical=layout.windows(is_code)[0],
        )

    def _reference_of(self, data: Cells) -> Cells:
        reference, shape = self._reference, data.shape[1:]
        if isinstance(reference, str):
            if reference != "zero" and len(data) < 2:
                raise InputError(f"the {reference} window of one window is itself; give more of them, or data")
            return named_reference(reference, data)
        given = numbers(reference, "the reference", data.dtype)
        if given.ndim and given.squeeze().shape != data[0].squeeze().shape:
            raise InputError(f"the reference has shape {given.shape}; give one window, of shape {shape}")
        return given.reshape(shape) if given.ndim else np.full(shape, given)


def attribute(model: Model, windows: ArrayLike, method: str = "ig", **options: Any) -> Attribution:
    """Takes the arguments of Attributor and of its `attribute`. For several calls keep one: it loads the model once."""
    return _attributor(model, options).attribute(windows, method, **options)


def rank(model: Model, windows: ArrayLike, **options: Any) -> Ranking:
    """Takes the arguments of Attributor and of its `rank`."""
    return _attributor(model, options).rank(windows, **options)


def _attributor(model: Model, options: dict[str, Any]) -> Attributor:
    """Takes its arguments out of `options`."""
    names = ("data", "reference", "signals", "layout", "categorical", "pick")
    return Attributor(model, **{name: options.pop(name) for name in names if name in options})


def _names(given: Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else [] if given is None else [str(name) for name in given]


def _settings(options: dict[str, Any]) -> AttributionSettings:
    try:
        return AttributionSettings.model_validate(options) if options else DEFAULTS
    except ValidationError as error:
        raise InputError(first_problem(error)) from error


def _checked(function: Callable[[Cells], ArrayLike], sign: int) -> Callable[[Cells], Cells]:
    def scores(windows: Cells) -> Cells:
        outputs = np.asarray(function(windows.copy()))
        if outputs.shape[:1] != (len(windows),) or outputs.dtype.kind not in "fiub" or not outputs.size:
            raise ModelError(
                f"the model gave {outputs.dtype} of shape {outputs.shape} for {len(windows)} windows; "
                "give a number, or a row of scores, for each"
            )
        return outputs.reshape(len(windows), -1) * np.float64(sign)

    return scores


def _targets(setting: Setting, batch: Cells, target: ArrayLike | None) -> Ints:
    if target is None:
        scores = setting.scores(batch)
        if not np.isfinite(scores).all():
            raise ModelError(f"the model gave NaN or infinity for window {np.isfinite(scores).all(axis=1).argmin()}")
        return scores.argmax(axis=1)
    given = np.ravel(target)
    if (
        given.dtype.kind not in "iu"
        or len(given) not in (1, len(batch))
        or not all(0 <= each < setting.outputs for each in given.tolist())
    ):
        raise InputError(f"the target must be an output's number, 0 to {setting.outputs - 1}, or one for each window")
    return given.repeat(len(batch) // len(given))


def _standing_of_anchors(
    setting: Setting, batch: Cells, targets: Ints, shuffled: Cells, seed: int
) -> tuple[Standing, str]:
    """Each anchor's own cells go first, and the rest in the control's order."""
    from stlwatch.api.explain import Explainer
    from stlwatch.explainer.formulas.parse import parse_formula

    layout = setting.layout
    if setting.outputs == 1 or (setting.scores(batch).argmax(axis=1) != targets).any():
        raise InputError("it explains only a class that the model decides")
    explainer = Explainer(
        lambda series: setting.scores(layout.windows(series)).argmax(axis=1),
        layout.series(setting.data),
        layout.signals,
        seed=seed,
    )
    searched = layout.series(batch[: max(LEAST_SEARCHES, SEARCHED_CELLS // batch[0].size)])
    cells = np.zeros(searched.shape, bool)
    for own, series in zip(cells, searched, strict=True):
        explanation = explainer.explain(series)
        if explanation.status == "certified" and explanation.formula:
            own[:] = anchor_cells(parse_formula(explanation.formula), series, layout.signals)
    among = np.flatnonzero(cells.any(axis=(1, 2)))
    if not len(among):
        raise InputError(f"none was certified for {len(searched)} windows; more data would help")
    order = layout.windows(cells[among]) + shuffled[among]
    note = (
        f"The anchor's row is for the {len(among)} windows, of {len(searched)} searched, that have a certified one. "
        f"It rests on {cells.sum() / len(among):.1f} of {batch[0].size} cells, on average."
    )
    return replace(standing_of_order("anchor", setting, batch[among], targets[among], order), among=among), note
