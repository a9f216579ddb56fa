"""Continuous outputs, and the decisions that may be made of them."""

import numpy as np
import pytest

from helpers.support import batch_of, of_type
from helpers.toml_systems import loaded, write_graph
from stlwatch.api.system import System
from stlwatch.errors import StlwatchError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.learn import blank_baseline, record
from stlwatch.monitor.core.engine import Engine
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

SAMPLES = np.array([[0.1, 0], [-0.5, 1], [0.2, 3], [0, -1], [-0.1, -4]])
TORQUES = [-0.4, 1.5, -2.3, 0.5, 2.4]


def policy(rows):
    return -4 * rows[:, 0] - 0.5 * rows[:, 1]


def pendulum(**keys):
    usual = {"signals": {"angle": "rad", "speed": "rad/s"}, "period": 1, "model": policy, "outputs": {"torque": "N m"}}
    return System(**usual | keys)


def batch(system, samples=SAMPLES):
    """The trace's own columns for the outputs must not count."""
    return batch_of(*(("a", at, *sample, *[99] * len(system.outputs)) for at, sample in enumerate(samples)))


def recorded(system):
    traffic = record(system, [batch(system)]).traffic
    return traffic.values[:, 2 : len(system.signals)], traffic.decisions


def events_of(system):
    return Engine(blank_baseline(system, record(system, [batch(system)]), SearchSettings())).feed(batch(system)).events


def test_a_policys_torque_is_a_signal_that_a_requirement_checks():
    system = pendulum(requirements={"gentle": "abs(torque) < 2"})
    assert [(signal.name, signal.unit) for signal in system.outputs] == [("torque", "N m")]
    events = events_of(system)
    assert [(event.type, event.time) for event in events] == [("violation", 2), ("violation", 4)]
    assert [event.robustness for event in events] == pytest.approx([-0.3, -0.4])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"decisions": ["left", "coast", "right"], "model": {"python": policy, "threshold": [-1, 1]}}, [1, 2, 0, 1, 2]),
        ({"decisions": {"coast": "", "push": {"when": "abs(torque) > 1"}}}, [0, 1, 1, 0, 1]),
        (
            {"decisions": {"hard": {"when": "torque>2"}, "soft": {"when": "0 < torque <= 3"}, "back": ""}},
            [2, 1, 2, 1, 0],
        ),
        (
            {"decisions": {"a": "", "b": {"when": "not (torque * speed < 0) or (angle) > 0.15 AND fast > 2"}}},
            [1, 1, 1, 0, 0],
        ),
    ],
)
def test_decisions_are_bands_or_conditions(keys, expected):
    system = pendulum(derived={"fast": "abs(speed)"}, **keys)
    outputs, decisions = recorded(system)
    assert outputs[:, 0] == pytest.approx(TORQUES)
    assert decisions.tolist() == expected
    assert system.decide(batch(system).values[:, None], decisions).tolist() == expected
    assert len(of_type(events_of(system), "decision")) == np.count_nonzero(np.diff(expected, prepend=0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.column_stack([policy(x), x[:, 1]]),
        lambda x: (policy(x), x[:, 1]),
        lambda x: {"more": 0, "Brake": x[:, 1], "torque": policy(x)},
        {"python": lambda row: [policy(row[None])[0], row[1]], "batched": False},
    ],
)
def test_several_outputs_come_as_columns_a_tuple_or_a_dictionary(function):
    outputs, _ = recorded(pendulum(model=function, outputs=["torque", "brake"]))
    np.testing.assert_allclose(outputs, np.column_stack([TORQUES, SAMPLES[:, 1]]))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('[outputs]\nforce = "N"', [TORQUES]),
        ('[outputs]\nvalue = ""', [np.negative(TORQUES)]),
        ('output = "value"\n[outputs]\nforce = "N"', [np.negative(TORQUES)]),
        ('[outputs]\nvalue = ""\naction = ""', [np.negative(TORQUES), TORQUES]),
    ],
)
def test_an_onnx_output_is_found_by_name_or_else_by_its_width(tmp_path, keys, expected):
    nodes, weights = [("MatMul", "x w", "action"), ("Neg", "action", "value")], np.float32([[-4], [-0.5]])
    write_graph(tmp_path / "m.onnx", nodes, {"x": [1, 2]}, {"action": None, "value": None}, w=weights)
    path = tmp_path / "m.onnx"
    system = loaded(tmp_path, f"[model]\nonnx = '{path}'\n{keys}", "[]")
    traffic = record(
        system, [batch_of(*(("a", at / 10, *row, *[0] * len(expected)) for at, row in enumerate(SAMPLES)))]
    ).traffic
    np.testing.assert_allclose(traffic.values[:, 2:].T, expected, atol=1e-6)


def test_a_sample_with_no_finite_output_is_rejected():
    with np.errstate(divide="ignore"):
        (event,) = events_of(pendulum(model=lambda rows: 1 / rows[:, 0]))
    assert (event.type, event.time, event.cause) == ("rejected", 3, "model")
    assert "at angle = 0, speed = -1: it gave an output that is not a finite number" in event.reason


def test_a_requirement_on_an_output_is_unknown_until_the_model_has_its_samples():
    model = {"python": lambda rows: rows[:, -1, 1] - rows[:, 0, 1], "input": "time,signal", "samples": 2}
    assert not events_of(pendulum(model=model, requirements={"moves": "abs(torque) > 0.5"}))


def test_a_simulator_finds_the_outputs_in_its_state():
    def step(state, decisions, rng):
        return {"angle": np.ones(len(decisions)) if state is None else state["angle"] + state["torque"] / 8, "speed": 0}

    fleet = simulate_fleet(pendulum(simulator=step), FleetPlan(streams=1, steps=3))
    assert fleet.values.tolist() == [[1, 0, -4], [0.5, 0, -2], [0.25, 0, -1]]


def test_a_rule_may_read_what_the_model_and_the_conditions_read_but_no_output():
    keys = {"signals": ["a", "b", "c", "d"], "derived": {"ab": "a + b", "twice": "2 * ab", "ad": "a + d"}}
    keys |= {"model": {"python": abs, "signals": "ab"}, "decisions": {"off": "", "on": {"when": "torque > c"}}}
    system = pendulum(**keys)
    assert [system.all_signals[column].name for column in system.relevant_columns] == ["a", "b", "c", "ab", "twice"]


WHEN = {"coast": "", "push": {"when": "torque > 1"}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"outputs": None}, "say what the model gives"),
        ({"model": None}, r"need a \[model\]"),
        ({"outputs": ["a", "b"]}, 'it gave 1 a row, not a number for each of the outputs "a", "b"'),
        ({"outputs": ["Speed"]}, "too alike"),
        ({"decisions": ["left", "right"]}, "say how the outputs give the decisions"),
        ({"decisions": WHEN, "model": {"python": policy, "threshold": 0}}, "ones that have no when"),
        ({"decisions": WHEN, "outputs": None}, r"name them in \[outputs\]"),
        ({"decisions": WHEN | {"coast": {"when": "torque < 1"}}}, "for all but one"),
        ({"decisions": WHEN | {"push": {"when": "torque"}}}, "decisions.push.when: it ends too soon; compare values"),
        ({"decisions": WHEN | {"push": {"when": "force > 1"}}}, 'no signal is named "force"'),
        ({"derived": {"power": "torque * speed"}}, 'derived.power reads the output "torque"'),
        ({"model": {"python": policy, "signals": ["angle", "torque"]}}, "cannot read its own output"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(StlwatchError, match=message):
        pendulum(**keys)
