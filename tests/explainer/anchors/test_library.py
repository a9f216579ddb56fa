import numpy as np
import pytest

from helpers.support import fresh_windows, holds, matches
from stlwatch.explainer.anchors.settings import SearchSettings

# Least coverage, least share of firings explained, and least share of them with a fleet-wide anchor.
TARGETS = {"transmission": (0.97, 0.85, 0.90), "acas-xu": (0.90, 0.0, 0.40)}


@pytest.fixture(scope="module")
def fresh(baseline):
    return fresh_windows(baseline.system, 4000, seed=77)


def test_the_library_covers_a_fresh_fleet_and_keeps_its_claims(baseline, fresh):
    windows, decisions, previous = fresh
    right, wrong = np.zeros((2, len(windows)), bool)
    missed = 0
    for anchor in baseline.anchors:
        found = matches(anchor, baseline.system, windows, previous)
        right |= found & (decisions == anchor.decision)
        wrong |= found & (decisions != anchor.decision)
        missed += (decisions[found] == anchor.decision).mean() < 0.95
        assert anchor.precision_lower >= 0.95
    coverage, firings, _ = TARGETS[baseline.system.name]
    assert (right | wrong).mean() >= coverage
    assert 1 - wrong.sum() / (right | wrong).sum() >= 0.96
    assert right[decisions != previous].mean() >= firings
    assert missed <= 0.05 * len(baseline.anchors)
    assert baseline.manifest.record.covered == pytest.approx((right | wrong).mean(), abs=0.01)


def explain(explainer, system, fresh, at):
    windows, decisions, previous = fresh
    raw = windows[at, :, : len(system.signals)]
    return explainer.explain(raw, system.decisions.index(previous[at]), system.decisions.index(decisions[at]))[0]


def test_nearly_every_firing_gets_an_anchor_that_holds_up(baseline, fresh):
    system, (windows, decisions, previous) = baseline.system, fresh
    explainer = baseline.explainer(SearchSettings())
    firings = np.random.default_rng(0).choice(np.flatnonzero(decisions != previous), 150, replace=False)
    explanations = {at: explain(explainer, system, fresh, at) for at in firings}
    certified = {at: each for at, each in explanations.items() if each.status == "certified"}
    fleet_wide = [each for each in certified.values() if each.ranges is None]
    assert len(certified) >= 0.95 * len(firings)
    assert len(fleet_wide) >= TARGETS[system.name][2] * len(firings)
    for at, each in certified.items():
        assert each.decision == decisions[at] and each.previous in (None, previous[at])
        assert matches(each, system, windows[[at]], previous[[at]])[0]
        assert (each.source == "local") == (each.ranges is not None)
    held = [
        (decisions[matches(each, system, windows, previous)] == each.decision).mean() >= 0.95 for each in fleet_wide
    ]
    assert np.mean(held) >= 0.95


def test_a_local_anchor_holds_on_uniform_draws_in_its_scope(drones):
    system = drones.system
    fresh = _, decisions, previous = fresh_windows(system, 20, seed=5)
    explainer, rng = drones.explainer(SearchSettings()), np.random.default_rng(0)
    turns = np.flatnonzero((previous == "COC") & (decisions != "COC"))[:8]
    local = [each for at in turns if (each := explain(explainer, system, fresh, at)).source == "local"]
    assert len(local) >= 5
    for each in local:
        draws = rng.uniform(*np.array(list(each.ranges.values())).T, (100_000, 1, 6))
        inside = draws[holds(each.formula, system.all_signals, system.with_derived(draws))]
        decided = system.decide(inside, np.zeros(len(inside), np.int64))
        assert (decided == system.decisions.index(each.decision)).mean() >= 0.95


def test_an_explanation_does_not_depend_on_earlier_ones(baseline, fresh):
    firings = np.flatnonzero(fresh[1] != fresh[2])[:12]
    settings = SearchSettings(precision=0.96)
    first, second = baseline.explainer(settings), baseline.explainer(settings)
    forwards = [explain(first, baseline.system, fresh, at) for at in firings]
    assert forwards == [explain(second, baseline.system, fresh, at) for at in firings[::-1]][::-1]
    assert all(each.precision_lower >= 0.96 for each in forwards if each.formula)


def test_a_short_window_is_a_plain_outcome(cars):
    explanation, _ = cars.explainer(SearchSettings()).explain(np.full((4, 3), np.nan), 0, 1)
    assert (explanation.status, explanation.formula, explanation.as_anchor()) == ("too-short", None, None)
