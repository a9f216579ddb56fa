"""Attribution on a live decision: which signal made it fire, and when."""

from dataclasses import dataclass, field

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.attribution.attributor import Attribution, Condition, Setting, attribute
from stlwatch.explainer.attribution.cells import GRADIENT_METHODS, TITLES, method_named, named_reference
from stlwatch.explainer.attribution.layout import Layout
from stlwatch.explainer.attribution.lime import POOR_FIT
from stlwatch.explainer.attribution.settings import AttributionSettings
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.firings import Firing
from stlwatch.signals import Floats, Ints
from stlwatch.system import System

TRAFFIC_WINDOWS = 2000
TRAFFIC_CELLS = 1 << 22
LEAST_IN_SCOPE = 100
EVERY_CELL = AttributionSettings(features=0, signed=True)
REFERENCES = {"typical": "a typical baseline window", "mean": "the mean baseline window", "zero": "zero"}


@dataclass(frozen=True, slots=True)
class FiringAttribution:
    method: str
    signals: list[str]
    values: list[list[float]]
    """(time, raw signal), oldest first. Positive speaks for the decision; samples that the model skips get zero."""
    reference: list[list[float]]
    note: str
    conditions: list[Condition] = field(default_factory=list)
    """LIME's, the largest weight first."""
    is_poor: bool = False
    """LIME's line fits the model too badly for its weights to mean much."""


def methods_for(system: System) -> list[str]:
    """The default comes first."""
    return ["shap", "lime", *(GRADIENT_METHODS[::-1] if _has_network(system) else ())] if system.can_ask_model else []


def _has_network(system: System) -> bool:
    return system.differentiable(0, np.zeros((1, len(system.signals)))) is not None


def attribute_firing(baseline: Baseline, firing: Firing, method: str = "shap") -> FiringAttribution:
    previous, decision = map(baseline.system.decisions.index, (firing.event.previous, firing.event.decision))
    return DecisionAttributor(baseline, previous).attribute(firing.window, decision, method)


class DecisionAttributor:
    """For decisions that follow `previous`. `reference` is "typical", "mean", "zero" or a window."""

    def __init__(self, baseline: Baseline, previous: int, reference: str | Floats = "typical") -> None:
        system = self._system = baseline.system
        if not system.can_ask_model:
            raise InputError(
                f"{system.name} has no model that a window can be put to, so its decisions cannot be attributed"
            )
        self._previous, self._reference = previous, reference
        self._traffic = _traffic_after(baseline, previous)
        self._decided = self.decide(self._traffic)

    def decide(self, windows: Floats) -> Ints:
        return self._system.decide(windows, np.full(len(windows), self._previous))

    def attribute(
        self, window: Floats, decision: int, method: str, settings: AttributionSettings = EVERY_CELL
    ) -> FiringAttribution:
        system, chosen = self._system, method_named(method)
        if chosen in GRADIENT_METHODS and not _has_network(system):
            raise InputError(f"{system.name}'s model gives no gradients; use shap or lime")
        window = window[-system.window :]
        if np.isnan(window[-system.depth :]).any():
            raise InputError(f"this decision has no full window: its stream lacked {system.depth} samples in a row")
        reference, rival, against = self._contrast(decision)
        names, read = system.decisions, slice(-system.depth, None)
        # A lead, since scores may all rise and fall together.
        quantity = f"the lead of {names[decision]}'s score over {names[rival]}'s"
        network = system.differentiable(self._previous, window) if chosen in GRADIENT_METHODS else None
        scores = system.model.scores if system.model else None
        if network is None and scores is None:
            quantity = f"whether the model decides {names[decision]}"

        def favour(windows: Floats) -> Floats:
            if network is not None:
                found = network.scores(windows)
            elif scores is not None:
                found = scores(windows, np.full(len(windows), self._previous))
            else:
                return 1.0 * (self.decide(windows) == decision)[:, None]
            return found[:, [decision]] - found[:, [rival]]

        signals = tuple(signal.name for signal in system.signals)
        backward = network.of_lead(decision, rival) if network else None
        layout = Layout(window[read].shape, signals, time_first=True)
        setting = Setting(favour, 1, backward, False, layout, reference[read], self._traffic[:, read])
        found = attribute(setting, window[None, read], np.zeros(1, np.int64), chosen, settings)
        values: Floats = np.zeros(window.shape)
        values[read] = found.values[0]
        conditions = found.conditions() if chosen == "lime" else []
        note = _note(found, quantity, against)
        is_poor = chosen == "lime" and bool(found.fits[0].r_squared < POOR_FIT)
        return FiringAttribution(chosen, list(signals), values.tolist(), reference.tolist(), note, conditions, is_poor)

    def _contrast(self, decision: int) -> tuple[Floats, int, str]:
        """The reference, the decision that this one is set against, and the reference in words."""
        others, names, choice = self._decided[self._decided != decision], self._system.decisions, self._reference
        if len(others):
            rival = self._previous if self._previous in others else int(np.bincount(others).argmax())
        else:
            rival = self._previous if self._previous != decision else (decision + 1) % len(names)
        # A typical window with the same decision would leave nothing to explain.
        pool = self._traffic[self._decided == rival] if len(others) and isinstance(choice, str) else self._traffic
        reference = named_reference(choice, pool) if isinstance(choice, str) else choice
        words = REFERENCES[choice] if isinstance(choice, str) else "the given reference"
        return reference, rival, f"{words} that gives {names[self.decide(reference[None])[0]]}"


def _traffic_after(baseline: Baseline, previous: int) -> Floats:
    """Raw baseline windows; those that follow the same decision, where there are enough."""
    system, traffic = baseline.system, baseline.traffic
    ends = np.flatnonzero(traffic.is_full(system.window))
    in_scope = ends[traffic.previous[ends] == previous]
    # A model that is not told its previous decision is compared with all of its traffic.
    ends = in_scope if len(in_scope) >= LEAST_IN_SCOPE and system.model and system.model.uses_previous else ends
    most = min(TRAFFIC_WINDOWS, TRAFFIC_CELLS // (system.window * len(system.signals)))
    ends = np.random.default_rng(0).permutation(ends)[:most]
    return traffic.values[ends[:, None] + np.arange(1 - system.window, 1), : len(system.signals)]


def _note(found: Attribution, quantity: str, against: str) -> str:
    if found.method == "lime":
        fit = found.fits[0].r_squared
        verdict = ", which is poor" if fit < POOR_FIT else ""
        return f"LIME weights on {quantity}, against baseline traffic, fit with R² {fit:.2f}{verdict}."
    if found.method == "saliency":
        return f"The slope of {quantity}, per unit of each signal; it needs no reference."
    return (
        f"{TITLES[found.method]} values of {quantity} sum to {found.values.sum():.3g}, "
        f"for a change of {found.changes[0]:.3g} from {against}."
    )
