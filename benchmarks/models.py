"""A user's exports through a TOML file, beside the script that they would write: onnxruntime on the file as it is."""

import tempfile
import time
from pathlib import Path

import numpy as np

from common import ROOT, header, row
from stlwatch.api.system import System
from stlwatch.monitor.core.streams.model_calls import StreamModel
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.streams.watcher_state import StreamTable
from stlwatch.networks.runtime import open_session
from stlwatch.simulators.catalog import load_system

TORCH = ROOT / "tests" / "golden" / "torch"
WINDOWS = np.random.default_rng(0).normal(5, 1, (20_000, 4, 2))
THREE = '["a", "b", "c"]'
CASES = [
    ("PyTorch dense, for one row", TORCH / "dense.dynamo.onnx", THREE, "", lambda w: w[:, -1]),
    (
        "PyTorch convolution, for one row",
        TORCH / "convolution.dynamo.onnx",
        THREE,
        'input = "signal,time"',
        lambda w: w.swapaxes(1, 2),
    ),
    ("PyTorch LSTM, for one row", TORCH / "lstm.dynamo.onnx", THREE, 'input = "time,signal"', lambda w: w),
    (
        "scikit-learn network, with ZipMap and text labels",
        ROOT / "examples" / "pump" / "pump.onnx",
        '["run", "trip"]',
        'input = "time,signal"\nsamples = 3',
        lambda w: w[:, -3:].reshape(len(w), -1),
    ),
]


def rate(work, *arguments):
    """Windows a CPU second, the best of three runs."""
    seconds = []
    for _ in range(3):
        began = time.process_time()
        work(*arguments)
        seconds.append(time.process_time() - began)
    return len(WINDOWS) / min(seconds)


def by_script(session, arrange):
    """In one call where the file allows it."""
    entry, rows = session.get_inputs()[0], np.ascontiguousarray(arrange(WINDOWS), np.float32)
    first = [session.get_outputs()[0].name]
    return [session.run(first, {entry.name: each}) for each in (rows[:, None] if entry.shape[0] == 1 else [rows])]


header("Export", "stlwatch, windows/s", "onnxruntime on the file", "Ratio")
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "system.toml")
    for name, file, decisions, keys, arrange in CASES:
        path.write_text(
            f"period = 1\nwindow = 4\ndecisions = {decisions}\n[signals]\np = ''\nq = ''\n"
            f"[model]\nonnx = '{file}'\n{keys}"
        )
        ours = rate(load_system(path).decide, WINDOWS, np.zeros(len(WINDOWS), np.int64))
        theirs = rate(by_script, open_session(str(file)), arrange)
        row(name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}")


def in_the_engine(system, streams):
    """The engine's model step, on streams that each bring one earlier row, as they do there."""
    steps, table = len(WINDOWS) // streams, StreamTable({"unused": np.zeros(1)})
    model, size = StreamModel(system, table), streams * (steps + 1)
    values = np.pad(WINDOWS[:, -1].reshape(streams, steps, 2), [(0, 0), (1, 0), (0, 0)]).reshape(size, 2)
    numbers, ages = np.divmod(np.arange(size), steps + 1)
    traffic = Traffic(values, np.zeros(size, np.int64), np.zeros(size, np.int64), numbers, ages)
    slots = table.slots_for([str(number) for number in range(streams)])
    model.run(traffic, slots, slots * (steps + 1) + 1, np.full(streams, steps))


def by_loop(session, streams):
    states = {}
    for at, sample in enumerate(WINDOWS[:, -1].astype(np.float32)):
        h, c = states.get(at % streams, START)
        scores, *states[at % streams] = session.run(None, {"x": sample[None, None], "h_in": h, "c_in": c})
        scores.argmax()


LSTM, START = TORCH / "lstm_state.dynamo.onnx", np.zeros((2, 2, 1, 3), np.float32)
recurrent = System(
    signals=["p", "q"],
    period=1,
    decisions=["a", "b", "c"],
    model={"onnx": LSTM, "state": {"h_in": "h_out", "c_in": "c_out"}},
)
header("An LSTM with state", "stlwatch, samples/s", "onnxruntime in a loop", "Ratio")
for count in (1, 10, 1000):
    ours, theirs = rate(in_the_engine, recurrent, count), rate(by_loop, open_session(str(LSTM)), count)
    row(f"{count:,} stream{'s' * (count > 1)}", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}")
