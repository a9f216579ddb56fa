"""The parts of the service that need no broker."""

import sqlite3
import time
import zipfile
from contextlib import closing
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest

from helpers.serving import stored
from helpers.support import ROOT, fleet_batch, of_type
from stlwatch.monitor.core import snapshots
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.kafka.partition_merge import PartitionMerger
from stlwatch.monitor.kafka.poll import Poll
from stlwatch.monitor.search.queue import SearchQueue
from stlwatch.monitor.storage.baseline_files import default_baseline_path, load_baseline
from stlwatch.monitor.storage.event_query import EventFilter
from stlwatch.monitor.storage.event_store import EventStore, Retention
from stlwatch.monitor.storage.state_folder import StateFolder


@pytest.fixture
def state(cars, tmp_path):
    with closing(
        StateFolder(tmp_path, Engine(cars), default_baseline_path(cars.system), cars.manifest.settings)
    ) as opened:
        yield opened


def rows_of(batch, rows):
    return Batch(batch.names, batch.streams[rows], batch.times[rows], batch.values[rows], batch.reported[rows], str)


@pytest.mark.parametrize("seed", range(4))
def test_streams_moved_at_any_point_give_the_same_events(cars, seed):
    rng, whole = np.random.default_rng(seed), fleet_batch(cars.system, streams=40)
    engines, owner, events = [Engine(cars), Engine(cars)], rng.integers(0, 2, 40), []
    for rows in np.split(np.arange(len(whole)), np.sort(rng.integers(0, len(whole), 6))):
        for number, engine in enumerate(engines):
            if len(own := rows[owner[whole.streams[rows]] == number]):
                events += engine.feed(rows_of(whole, own)).events
        giver = rng.integers(2)
        moving = (owner == giver) & (rng.random(40) < 0.5)
        owner[moving], names = 1 - giver, set(np.array(whole.names)[moving])
        given, taken = engines[giver].streams.snapshot(), engines[1 - giver].streams.snapshot()
        moved = snapshots.only_streams(given, np.array([name in names for name in given["names"]], bool))
        engines[giver].streams.restore(snapshots.without_streams(given, names))
        engines[1 - giver].streams.restore(snapshots.with_streams(taken, moved, same_baseline=True))
    expected = Engine(cars).feed(whole).events
    for kind in ("decision", "uncovered"):
        assert {event.id: event for event in of_type(events, kind)} == {e.id: e for e in of_type(expected, kind)}


def test_an_heir_takes_on_an_open_episode_or_ties_it_to_its_own(cars):
    engines = [Engine(cars) for _ in range(3)]
    for seed, (engine, fault) in enumerate(zip(engines, ("trailer", "trailer", None), strict=True)):
        engine.feed(fleet_batch(cars.system, streams=60, fault=fault, seed=seed))
    donor, drifting, healthy = (engine.snapshot() for engine in engines)
    theirs, ours = (engine.drift.episodes["baseline"].id for engine in engines[:2])
    assert snapshots.with_episodes(drifting, donor)[1] == {ours: theirs}
    (heir := Engine(cars)).restore(snapshots.with_episodes(healthy, donor)[0])
    events = heir.feed(fleet_batch(cars.system, streams=1000, seed=9)).events
    assert [event.drift_id for event in of_type(events, "drift_cleared")] == [theirs]


def test_a_full_backlog_sheds_searches_and_its_snapshot_keeps_the_rest(drones):
    firings = Engine(drones).feed(fleet_batch(drones.system, streams=30)).firings
    asked = [firings.events[at].id for at in firings.uncited() if firings.full[at]]
    queue, heir = SearchQueue(capacity=10), SearchQueue()
    assert queue.add(firings) == len(asked) - 10 > 0
    heir.add_snapshot(queue.snapshot(), lambda _: True)
    assert [event_id in heir.snapshot()["events"] for event_id in asked] == [False] * (len(asked) - 10) + [True] * 10


