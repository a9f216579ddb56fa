"""The command line on small and large inputs, and on systems of shapes that nothing was tuned to."""

import os
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from scipy.signal import lfilter

from common import default_baseline, header, row, stlwatch, timed
from stlwatch.signals import Windows
from stlwatch.simulators.catalog import load_system

SAMPLES = 1_000_000
# Signals, window, streams.
SHAPES = [(3, 4, 1), (3, 4, 100_000), (30, 4, 1), (30, 4, 100_000), (3, 200, 1), (3, 200, 2000), (30, 200, 2000)]
MODEL = """
def decide(windows):
    return (windows[:, :, 0].mean(axis=1) + windows[:, -1, 1] > 1).astype(int)
"""


def describe(signals, window):
    names = "\n".join(f'x{at} = ""' for at in range(signals))
    path = Path(f"plant-{signals}-{window}.toml")
    path.write_text(
        f'period = 1\nwindow = {window}\ndecisions = ["run", "trip"]\n[signals]\n{names}\n'
        '[model]\npython = "plant:decide"\ninput = "time,signal"\npick = "label"\n'
    )
    return path


def record(path, signals, streams, samples, seed):
    """Slow noise, with the streams in step."""
    steps, rng = samples // streams, np.random.default_rng(seed)
    values, _ = lfilter(
        [0.2], [1, -0.98], rng.normal(size=(steps, streams, signals)), axis=0, zi=rng.normal(size=(1, streams, signals))
    )
    keys = {"stream": pl.Series(np.tile(np.arange(streams), steps)).cast(str), "time": np.arange(steps).repeat(streams)}
    pl.DataFrame(keys | {f"x{at}": values[..., at].ravel() for at in range(signals)}).write_parquet(path)


def limit(system, path):
    """Reading the file, and the model on every window."""
    values = pl.read_parquet(path).drop("stream", "time").to_numpy(order="c")
    ends = np.arange(system.window, len(values))
    for block in np.array_split(ends, values.size * system.window // 1_000_000):
        system.decide(Windows(values, block, system.window).stacked(), np.zeros(len(block), np.int64))


def shapes():
    Path("plant.py").write_text(MODEL)
    header("Signals", "Window", "Streams", "`learn`", "Start-up", "A million samples", "Limit", "Ratio", "Peak MB")
    learned = {}
    for signals, window, streams in SHAPES:
        file, baseline = describe(signals, window), f"{signals}-{window}.stlw"
        if baseline not in learned:
            record("learn.parquet", signals, 300, 180_000, seed=0)
            learned[baseline] = stlwatch("learn", file, "--from", "learn.parquet", "--out", baseline)[0]
        record("small.parquet", signals, 1, 300, seed=1)
        record("large.parquet", signals, streams, SAMPLES, seed=2)
        (start, _), (whole, peak) = (
            stlwatch("replay", file, trace, "--baseline", baseline, "--explain", "none")
            for trace in ("small.parquet", "large.parquet")
        )
        system = load_system(file)
        least, _ = timed(lambda system=system: limit(system, "large.parquet"))
        seconds = (f"{each:.1f} s" for each in (learned[baseline], start, whole - start, least))
        row(signals, window, f"{streams:,}", *seconds, f"{(whole - start) / least:.1f}", f"{peak:.0f}")


def growth():
    header("System", "Samples", "Seconds", "Peak MB")
    for system in ("transmission", "acas-xu"):
        default_baseline(system)
        for streams in (10, SAMPLES // 60, 10 * SAMPLES // 60):
            stlwatch("simulate", system, "--streams", streams, "--out", "fleet.jsonl")
            runs = [
                stlwatch("replay", system, "fleet.jsonl", "--explain", "none") for _ in range(5 if streams == 10 else 1)
            ]
            row(system, f"{60 * streams:,}", f"{median(s for s, _ in runs):.1f}", f"{runs[-1][1]:.0f}")
    print(f"\n`--help` takes {median(stlwatch('--help')[0] for _ in range(9)):.2f} s.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        growth()
        shapes()
