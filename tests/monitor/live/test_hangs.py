"""A model that hangs, and a disk or a broker that stalls, cost as little as they can and are seen."""

import asyncio
import sqlite3
import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest

from helpers.browsing import feed, live_monitor
from helpers.serving import eventually
from helpers.support import batch_of, fleet_batch, of_type
from helpers.toml_systems import loaded
from stlwatch.errors import UnavailableError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.learn import blank_baseline, record
from stlwatch.monitor.live import live_monitor as live_module
from stlwatch.monitor.live import model_deadline, stalls
from stlwatch.monitor.search import workers
from stlwatch.monitor.storage.baseline_files import default_baseline_path, save_baseline

MODEL = """
import time
def f(x):
    if (x[:, 1] == -1.25).any():
        {}
    return x[:, 0] > 6
"""
SPINS, BLOCKS = "while True: time.time()", "time.sleep(600)"


def pumps(*samples, start=0):
    return batch_of(*(("a", at / 10, *sample) for at, sample in enumerate(samples, start)))


def watching(folder, code):
    system = loaded(folder, '[model]\npython = "model:f"\n', code=code)
    recording = record(system, [pumps(*[(5, 30)] * 4)])
    baseline = replace(blank_baseline(system, recording, SearchSettings()), traffic=recording.traffic)
    save_baseline(baseline, folder / "baseline")
    return live_monitor(baseline, folder / "state", folder / "baseline")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(model_deadline, "BATCH_SECONDS", 0.05)
    monkeypatch.setattr(model_deadline, "ONE_WINDOW_SECONDS", 1.0)
    monkeypatch.setattr(stalls, "STALL_SECONDS", 0.05)


async def test_a_sample_that_the_model_hangs_on_is_the_only_one_lost(tmp_path, impatient):
    def threads():
        return sum(each.name == "model" for each in threading.enumerate())

    async def spinning_has_ended():
        return threads() <= before + 1

    before = threads()
    async with watching(tmp_path, MODEL.format(SPINS)) as (live, _):
        events = await feed(live, pumps(*[(5, 30)] * 20, (5, -1.25), (7, 30), (5, -1.25)))
        await eventually(spinning_has_ended)
    first, again = of_type(events, "rejected")
    assert (first.cause, first.time, first.reason) == ("model", 2.0, "the model gave no answer in 1 s")
    assert (again.time, again.reason) == (2.2, "the model gave no answer to these same values a moment ago")
    assert [(event.time, event.decision) for event in of_type(events, "decision")] == [(2.1, "trip")]


async def test_a_model_that_is_only_slow_loses_no_sample(tmp_path, impatient):
    code = "import time\ndef f(x):\n    time.sleep(0.01 * (x[:, 1] == 31.5).sum())\n    return x[:, 0] > 6"
    async with watching(tmp_path, code) as (live, _):
        events = await feed(live, pumps(*[(5, 31.5)] * 19, (7, 31.5)))
    assert [(event.type, event.time) for event in events if event.type in ("decision", "rejected")] == [
        ("decision", 1.9)
    ]


async def test_during_a_hang_the_metrics_answer_and_stopping_does_not_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(model_deadline, "ONE_WINDOW_SECONDS", 600)
    monkeypatch.setattr(stalls, "STALL_SECONDS", 0.05)
    monkeypatch.setattr(live_module, "STATUS_SECONDS", 0.05)
    async with watching(tmp_path, MODEL.format(BLOCKS)) as (live, client):
        feeding = asyncio.create_task(feed(live, pumps((5, -1.25))))
        await client.until_unready("for the engine to finish a batch")
        assert await client.metric("stlwatch_ready") == 0
    with pytest.raises(UnavailableError, match="stopping"):
        await feeding


def hang(_):
    time.sleep(600)


async def test_a_job_that_hangs_fails_and_the_next_gets_a_new_worker(cars):
    pool = workers.Workers("transmission", default_baseline_path(cars.system), cars.manifest.settings, 1)
    with closing(pool):
        usual, pool._patience = pool._patience, 0.1
        with pytest.raises(UnavailableError, match="does the model hang"):
            await pool.study(hang)
        pool._patience = usual
        assert await pool.study(bool)


async def test_a_locked_database_is_seen_and_does_not_put_off_the_next_checkpoint(cars, tmp_path, monkeypatch):
    monkeypatch.setattr(stalls, "STALL_SECONDS", 0.5)
    async with live_monitor(cars, tmp_path) as (live, client):
        with closing(sqlite3.connect(tmp_path / "stlwatch.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            feeding = asyncio.create_task(feed(live, fleet_batch(cars.system, streams=2)))
            await client.until_unready("for the state folder to take a write")
        await feeding
        assert (await client.get("/readyz")).is_success
        live.unsaved = True
        await asyncio.sleep(0.5)
        assert live.checkpoint_is_due
