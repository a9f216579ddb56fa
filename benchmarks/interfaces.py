"""Each interface that users call, on each shape of system."""

import asyncio
import contextlib
import tempfile
from dataclasses import replace
from statistics import median

import numpy as np
import polars as pl

import stlwatch as api
from brokers import bare_rate, broker, consumption_rate, fill, service
from common import header, row, stlwatch, timed
from shapes import SHAPES, Shape, learned
from stlwatch.monitor.storage.baseline_files import read_manifest
from stlwatch.signals import Windows
from stlwatch.simulators.catalog import load_system

SAMPLES, KAFKA_SAMPLES, WINDOWS = 1_000_000, 600_000, 20_000
RULE = "once[0,3](x0 > 1) and x1 > 0"


def bare_inference(system, path):
    """Reading the file, and the model on every window."""
    values = pl.read_parquet(path).drop("stream", "time").to_numpy(order="c")
    ends = np.arange(system.window, len(values))
    for block in np.array_split(ends, values.size * system.window // 1_000_000):
        system.decide(Windows(values, block, system.window).stacked(), np.zeros(len(block), np.int64))


def command_line():
    header("Command line", "Anchors", "`learn`", "Small `replay`", "A million more", "Limit", "Ratio", "Peak MB")
    for name, shape in SHAPES.items():
        replace(shape, streams=1).recording(300, seed=1).write_parquet("small.parquet")
        shape.recording(SAMPLES, seed=2).write_parquet("large.parquet")
        (start, _), (whole, peak) = (
            min(
                stlwatch("replay", shape.system, trace, "--baseline", shape.baseline, "--explain", "none") for _ in "12"
            )
            for trace in ("small.parquet", "large.parquet")
        )
        limit, _ = timed(bare_inference, load_system(shape.system), "large.parquet")
        learning = learned(Shape(shape.signals, shape.window))[1]
        seconds = (f"{each:.2g} s" for each in (learning, start, whole - start, limit))
        row(name, len(read_manifest(shape.baseline).anchors), *seconds, f"{(whole - start) / limit:.1f}", f"{peak:.0f}")


def python():
    header("Python, in ms", "`explain`, first", "later", "`score`", "`attribute`, SHAP", "`check`, a million")
    for name, shape in SHAPES.items():
        if shape.anchors:
            continue
        trace, decide = shape.recording(SAMPLES, seed=2), load_system(shape.system).decide
        looks_back = f"x0 > 1 -> once[0,{shape.window - 1}](x1 > 0)"
        checking = min(timed(api.check, looks_back, trace)[0] for _ in "12")
        cells = [""] * 4
        if shape.streams == Shape().streams:
            cells = _about_windows(shape, lambda windows, decide=decide: decide(windows, np.zeros(len(windows), int)))
        row(name, *cells, f"{1000 * checking:.0f}")


def _about_windows(shape, model):
    values = replace(shape, streams=WINDOWS).recording(WINDOWS * shape.window, seed=3).select(shape.names).to_numpy()
    windows = np.ascontiguousarray(values.reshape(shape.window, WINDOWS, -1).swapaxes(0, 1))
    trips = windows[model(windows) == 1][:11]
    building, explainer = timed(api.Explainer, model, windows, shape.names)
    first, *later = (timed(explainer.explain, window)[0] for window in trips)
    attributor = api.Attributor(lambda each: np.eye(2)[model(each)], windows[:1000], layout="time,signal")
    shap = median(timed(attributor.attribute, window, "shap")[0] for window in trips[:3])
    seconds = building + first, median(later), timed(explainer.score, RULE, 1)[0], shap
    return [f"{1000 * each:.0f}" for each in seconds]


def over_http(client):
    """Milliseconds of an idle service's answers."""

    def ask(path, **parameters):
        seconds, reply = timed(client.get, path, params=parameters)
        reply.raise_for_status()
        return 1000 * seconds

    decisions = [event["id"] for event in client.get("/api/events?type=decision&limit=6").json()]
    pages = [median(ask(path) for _ in range(5)) for path in ("/api/events", "/metrics", "/", "/library")]
    first, *later = (ask("/api/explanation", decision_id=each) for each in decisions)
    scores = [ask("/api/score", rule=RULE + "." + "1" * digits, decision="trip") for digits in (1, 2)]
    weights = [ask("/api/attribution", decision_id=each, method="shap") for each in decisions[:2]]
    return *pages, first, median(later), scores[-1], weights[-1]


def kafka_and_http():
    header("Kafka, samples a second", "stlwatch", "aiokafka with `json.loads`", "Share of that")
    answers = {}
    with broker() as address:
        for number, (name, shape) in enumerate(SHAPES.items()):
            asyncio.run(fill(address, topic := f"shape-{number}", shape.recording(KAFKA_SAMPLES, seed=2)))
            bare = asyncio.run(bare_rate(address, topic, KAFKA_SAMPLES))
            with service(address, topic, "none", shape.system, "--baseline", shape.baseline) as (_, client):
                rate = consumption_rate(client, KAFKA_SAMPLES)
                answers[name] = over_http(client)
            row(name, f"{rate:,.0f}", f"{bare:,.0f}", f"{rate / bare:.2f}")
    header("HTTP, in ms", "Events", "Metrics", "Overview", "Library", "Explanation, first", "later", "Score", "SHAP")
    for name, milliseconds in answers.items():
        row(name, *(f"{each:,.0f}" for each in milliseconds))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        command_line()
        python()
        kafka_and_http()
