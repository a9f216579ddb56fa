from dataclasses import replace

import numpy as np
import pytest

from stlwatch import StlwatchError, System, diff, learn
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.screen import holds
from stlwatch.monitor.versions import beyond, comparison
from stlwatch.signals import Windows

SIGNALS = ["a", "b", "c"]
ROWS = np.random.default_rng(0).uniform(-2, 2, (12_000, 3))


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    monkeypatch.setattr(beyond, "MOST_DRAWS", 20_000)


def version(model, signals=SIGNALS, decisions=("off", "on"), **keys):
    return System(signals=signals, period=1, decisions=decisions, model=model, **keys)


def first(x):
    return x[:, 0] + 0.5 * x[:, 1] > 1.5


def box(x):
    return (x[:, 2] > 1.13) & (x[:, 0] < 0.27) & (x[:, 0] > -1.41)


def matched(formula, rows):
    return holds(parse_formula(formula), version(first).signals, Windows.of(rows[:, None]))


def test_a_model_does_not_differ_from_itself():
    found = diff(version(first), version(first), ROWS, fail_on="disagreement")
    assert (found.rate, found.changes, found.beyond_traffic, found.passed) == (0, [], [], True)


def test_a_planted_box_is_found_with_its_signals_and_edges():
    found = diff(version(first), version(lambda x: first(x) | box(x)), ROWS)
    rule, fresh = found.changes[0], np.random.default_rng(1).uniform(-2, 2, (50_000, 3))
    edges = {(term.signal, term.above): term.threshold for term in parse_formula(rule.formula).terms}
    assert (rule.old, rule.new) == ("off", "on")
    assert edges == pytest.approx({("c", True): 1.13, ("a", False): 0.27, ("a", True): -1.41}, abs=0.02)
    assert box(fresh)[matched(rule.formula, fresh)].mean() >= rule.precision_lower >= 0.95
    assert found.rate == box(ROWS).mean() == pytest.approx(sum(change.share for change in found.changes))
    assert all(list(example.signals.values()) == ROWS[int(example.time)].tolist() for example in rule.examples)


def test_a_difference_that_the_traffic_shows_is_not_also_beyond_it():
    signals = {name: {"range": [-2, 2]} for name in SIGNALS}
    found = diff(version(first, signals), version(lambda x: first(x) | box(x), signals), ROWS)
    assert found.beyond_traffic == []


def test_too_few_windows_for_a_rule_are_still_counted_and_placed():
    found = diff(version(first), version(lambda x: first(x) | (x[:, 2] < -1.99)), ROWS)
    (rest,) = found.changes
    assert found.differing == ((ROWS[:, 2] < -1.99) & ~first(ROWS)).sum()
    assert rest.formula is None
    assert rest.mostly.formula == "once[0,0](c < -1.9)"


def test_a_sign_bug_past_the_recorded_range_fails_the_gate():
    buggy = version(lambda x: first(x * np.where(x > 2.2, [1, -1, 1], 1)))
    found = diff(version(first), buggy, ROWS, fail_on="disagreement,in-traffic")
    assert [gate.outcome for gate in found.gates] == ["failed", "passed"]
    assert all(example.signals.b > 2.2 for change in found.beyond_traffic for example in change.examples)
    assert "once[0,0](b > 2.2" in found.beyond_traffic[0].formula


def test_a_bug_in_a_corner_that_correlated_traffic_leaves_empty_is_found():
    rows = ROWS.copy()
    rows[:, 2] = rows[:, 1]
    found = diff(version(first), version(lambda x: first(x) | (x[:, 1] > 1) & (x[:, 2] < -1)), rows, beyond=0)
    assert found.rate == 0
    assert found.beyond_traffic[0].new == "on"


def test_a_bug_beside_the_traffic_is_found_in_a_far_wider_range():
    signals = {name: {"range": [-2000, 2000]} for name in SIGNALS}
    buggy = version(lambda x: first(x) | (x[:, 2] > 2.5) & (np.abs(x) < 5).all(axis=1), signals)
    assert diff(version(first, signals), buggy, ROWS).probe.differing > 0


def test_a_flag_is_only_given_its_own_values():
    rows = np.column_stack([ROWS[:, :2], ROWS[:, 2] > 0])
    old, new = version(lambda x: x[:, 2] > 0.5), version(lambda x: x[:, 2] == 1)
    assert diff(old, new, rows).beyond_traffic == []


def test_inputs_on_which_the_new_version_fails_are_a_change():
    def fragile(x):
        if (x[:, 2] < -3.9).any():
            raise ValueError("no such table entry")
        return first(x)

    found = diff(version(first), version(fragile), ROWS)
    assert {change.new for change in found.beyond_traffic} == {"(no answer)"}


def test_signals_and_decisions_are_matched_by_name():
    reordered = version(lambda x: ~first(x[:, ::-1]), SIGNALS[::-1], ("on", "off"))
    assert diff(version(first), reordered, ROWS, fail_on="disagreement").passed


def test_a_new_version_may_have_a_signal_and_a_decision_more():
    new = version(lambda x: np.where(x[:, 2] > 1, 2, first(x)), decisions=("off", "on", "trip"))
    found = diff(version(first, ["a", "b"]), new, ROWS)
    assert found.rate == (ROWS[:, 2] > 1).mean()
    assert {(change.old, change.new) for change in found.changes} == {("off", "trip"), ("on", "trip")}


