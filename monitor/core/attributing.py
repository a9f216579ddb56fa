"""Attribution on a live decision: which signal made it fire, and when."""

from dataclasses import dataclass

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.attribution.cells import SAMPLING_METHODS, Score, method_named, typical
from stlwatch.explainer.attribution.layout import Layout
from stlwatch.explainer.attribution.lime import POOR_FIT, lime
from stlwatch.explainer.attribution.neighbours import Binned
from stlwatch.explainer.attribution.shap import kernel_shap
from stlwatch.monitor.core.baseline import Baseline
from stlwatch.monitor.core.firings import Firing
from stlwatch.signals import Floats
from stlwatch.simulators.system import System

TRAFFIC_WINDOWS = 2000
TRAFFIC_CELLS = 1 << 22
LEAST_IN_SCOPE = 100


@dataclass(frozen=True, slots=True)
class FiringAttribution:
    method: str
    signals: list[str]
    values: list[list[float]]
    """(time, raw signal), oldest first. Positive speaks for the decision; samples that the model skips get zero."""
    reference: list[list[float]]
    note: str


def methods_for(system: System) -> list[str]:
    """The default comes first."""
    return sorted(SAMPLING_METHODS, reverse=True) if system.model is not None else []


def attribute_firing(baseline: Baseline, firing: Firing, method: str = "shap") -> FiringAttribution:
    system, event, method = baseline.system, firing.event, method_named(method)
    if not methods_for(system):
        raise InputError(f"{system.name} has no model to ask, so its decisions cannot be attributed")
    if method not in methods_for(system):
        raise InputError(f"{system.name}'s model gives no gradients; use {' or '.join(methods_for(system))}")
    if np.isnan(firing.window).any():
        raise InputError(f"this decision has no full window: its stream lacked {system.window} samples in a row")

    previous, decision = system.decisions.index(event.previous), system.decisions.index(event.decision)
    traffic = _traffic_after(baseline, previous)
    decided = system.decide(traffic, np.full(len(traffic), previous))
    rival = _rival(decided, previous, decision)
    reference = typical(traffic if rival is None else traffic[decided == rival])
    score, quantity = _favour(system, previous, decision, rival)
    read = slice(-system.depth, None)
    window, rng = firing.window[read], np.random.default_rng(0)
    values: Floats = np.zeros(firing.window.shape)

    if method == "lime":
        fit = lime(score, window, Binned(traffic[:, read], "quartile"), rng, features=window.size)
        values[read] = fit.values(window.shape)
        verdict = ", which is poor" if fit.r_squared < POOR_FIT else ""
        note = f"LIME weights on {quantity}, against baseline traffic, fit with R² {fit.r_squared:.2f}{verdict}."
    else:
        found = kernel_shap(
            score, window, reference[read], Layout.of(window.shape, order="time,signal").segments(), rng
        )
        values[read] = found.values
        where = "" if rival is None else f" that gives {system.decisions[rival]}"
        note = (
            f"{'Exact' if found.exact else 'Sampled'} Shapley values of {quantity}, which sum to its change of "
            f"{found.change:.3g} from a typical baseline window{where}."
        )
    return FiringAttribution(method, [s.name for s in system.signals], values.tolist(), reference.tolist(), note)


def _traffic_after(baseline: Baseline, previous: int) -> Floats:
    """Raw baseline windows; those that follow the same decision, where there are enough."""
    system, traffic = baseline.system, baseline.traffic
    ends = np.flatnonzero(traffic.is_full(system.window))
    in_scope = ends[traffic.previous[ends] == previous]
    ends = in_scope if len(in_scope) >= LEAST_IN_SCOPE else ends
    most = min(TRAFFIC_WINDOWS, TRAFFIC_CELLS // (system.window * len(system.signals)))
    ends = np.random.default_rng(0).permutation(ends)[:most]
    return traffic.values[ends[:, None] + np.arange(1 - system.window, 1), : len(system.signals)]


def _rival(decided: np.ndarray, previous: int, decision: int) -> int | None:
    """What was not decided: a reference that gave the same decision would leave nothing to explain."""
    others = decided[decided != decision]
    if not len(others):
        return None
    return previous if previous in others else int(np.bincount(others).argmax())


def _favour(system: System, previous: int, decision: int, rival: int | None) -> tuple[Score, str]:
    """The number that is explained, and its name. A lead, since scores may all rise and fall together."""
    scores, names = getattr(system.model, "scores", None), system.decisions
    other = previous if rival is None else rival

    def favour(windows: Floats) -> Floats:
        before = np.full(len(windows), previous)
        if scores is None:
            return (system.decide(windows, before) == decision).astype(np.float64)
        found = scores(windows, before)
        return found[:, decision] - found[:, other]

    if scores is None:
        return favour, f"whether the model decides {names[decision]}"
    return favour, f"the lead of {names[decision]}'s score over {names[other]}'s"