def test_retention_keeps_the_newest_of_each_type_and_pages_stay_right(cars, state, tmp_path):
    report = state.engine.feed(fleet_batch(cars.system, streams=1500))
    state.store(report)
    state.store(report)
    decisions = [event.id for event in of_type(report.events, "decision")]
    assert [event["id"] for event in stored(tmp_path, "decision")] == decisions
    for kept in (3000, 2999, 50):
        state.event_store.save(state.capture(), Retention(keep_events=kept))
        assert [event["id"] for event in stored(tmp_path, "decision")] == decisions[-kept:]
        assert len(stored(tmp_path, "uncovered")) == min(kept, len(of_type(report.events, "uncovered")))
    time.sleep(0.5)
    state.store(later := state.engine.feed(fleet_batch(cars.system, streams=3, seed=1)))
    state.event_store.save(state.capture(), Retention(keep_hours=0.4 / 3600))
    assert [event["id"] for event in stored(tmp_path, None)] == [event.id for event in later.events]


def test_filters_and_cursors_agree_with_a_plain_scan(cars, state):
    report, rng = state.engine.feed(fleet_batch(cars.system, streams=1200)), np.random.default_rng(0)
    state.store(report)
    events = [asdict(event) for event in report.events]
    for _ in range(40):
        model, since = events[rng.integers(len(events))], rng.uniform(0, 1200)
        same = {
            name: model.get(name) for name in ("type", "stream", "decision") if rng.random() < 0.4 and name in model
        }
        span = {"since": since, "until": since + rng.uniform(0, 400)} if rng.random() < 0.6 else {}
        found, before = [], None
        while (page := state.event_store.page(EventFilter(**same, **span, before=before, limit=700))).cursors:
            found, before = found + [event["id"] for event in page.events()], page.cursors[-1]
        assert found[::-1] == [
            event["id"]
            for event in events
            if same.items() <= event.items() and span.get("since", 0) <= event["time"] <= span.get("until", 1e9)
        ]


def test_a_folder_of_format_1_is_upgraded_whole_and_only_by_a_writer(transmission, tmp_path):
    def format_of():
        with closing(sqlite3.connect(folder / "stlwatch.db")) as db:
            return db.execute("PRAGMA user_version").fetchone()[0], db.execute(
                "SELECT count(*) FROM events"
            ).fetchone()[0]

    zipfile.ZipFile(ROOT / "tests" / "golden" / "format1.zip").extractall(tmp_path)
    folder = tmp_path / "state"
    (file,), before = folder.glob("baseline-*"), stored(folder, None)
    assert format_of() == (1, len(before))
    baseline = load_baseline(transmission, file)
    with closing(StateFolder(folder, Engine(baseline), file, baseline.manifest.settings)) as state:
        state.resume()
        state.save()
        assert state.engine.status().samples == 1800
    assert format_of() == (2, len(before)) and stored(folder, None) == before
    with closing(EventStore(folder)) as event_store:
        assert event_store.drifted() and event_store.page(EventFilter(decision="2", since=5)).cursors


@pytest.mark.parametrize("jitter", [0, 50])
def test_merged_partitions_lose_nothing_and_keep_their_order(jitter):
    rng, merger, merged = np.random.default_rng(jitter), PartitionMerger(), []
    stamps = [np.sort(rng.integers(0, 1000, size)) + rng.integers(0, jitter + 1, size) for size in (500, 40, 200)]
    written = [
        [SimpleNamespace(partition=number, offset=at, timestamp=stamp, value=b"") for at, stamp in enumerate(each)]
        for number, each in enumerate(stamps)
    ]
    unread = [list(records) for records in written]
    while any(unread):
        number, count = rng.integers(3), rng.integers(1, 30)
        merger.add({number: unread[number][:count]})
        del unread[number][:count]
        merged += Poll(merger.release([at for at in range(3) if unread[at]])).records
    assert [[record for record in merged if record.partition == at] for at in range(3)] == written
    assert np.diff([record.timestamp for record in merged]).min() >= -2 * jitter


def test_storing_takes_no_more_steps_in_a_full_folder(cars, state):
    def steps_to_store(seed):
        steps, report = [], state.engine.feed(fleet_batch(cars.system, streams=5, seed=seed))
        state.event_store._db.set_progress_handler(lambda: steps.append(1), 100)
        state.store(report)
        state.save()
        return len(steps) / len(report.events)

    at_first = steps_to_store(1)
    state.store(state.engine.feed(fleet_batch(cars.system, streams=2000)))
    assert steps_to_store(2) < 2 * at_first
