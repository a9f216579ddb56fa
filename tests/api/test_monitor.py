import gc
import json
import pickle
import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stlwatch
from helpers.serving import running, stored
from stlwatch import Events, Monitor, System, learn
from stlwatch.errors import InputError
from stlwatch.monitor.core.events import EVENT_TYPES
from stlwatch.monitor.inputs.formats.writers import fleet_frame, messages
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet


def level_tank(**more):
    return System(
        signals={"level": "m", "flow": "l/s"},
        period=0.1,
        model=lambda rows: rows[:, 0] > 2,
        decisions=["fill", "drain"],
        **more,
    )


def levels(seed, count=300):
    rng = np.random.default_rng(seed)
    return np.column_stack([2 + np.sin(np.arange(count) / 5 + rng.uniform(0, 6)), rng.normal(5, 1, count)])


@pytest.fixture(scope="module")
def tank():
    return level_tank(requirements={"low": "level < 2.9"})


@pytest.fixture(scope="module")
def healthy(tank):
    return learn(tank, [levels(seed) for seed in range(20, 50)], budget=2)


@pytest.fixture(scope="module")
def fleet(transmission):
    """With a fault, lost and repeated rows, and decisions of which some are wrong."""
    plan = FleetPlan(streams=40, fault=next(iter(transmission.faults)), fault_from_stream=10)
    frame = fleet_frame(transmission, simulate_fleet(transmission, plan), True)
    frame[500, "decision"] = "1" if frame[500, "decision"] != "1" else "4"
    return frame[np.repeat(np.arange(len(frame)), np.random.default_rng(0).choice(3, len(frame), p=[0.01, 0.98, 0.01]))]


def comparable(events):
    """A rejection names its place, which is a line, a row, a step or an offset."""
    return [{**event, "id": None, "where": None} if "where" in event else dict(event) for event in events]


def fed(monitor, *recordings):
    return sum((monitor.feed(recording) for recording in recordings), Events()) + monitor.flush()


def test_step_feed_and_replay_give_the_same_events(cars, fleet, cli, tmp_path):
    fleet.write_csv(tmp_path / "t.csv")
    lines = cli("replay", "transmission", tmp_path / "t.csv", "--explain", "none", "--events", "-").splitlines()
    replayed = comparable(map(json.loads, lines))
    assert {"decision", "mismatch", "drift"} <= {event["type"] for event in replayed}

    monitor = Monitor(cars.system)
    stepped = [event for row in fleet.iter_rows(named=True) for event in monitor.step(row)]
    assert comparable(stepped + monitor.flush()) == replayed
    for recordings in ([tmp_path / "t.csv"], [fleet[:777], pd.DataFrame(fleet[777:].to_dict(as_series=False))]):
        assert comparable(fed(Monitor(cars.system), *recordings)) == replayed


async def test_serve_gives_the_same_events_as_feed(cars, fleet, topic, tmp_path):
    await topic.publish([pair for chunk in messages(fleet) for pair in chunk])
    async with running(cars, topic, state=tmp_path) as (_, client):
        await client.until_ready()
        await topic.until_committed(len(fleet))
    # The service stores the fleet's events with a checkpoint, so only the order within a type is the same.
    events = Monitor(cars.system).feed(fleet)
    for kind in EVENT_TYPES:
        assert comparable(stored(tmp_path, kind)) == comparable(events.of_type(kind))


def test_samples_with_no_time_go_on_a_period_apart_however_they_come(tank):
    values, monitor = levels(0, 40), Monitor(tank)
    events = monitor.feed(values[:10]) + monitor.feed({"flow": values[10:20, 1], "level": values[10:20, 0]})
    events += [event for row in values[20:30] for event in monitor.step(row)]
    events += monitor.feed(values[30:].tolist())
    drains = values[:, 0] > 2
    changes = np.flatnonzero(np.diff(drains, prepend=False))
    assert [event.time for event in events.of_type("decision")] == (changes / 10).tolist()


def test_a_step_goes_on_from_a_given_time_in_its_own_stream(tank):
    monitor, start = Monitor(tank), datetime(2027, 1, 14, tzinfo=UTC)
    monitor.step([1, 0], stream=7, time=start)
    monitor.step([1, 0])
    (event,) = monitor.step({"Level [cm]": 250, "flow": 0}, stream=7)
    assert (event.stream, event.time, event.decision) == ("7", start.timestamp() + 0.1, "drain")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 2, 3],), "a number for each of level, flow"),
        (({"level": "high", "flow": 1},), "a number for each"),
        (({"levl": 1, "flow": 1},), 'no "level"; it has levl, flow'),
        (({},), 'no "level"'),
        (([1, 2], "a", "noon"), "the time is"),
        (([1, 2], "a" * 300), "at most 256"),
    ],
)
def test_a_call_that_cannot_be_a_sample_is_refused_and_changes_nothing(tank, arguments, cause):
    monitor = Monitor(tank)
    with pytest.raises(InputError, match=cause):
        monitor.step(*arguments)
    assert [event.time for event in monitor.step([2.5, 0])] == [0]


