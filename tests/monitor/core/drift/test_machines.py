"""Drift in one machine with no model, through the Python API."""

import numpy as np
import pytest

import stlwatch

SIGNALS = {"flow": "L/min", "pressure": "bar", "current": "A", "oil": "degC"}
FAULT = slice(400, 900)


def pump(rows, seed):
    """A demand wanders, and three sensors follow it. The oil only warms up."""
    rng, demand = np.random.default_rng(seed), np.zeros(rows)
    for row, push in enumerate(rng.normal(0, 0.25, rows)):
        demand[row] = 0.96 * demand[row - 1] + push
    true = [30 + 6 * demand, 4 + 0.5 * demand + 0.05 * demand**2, 12 + 2 * demand, 40 + seed + np.arange(rows) / 500]
    return (np.column_stack(true) + rng.normal(0, [0.15, 0.015, 0.05, 0.05], (rows, 4))).round(3)


@pytest.fixture(scope="module")
def system():
    return stlwatch.System(signals=SIGNALS, period=1)


@pytest.fixture(scope="module")
def baseline(system):
    return stlwatch.learn(system, pump(8000, seed=0))


def watch(baseline, rows, **settings):
    monitor = stlwatch.Monitor(baseline.system, baseline, **settings)
    events = monitor.feed(rows) + monitor.flush()
    return [event for event in events if event.type.startswith("drift")], monitor.status().drift


def spoiled(fault):
    rows, rng = pump(1300, seed=1), np.random.default_rng(2)
    flow, pressure, current, _ = rows[FAULT].T
    match fault:
        case "gain":
            pressure *= 1.3
        case "sign":
            current *= -1
        case "offset":
            flow -= 4
        case "swap":
            flow[:], current[:] = current.copy(), flow.copy()
        case "frozen":
            current[:] = 11.5
        case "noise":
            flow += rng.normal(0, 4, len(flow))
        case "dropouts":
            pressure[::15] = 0
    return rows


@pytest.mark.parametrize(
    ("fault", "kind", "signals", "value"),
    [
        ("gain", "gain", ["pressure"], 1.3),
        ("sign", "gain", ["current"], -1),
        ("offset", "offset", ["flow"], -4),
        ("swap", "swap", ["current", "flow"], None),
        ("frozen", "frozen", ["current"], 11.5),
        ("noise", "noise", ["flow"], 4),
        ("dropouts", "dropouts", ["pressure"], 0),
    ],
)
def test_a_sensors_fault_is_one_episode_with_its_diagnosis(baseline, fault, kind, signals, value):
    (drift, *updates, cleared), status = watch(baseline, spoiled(fault))
    last = [drift, *updates][-1]
    assert [event.type for event in updates] == ["drift_updated"] * len(updates)
    assert {event.drift_id for event in [*updates, cleared]} == {drift.id}
    assert drift.signals[0] in signals
    assert (drift.streams, drift.stream_count, drift.severity) == (["main"], 1, "warning")
    assert drift.since == pytest.approx(FAULT.start, abs=5)
    assert (last.diagnosis.kind, sorted(last.signals), last.severity) == (kind, signals, "critical")
    assert value is None or last.diagnosis.value == pytest.approx(value, rel=0.15 if kind == "noise" else 0.05)
    assert FAULT.stop - 15 < cleared.time < FAULT.stop + (90 if kind == "dropouts" else 60)
    assert status.state == "no-drift"


def test_a_stream_that_is_faulty_from_its_first_sample_is_found(baseline):
    (drift, *_), _ = watch(baseline, pump(100, seed=3) * [1, 14.5, 1, 1])
    assert (drift.signals[0], drift.since) == ("pressure", 0)


def test_a_second_fault_of_the_same_stream_is_another_episode(baseline):
    rows = spoiled("gain")
    rows[700:800, 2] = rows[700, 2]
    events, _ = watch(baseline, rows)
    first, second = [event for event in events if event.type == "drift"]
    assert (first.signals[0], second.signals[0], second.diagnosis.kind) == ("pressure", "current", "frozen")
    ends = {event.drift_id: event.time for event in events if event.type == "drift_cleared"}
    assert 800 < ends[second.id] < FAULT.stop < ends[first.id]


def test_held_samples_are_no_evidence(baseline):
    rows = pump(3000, seed=4)
    arrives = np.arange(3000) % 9 < 6
    events, status = watch(
        baseline, {"time": np.flatnonzero(arrives), **dict(zip(SIGNALS, rows[arrives].T, strict=True))}
    )
    assert not events
    assert status.state == "no-drift"