def test_models_with_state_each_keep_their_own():
    def smoothing(level):
        def step(state, x):
            state = 0.5 * state + 0.5 * x[:, :1]
            return state, state[:, 0] > level

        return version({"python": step, "state": 1})

    smoothed, state = [], 0.0
    for value in ROWS[:2000, 0]:
        smoothed.append(state := 0.5 * state + 0.5 * value)
    assert diff(smoothing(0), smoothing(0), ROWS[:2000]).differing == 0
    assert diff(smoothing(0), smoothing(0.5), ROWS[:2000]).differing == sum(0 < each <= 0.5 for each in smoothed[3:])


def test_both_get_the_old_versions_previous_decision(transmission):
    def never_leaves_third(windows, previous):
        return np.where(previous == 2, 2, transmission.decide(windows, previous))

    new = replace(transmission, model=replace(transmission.model, decide=never_leaves_third))
    found = diff(transmission, new, simulate={"streams": 300})
    assert {(change.new, example.previous) for change in found.changes for example in change.examples} == {("3", "3")}
    # The bundled simulator has the old model built in, so it says nothing of the new one.
    assert found.closed_loop is None


def test_long_traffic_is_all_counted_though_not_all_kept(monkeypatch):
    monkeypatch.setattr(comparison, "MOST_VALUES", 60_000)
    found = diff(version(first), version(lambda x: first(x) | box(x)), ROWS)
    assert sum(change.share for change in found.changes) == pytest.approx(box(ROWS).mean())


def tank(top):
    def step(state, decisions, rng):
        level = np.zeros(len(decisions)) if state is None else state["level"] + np.where(decisions == "fill", 1, -1)
        return {"level": level}

    keys = {"simulator": step, "requirements": {"dry": "level < 3.5"}} if top == 2 else {}
    return version(lambda x: x[:, 0] > top, ["level"], ("fill", "drain"), **keys)


def test_each_version_steers_the_old_ones_simulator_under_its_requirements():
    # The old level runs 0 1 2 3 2 3 2 3, and the new one 0 1 2 3 4 3 4 3.
    found = diff(tank(2), tank(3), simulate={"streams": 10, "steps": 8}, fail_on="violation,reversal")
    old, new = found.closed_loop.old, found.closed_loop.new
    assert (old.violations.dry, old.firings, old.reversals) == (0, 50, 40)
    assert (new.violations.dry, new.firings, new.reversals) == (20, 40, 30)
    assert [gate.outcome for gate in found.gates] == ["failed", "passed"]


def test_it_names_the_rules_of_the_baseline_that_are_no_longer_met():
    old = version(lambda x: x[:, 0] > 0)
    baseline = learn(old, ROWS)
    assert diff(old, old, baseline=baseline).rules.lost == []
    found = diff(old, version(lambda x: x[:, 0] > 0.5), baseline=baseline, fail_on="rule")
    assert {rule.decision for rule in found.rules.lost} == {"on"}
    assert found.rules.lost[0].precision.new == pytest.approx(0.75, abs=0.04)
    assert not found.passed


def test_a_proof_that_is_lost_beyond_the_traffic_comes_with_a_counter_example(tmp_path):
    def network(name, slope):
        # The score of "on" is relu(a) - slope * relu(a - 3), against 0.5.
        rows = "2,1,2,2", "1,2,2", "0", "-9", "9", "0,0", "1,1", "1", "1", "0", "-3", "0,0", f"1,{-slope}", "0.5", "0"
        (tmp_path / name).write_text(",\n".join(rows) + ",\n")
        return version(tmp_path / name, ["a"])

    old, rows = network("old.nnet", 0), ROWS[:, :1]
    rows = rows[np.abs(rows[:, 0] - 0.5) > 0.2]
    baseline = learn(old, rows)
    rule = replace(baseline.core.anchors[0], decision="on", previous=None, formula="once[0,0](a > 0.6)")
    manifest = baseline.core.manifest.model_copy(update={"anchors": [rule]})
    baseline = replace(baseline, core=replace(baseline.core, manifest=manifest))
    found = diff(old, network("new.nnet", 3), rows, baseline=baseline)
    (lost,) = found.rules.lost
    assert (found.rate, lost.precision, lost.proof) == (0, None, "refuted")
    assert lost.counter_example.window[-1].a >= 4.25


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"period": 2}, "give both one period"),
        ({"decisions": ["no", "yes"]}, "the same names"),
        ({"signals": {"a": "ft", "b": "", "c": ""}}, "is in m in the old version and in ft"),
        ({"signals": ["a", "b", "d"]}, 'only the old version has the signal "c"'),
        ({"model": None}, "has no model to ask"),
    ],
)
def test_versions_that_cannot_be_compared_are_refused(keys, message):
    old = {"signals": {"a": "m", "b": "", "c": ""}, "period": 1, "decisions": ["off", "on"], "model": first}
    with pytest.raises(StlwatchError, match=message):
        diff(System(**old), System(**old | keys), ROWS)