def test_a_bad_value_is_an_event_and_a_wrong_decision_a_mismatch(tank):
    monitor = Monitor(tank)
    assert [event.type for event in monitor.step([1, 0], decision="drain")] == ["mismatch"]
    assert [event.type for event in monitor.step([np.inf, 0])] == ["rejected"]


def test_an_event_is_explained_for_as_long_as_it_is_held(tank, healthy):
    monitor = Monitor(tank, healthy)
    event = monitor.feed(levels(10)).of_type("decision")[2]
    monitor.feed(levels(11, 20_000))
    gc.collect()
    before, explanation = monitor.status(), monitor.explain(pickle.loads(pickle.dumps(event)))
    assert explanation.decision_id == event.id
    assert "level" in explanation.formula
    assert monitor.status() == before
    with pytest.raises(InputError, match="violation event is not about a decision"):
        monitor.explain(monitor.feed(levels(12)).of_type("violation")[0])


def test_a_saved_baseline_gives_the_same_events_and_is_checked(tank, healthy, tmp_path):
    healthy.save(path := tmp_path / "tank.stlw")
    expected = fed(Monitor(tank, healthy), levels(10))
    assert fed(loaded := Monitor(tank, str(path)), levels(10)) == expected
    assert loaded.status().covered > 250
    assert Monitor(tank, path).baseline is Monitor(tank, path).baseline
    other = System(
        signals={"level": "m", "flow": "l/s"},
        period=0.1,
        model=lambda rows: rows[:, 1] > 5,
        decisions=["fill", "drain"],
    )
    for baseline in (path, healthy):
        with pytest.raises(InputError, match="another model"):
            Monitor(other, baseline)


def test_results_are_their_json_and_convert_to_frames(tank, healthy):
    monitor = Monitor(tank, healthy)
    events = monitor.feed(levels(10))
    for result in (events[0], monitor.explain(events.of_type("decision")[2]), monitor.status()):
        assert json.loads(json.dumps(result.to_dict())) == {name: getattr(result, name) for name in result}
    assert monitor.status().drift.state == monitor.status()["drift"]["state"]
    assert events.to_frame()["id"].to_list() == [event.id for event in events]
    assert events.to_pandas()["time"].tolist() == [event.time for event in events]
    assert Events().to_frame().schema["time"] == pl.Float64


def test_results_print_and_draw_with_names_as_text(tank, healthy):
    monitor = Monitor(tank, healthy)
    events = monitor.feed({"stream": ["<b>\x1b"] * 300, "level": levels(10)[:, 0], "flow": levels(10)[:, 1]})
    explanation = monitor.explain(events.of_type("decision")[2])
    for result in (events, explanation):
        assert "<b>\\x1b" in repr(result)
        assert "&lt;b&gt;" in (html := result._repr_html_())
        assert "<img" in html
    assert "300 samples from 1 stream" in monitor.status()._repr_html_()
    assert "9,000 samples of 30 streams" in healthy._repr_html_()


def test_a_continuous_output_is_checked_by_a_requirement():
    system = System(
        signals=["angle"],
        period=0.05,
        model=lambda rows: -3 * rows,
        outputs={"torque": "N m"},
        requirements={"gentle": "abs(torque) < 2"},
    )
    monitor = Monitor(system)
    (event,) = monitor.step([0.5]) + monitor.feed(np.array([[0.6], [1.0]]))
    assert (event.time, event.robustness) == (0.1, -1)
    assert stlwatch.check("torque < 0", {"angle": [1]}, system=system)["robustness"].to_list() == [3]


def test_a_real_pump_is_watched_with_no_model_and_no_edit(cli, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    healthy, faulty = data("skab/anomaly-free/anomaly-free.csv"), data("skab/other/1.csv")
    printed = cli("init", healthy, "--out", "pump.toml")
    printed += cli("learn", "pump.toml", "--from", healthy, "--out", "pump.stlw")
    printed += cli("replay", "pump.toml", faulty, "--baseline", "pump.stlw", "--state", "run")
    printed += cli("status", "run") + cli("replay", "pump.toml", faulty)
    assert "status: drift" in printed
    assert not re.search("anchor|decision|firing", printed)


def test_a_frames_column_names_become_the_signals_names():
    data = pd.DataFrame(levels(0), columns=["level", "flow"])
    found = stlwatch.attribute(
        lambda rows: rows * [2, 0], data[:1][["flow", "level"]], data=data, method="shap", target=0
    )
    assert list(found.setting.layout.signals) == ["level", "flow"]
    assert found.values.ravel().tolist() == pytest.approx([2 * data["level"][0], 0])
