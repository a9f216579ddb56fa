import sqlite3
import time
import zipfile
from contextlib import closing

import numpy as np
import pytest
from msgspec import to_builtins

from helpers.serving import stored
from helpers.support import ROOT, fleet_batch, of_type
from stlwatch.monitor.core.engine import Engine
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


def test_retention_keeps_the_newest_of_each_type_and_pages_stay_right(cars, state, tmp_path):
    report = state.engine.feed(fleet_batch(cars.system, streams=1500))
    state.write(report)
    state.write(report)
    decisions = [event.id for event in of_type(report.events, "decision")]
    assert [event["id"] for event in stored(tmp_path, "decision")] == decisions
    for kept in (3000, 2999, 50):
        state.event_store.save(state.capture(), Retention(keep_events=kept))
        assert [event["id"] for event in stored(tmp_path, "decision")] == decisions[-kept:]
        assert len(stored(tmp_path, "uncovered")) == min(kept, len(of_type(report.events, "uncovered")))
    time.sleep(0.5)
    state.write(later := state.engine.feed(fleet_batch(cars.system, streams=3, seed=1)))
    state.event_store.save(state.capture(), Retention(keep_hours=0.4 / 3600))
    assert [event["id"] for event in stored(tmp_path, None)] == [event.id for event in later.events]


def test_filters_and_cursors_agree_with_a_plain_scan(cars, state):
    report, rng = state.engine.feed(fleet_batch(cars.system, streams=1200)), np.random.default_rng(0)
    state.write(report)
    events = [to_builtins(event) for event in report.events]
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
    assert format_of() == (3, len(before)) and stored(folder, None) == before
    with closing(EventStore(folder)) as event_store:
        assert event_store.drifted() and event_store.page(EventFilter(decision="2", since=5)).cursors


def test_storing_takes_no_more_steps_in_a_full_folder(cars, state):
    def steps_to_store(seed):
        steps, report = [], state.engine.feed(fleet_batch(cars.system, streams=5, seed=seed))
        state.event_store._db.set_progress_handler(lambda: steps.append(1), 100)
        state.write(report)
        state.save()
        return len(steps) / len(report.events)

    at_first = steps_to_store(1)
    state.write(state.engine.feed(fleet_batch(cars.system, streams=2000)))
    assert steps_to_store(2) < 2 * at_first