def test_no_drift_is_said_only_after_enough_samples(baseline):
    _, early = watch(baseline, pump(20, seed=5))
    assert early.state == "uncalibrated"
    assert "18 samples have been judged" in early.lacking[0]
    assert watch(baseline, pump(400, seed=5))[1].state == "no-drift"


def test_learning_says_what_it_can_find_and_what_it_cannot(baseline):
    said = repr(baseline)
    assert "a gain of 2" in said
    assert "False alarms: none in 7,99" in said or "False alarms: none in 8,000" in said
    assert "range of oil" in said
    assert "anchor" not in said


@pytest.mark.parametrize(("every", "is_promised"), [(1000, True), (1_000_000, False)])
def test_a_false_alarm_rate_is_promised_only_where_the_baseline_bears_it_out(baseline, every, is_promised):
    events, status = watch(baseline, pump(20_000, seed=6), false_alarm_every=every)
    assert status.false_alarms.is_promised == is_promised
    assert sum(event.type == "drift" for event in events) <= 20_000 / every or not is_promised


def test_one_sample_at_a_time_gives_the_events_of_one_batch(baseline):
    rows, monitor = spoiled("offset")[300:1000], stlwatch.Monitor(baseline.system, baseline)
    stepped = [event for row in rows for event in monitor.step(dict(zip(SIGNALS, row, strict=True)))]
    expected, _ = watch(baseline, rows)
    assert [each.to_dict() for each in stepped if each.type.startswith("drift")] == [
        each.to_dict() for each in expected
    ]


def test_a_saved_baseline_gives_the_same_events(system, baseline, tmp_path):
    baseline.save(tmp_path / "pump.stlw")
    loaded = stlwatch.Monitor(system, tmp_path / "pump.stlw").feed(spoiled("gain"))
    expected, _ = watch(baseline, spoiled("gain"))
    assert [each.to_dict() for each in loaded if each.type.startswith("drift")] == [each.to_dict() for each in expected]


def boat(rows, seed):
    """The rudder wanders, and the heading follows it round and round."""
    rng, rudder = np.random.default_rng(seed), np.zeros(rows)
    for row, push in enumerate(rng.normal(0, 1.5, rows)):
        rudder[row] = 0.95 * rudder[row - 1] + push
    return np.column_stack([rudder, np.cumsum(rudder + 2) + rng.normal(0, 0.2, rows)])


@pytest.mark.parametrize("turn", [360, 2 * np.pi])
def test_a_heading_that_wraps_is_judged_as_sharply_as_it_turns(turn):
    def wrapped(rows):
        return np.column_stack([rows[:, 0], rows[:, 1] % 360 * turn / 360])

    baseline = stlwatch.learn(
        stlwatch.System(signals={"rudder": "deg", "heading": ""}, period=1), wrapped(boat(6000, 0))
    )
    assert not watch(baseline, wrapped(boat(3000, seed=1)))[0]
    rows = boat(400, seed=2)
    rows[300:, 1] += 12
    events, _ = watch(baseline, wrapped(rows))
    assert (events[0].signals[0], events[0].time) == ("heading", 300)
    monitor = stlwatch.Monitor(baseline.system, baseline)
    stepped = [event for a, b in wrapped(rows) for event in monitor.step({"rudder": a, "heading": b})]
    assert [each.to_dict() for each in stepped if each.type.startswith("drift")] == [each.to_dict() for each in events]


def test_one_fault_in_runs_that_follow_each_other_is_one_episode(baseline):
    monitor, events = stlwatch.Monitor(baseline.system, baseline), []
    for run in range(4):
        rows = pump(300, seed=10 + run)
        rows[:, 0] = np.roll(rows[:, 0], 5)
        events += monitor.feed(
            {"stream": [f"run-{run}"] * 300, "time": np.arange(300), **dict(zip(SIGNALS, rows.T, strict=True))}
        )
    assert [event.type for event in events if event.type in ("drift", "drift_cleared")] == ["drift"]
    assert monitor.status().drift.episodes[0].stream_count == 4


def test_a_fault_that_comes_and_goes_soon_stays_one_episode(baseline):
    rows = pump(6000, seed=7)
    rows[np.arange(6000) % 400 >= 300, 0] -= 4
    events, _ = watch(baseline, rows)
    assert 1 < sum(event.type == "drift" for event in events) <= 4
