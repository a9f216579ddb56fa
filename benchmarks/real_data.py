"""Drift and novelty on real recordings: smart-watch motion and Mauna Loa's CO2."""

import numpy as np
import polars as pl

from common import data, header, row
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.learn import learn_baseline, record
from stlwatch.monitor.core.batch import NOT_REPORTED, Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.signals import Signal
from stlwatch.system import Model, System


def system_of(names, period, window, decide):
    model = Model(lambda samples, _: decide(samples[:, -1]).astype(np.int64), uses_previous=False)
    return System("real", period, window, tuple(map(Signal, names)), ("no", "yes"), model)


def batch_of(recordings, period=1.0):
    """From an array (stream, step, signal)."""
    count, steps, width = recordings.shape
    streams, times = np.repeat(np.arange(count), steps), np.tile(np.arange(steps) * period, count)
    values = recordings.reshape(-1, width).astype(float)
    return Batch(list(map(str, range(count))), streams, times, values, np.full(len(times), NOT_REPORTED), str)


def learn(system, batch):
    return learn_baseline(system, record(system, [batch]), SearchSettings())


def watch(baseline, batch):
    """The times of drift events and of regions turning suspect, and the final state."""
    engine = Engine(baseline)
    events = engine.feed(batch).events
    drifts = [event.time for event in events if event.type == "drift"]
    return drifts, [event.time for event in events if event.type == "suspect"], engine.status().drift.state


def novel_share(baseline, recordings):
    if not baseline.regions.is_calibrated:
        return "uncalibrated"
    length = baseline.system.window
    windows = recordings[:, : recordings.shape[1] // length * length].reshape(-1, length, recordings.shape[2])
    return f"{baseline.regions.screen(windows)[1].mean():.0%}"


def read_motions(name):
    lines = data(f"ucr/{name}.ts").read_text().partition("@data")[2].split()
    recordings = [[signal.split(",") for signal in line.split(":")[:-1]] for line in lines]
    return np.array(recordings, float).swapaxes(1, 2), np.array([line.split(":")[-1] for line in lines])


def motions():
    system = system_of(
        ["ax", "ay", "az", "gx", "gy", "gz"], 0.1, 4, lambda sample: np.abs(sample[:, :3]).max(axis=1) > 5
    )
    (train, train_labels), (test, test_labels) = read_motions("BasicMotions_TRAIN"), read_motions("BasicMotions_TEST")
    header("Activity left out", "Known: drift events", "suspect", "novel", "Unseen: drift events", "suspect", "novel")
    for activity in np.unique(train_labels):
        baseline, cells = learn(system, batch_of(train[train_labels != activity], 0.1)), []
        unseen = np.concatenate([train[train_labels == activity], test[test_labels == activity]])
        for recordings in (test[test_labels != activity], unseen):
            drifts, suspects, _ = watch(baseline, batch_of(recordings, 0.1))
            cells += [len(drifts), len(suspects), novel_share(baseline, recordings)]
        row(activity, *cells)


def carbon():
    table = pl.read_csv(data("co2/co2_data.csv"))
    header(
        "Signals",
        "Baseline weeks",
        "Judged weeks",
        "Drift events",
        "First at week",
        "Suspect regions",
        "Novel",
        "Status",
    )
    for names in (["co2_detrended"], ["co2", "co2_detrended"]):
        weeks = table.select(names).to_numpy()[None]
        system = system_of(names, 1.0, 3, lambda sample: sample[:, -1] > 0)
        baseline = learn(system, batch_of(weeks[:, :1500]))
        for start in (1500, 2000):
            drifts, suspects, state = watch(baseline, batch_of(weeks[:, start:]))
            first = f"{start + drifts[0]:.0f}" if drifts else ""
            novel = novel_share(baseline, weeks[:, start:])
            row(", ".join(names), "0 to 1499", f"{start} to 2282", len(drifts), first, len(suspects), novel, state)


if __name__ == "__main__":
    motions()
    carbon()
