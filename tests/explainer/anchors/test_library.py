from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

import stlwatch
from helpers.support import batch_of, fresh_windows, holds, matches
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.engine import Engine

# Least coverage, least share of firings explained, and least share of them with a fleet-wide anchor.
TARGETS = {"transmission": (0.97, 0.85, 0.90), "acas-xu": (0.90, 0.0, 0.0)}


@pytest.fixture(scope="module")
def fresh(baseline):
    return fresh_windows(baseline.system, 4000, seed=77)


def test_the_library_covers_a_fresh_fleet_and_keeps_its_claims(baseline, fresh):
    windows, decisions, previous = fresh
    right, wrong, cited = np.zeros((3, len(windows)), bool)
    missed = 0
    for anchor in baseline.anchors:
        found = matches(anchor, baseline.system, windows, previous)
        right |= found & (decisions == anchor.decision)
        cited |= found & (decisions == anchor.decision) & (anchor.previous is not None)
        wrong |= found & (decisions != anchor.decision)
        missed += (decisions[found] == anchor.decision).mean() < 0.95
        assert anchor.precision_lower >= 0.95
        assert 1 - anchor.precision <= (1 - anchor.base_rate) / 2
        assert anchor.condition.depth == 1
        assert "rpm" not in anchor.formula
    coverage, firings, _ = TARGETS[baseline.system.name]
    assert (right | wrong).mean() >= coverage
    assert 1 - wrong.sum() / (right | wrong).sum() >= 0.96
    assert cited[decisions != previous].mean() >= firings
    assert missed <= 0.05 * len(baseline.anchors)
    assert baseline.manifest.record.covered == pytest.approx((right | wrong).mean(), abs=0.01)


def explain(explainer, system, fresh, at):
    windows, decisions, previous = fresh
    raw = windows[at, :, : len(system.signals)]
    return explainer.explain(raw, system.decisions.index(previous[at]), system.decisions.index(decisions[at]))[0]


def test_nearly_every_firing_gets_an_anchor_that_holds_up(baseline, fresh):
    system, (windows, decisions, previous) = baseline.system, fresh
    explainer = baseline.explainer(SearchSettings())
    firings = np.random.default_rng(0).choice(np.flatnonzero(decisions != previous), 100, replace=False)
    explanations = {at: explain(explainer, system, fresh, at) for at in firings}
    certified = {at: each for at, each in explanations.items() if each.status == "certified"}
    fleet_wide = [each for each in certified.values() if each.ranges is None]
    assert len(certified) >= 0.95 * len(firings)
    assert len(fleet_wide) >= TARGETS[system.name][2] * len(firings)
    for at, each in certified.items():
        assert each.decision == decisions[at] and each.previous == previous[at]
        assert matches(each, system, windows[[at]], previous[[at]])[0]
        assert (each.source == "local") == (each.ranges is not None)
    # A narrow anchor has few matches here, so it fails only if chance cannot account for its misses.
    outcomes = [decisions[matches(each, system, windows, previous)] == each.decision for each in fleet_wide]
    assert min(binom.cdf(right.sum(), len(right), 0.95) for right in outcomes) > 0.01
    assert np.concatenate(outcomes).mean() >= 0.95
    assert all("but only within" in each.summary for each in certified.values() if each.ranges)
    assert max(len(each.summary.split("\n")) for each in explanations.values()) <= 4
    assert np.mean([each.response is not None for each in explanations.values()]) >= 0.7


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


def test_a_firing_that_was_stored_without_its_samples_is_a_plain_outcome(cars):
    explanation, _ = cars.explainer(SearchSettings()).explain(np.full((4, 3), np.nan), 0, 1)
    assert (explanation.status, explanation.formula, explanation.as_anchor()) == ("too-short", None, None)


def test_an_anchor_with_no_scope_is_never_cited(cars):
    claims = {"precision": 1, "precision_lower": 0.99, "coverage": 0.5, "base_rate": 0.1}
    anywhere = Anchor(decision="2", formula="once[0,0](speed > 10)", **claims)
    old = replace(cars, manifest=cars.manifest.model_copy(update={"anchors": [anywhere]}))
    firings = Engine(old).feed(batch_of(*(("car", time, 1000, 3 * time, 0.1) for time in range(5)))).firings
    assert [(event.decision, event.anchor) for event in firings.events] == [("2", None)]
    assert firings[0].explain(old.explainer(SearchSettings()))[0].previous == "1"


def test_rules_read_only_the_signals_and_samples_that_a_function_uses():
    rng = np.random.default_rng(0)
    level = rng.normal(size=(6000, 1)) + 0.05 * rng.normal(size=(6000, 6))
    data = np.stack([level, level + 0.01 * rng.normal(size=level.shape), rng.normal(size=level.shape)], axis=2)

    def model(windows):
        return windows[:, -1, 0] + 0.3 * windows[:, -2, 2] > 0.5

    explainer = stlwatch.Explainer(model, data, ["level", "twin", "tilt"])
    terms = [term for row in data[:10] for term in explainer.explain(row).as_anchor().condition.terms]
    assert {term.signal for term in terms} == {"level", "tilt"}
    assert max(term.lookback.oldest for term in terms) == 1


def test_a_one_line_policy_gets_a_few_rules_about_what_it_reads():
    def policy(rows):
        return rows[:, 0] + 0.5 * rows[:, 1] > 0

    rng, state, rows = np.random.default_rng(0), np.zeros(2), []
    for noise in rng.normal(0, 0.05, 12_000):
        rows.append([*state, state[0] + noise])
        state = state + np.array([0.1 * state[1], 0.1 * state[0] + (-0.3 if policy(state[None])[0] else 0.3) + noise])
    system = stlwatch.System(signals=["angle", "spin", "echo"], period=1, model=policy, decisions=["left", "right"])
    manifest = stlwatch.learn(system, np.array(rows)).core.manifest
    terms = [term for anchor in manifest.anchors for term in anchor.condition.terms]
    assert len(manifest.anchors) + len(manifest.responses) <= 12
    assert manifest.record.covered >= 0.9
    assert {(term.signal, term.lookback.oldest) for term in terms} <= {("angle", 0), ("spin", 0)}
