"""A user's exports through a TOML file, beside the script that they would write: onnxruntime on the file as it is."""

import tempfile
import time
from pathlib import Path

import numpy as np

from common import ROOT, header, row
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
