"""A file, a data frame and Kafka's records give the same events, however messy the streams."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from msgspec import to_builtins

from helpers.serving import eventually, serving, stored
from helpers.support import of_type, stored_snapshot
from stlwatch.api.check import check
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.json_columns import Messages
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.inputs.recordings import Recordings
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

NAMES = ["rpm", "speed", "throttle"]
REQUIREMENTS = {"limit": "rpm < 3500", "calms": "rpm > 3000 implies eventually[0,3](rpm < 3000)"}


def messy_records(system, seed, count=24):
    """Each stream has its own rate, jitter, swaps, repeats, gaps and clock trouble. Some send a signal at a time."""
    rng, fleet = np.random.default_rng(seed), simulate_fleet(system, FleetPlan(streams=count, seed=seed))
    timed = []
    for number, name in enumerate(fleet.names):
        rate = rng.choice([1, 1, 1, 2, 5])
        times = np.arange(0, 59, 1 / rate)
        values = np.column_stack(
            [np.interp(times, np.arange(60), each) for each in fleet.values[fleet.streams == number].T]
        )
        arrival = times + rng.choice([0, 1.5 / rate], len(times), p=[0.95, 0.05]) + rng.random()
        times = times + rng.normal(0, rng.choice([0, 0.1]) / rate, len(times))
        times[len(times) // 2 :] += rng.choice([0, 0, 7, -29, 1000])
        times[rng.integers(5, len(times))] += rng.choice([0, 90, 4e9])
        is_single = rng.random() < 0.25
        for row in np.arange(len(times)).repeat(rng.choice(3, len(times), p=[0.04, 0.94, 0.02])):
            whole = dict(zip(NAMES, values[row].round(3).tolist(), strict=True))
            parts = [{signal: value} for signal, value in whole.items()] if is_single else [whole]
            timed += [(arrival[row], {"stream": name, "time": round(times[row], 3).item()} | part) for part in parts]
    return [record for _, record in sorted(timed, key=lambda pair: pair[0])]


def comparable(events):
    """A rejected record is named by its place, which differs with the way in."""
    return [replace(event, id="", where="") if event.type == "rejected" else event for event in events]


def events_of(baseline, batches, restarts=False):
    engine, events = Engine(baseline), []
    for batch in batches:
        events += engine.feed(batch).events
        if restarts:
            snapshot, engine = stored_snapshot(engine), Engine(baseline)
            engine.restore(snapshot)
    return events + engine.flush().events


def as_messages(system, records, size):
    decoder, values = RecordDecoder(Fields(system)), [json.dumps(record).encode() for record in records]
    for first in range(0, len(values), size):
        yield decoder.messages(Messages.of(values[first : first + size]), lambda at, first=first: str(first + at))


@pytest.mark.parametrize("seed", range(4))
def test_every_way_in_gives_the_same_events(cars, tmp_path, seed):
    baseline = replace(cars, system=(system := replace(cars.system, requirements=REQUIREMENTS)))
    records = messy_records(system, seed)
    (frame := pl.DataFrame(records, infer_schema_length=None)).write_csv(tmp_path / "t.csv")
    (tmp_path / "t.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    expected = events_of(baseline, as_messages(system, records, 10**6))
    assert {"decision", "violation", "rejected", "data_quality"} <= {event.type for event in expected}
    assert len({event.id for event in expected}) == len(expected)
    for recording in (tmp_path / "t.csv", tmp_path / "t.jsonl", frame):
        batches = (batch for batch, _ in Recordings(recording).pieces(system))
        assert comparable(events_of(baseline, batches)) == comparable(expected)
    assert events_of(baseline, as_messages(system, records, 37)) == expected
    assert events_of(baseline, as_messages(system, records, 701), restarts=True) == expected


def test_one_signal_a_row_gives_what_whole_records_do(cars, tmp_path):
    fleet = simulate_fleet(cars.system, FleetPlan(streams=5))
    whole = pl.DataFrame({"stream": np.array(fleet.names)[fleet.streams], "time": fleet.times}).hstack(
        pl.DataFrame(fleet.values, NAMES)
    )
    long = whole.unpivot(index=["stream", "time"], variable_name="signal").sort("time", "stream", maintain_order=True)
    long.write_ndjson(tmp_path / "long.jsonl")
    ways = [as_messages(cars.system, each.to_dicts(), 100) for each in (whole, long)]
    ways.append(batch for batch, _ in Recordings(tmp_path / "long.jsonl").pieces(cars.system))
    expected, *others = (sorted(events_of(cars, way), key=lambda event: event.id) for way in ways)
    assert expected
    assert others == [expected, expected]


def test_jitter_and_rejected_records_are_no_drift(cars):
    rng, fleet = np.random.default_rng(0), simulate_fleet(cars.system, FleetPlan(streams=400, seed=5))
    times = fleet.times + rng.normal(0, 0.15, len(fleet.times))
    records = [
        {"stream": fleet.names[stream], "time": time} | dict(zip(NAMES, values, strict=True))
        for stream, time, values in zip(fleet.streams, times.tolist(), fleet.values.tolist(), strict=True)
    ]
    events = events_of(cars, as_messages(cars.system, records, 5000))
    assert not of_type(events, "rejected")
    assert not of_type(events, "drift")


def test_a_pump_log_that_skips_seconds_still_fails_its_requirement(data):
    table = check('once[0,20s]("Volume Flow RateRMS" > 30.5)', data("skab/valve1/11.csv"))
    assert len(table) == 1141
    assert table["holds"].null_count() < 45
    assert (~table["holds"]).sum() > 180


async def test_a_kill_in_the_middle_of_messy_streams_changes_no_event(cars, topic, tmp_path):
    records = messy_records(cars.system, seed=9, count=40)
    expected = events_of(cars, as_messages(cars.system, records, 10**6))
    pairs, state = [(record["stream"].encode(), json.dumps(record).encode()) for record in records], tmp_path / "state"
    await topic.publish(pairs[: len(pairs) // 2], partitions=2)
    async with serving("transmission", topic, state, "--explain", "none") as (_, client):
        await client.until_ready()
        await topic.until_committed(len(pairs) // 2)
        await topic.publish(pairs[len(pairs) // 2 :])

    def of_streams(events):
        return sorted((event for event in events if event["type"] in kinds), key=lambda event: event["id"])

    async def has_flushed():
        return len(of_streams(event for kind in kinds for event in stored(state, kind))) >= len(wanted)

    kinds = ("decision", "uncovered", "data_quality")
    wanted = of_streams(json.loads(json.dumps([to_builtins(event) for event in expected])))
    async with serving("transmission", topic, state, "--explain", "none") as (_, client):
        await topic.until_committed(len(pairs))
        await client.until_samples(whole_samples(cars, records))
        await eventually(has_flushed)
    assert of_streams(event for kind in kinds for event in stored(state, kind)) == wanted


def whole_samples(baseline, records):
    """The last of them come only when the service flushes its silent streams."""
    (engine := Engine(baseline)).feed(next(as_messages(baseline.system, records, 10**6)))
    before = engine.status().samples
    engine.flush()
    assert engine.status().samples > before
    return engine.status().samples
