"""How long `learn` takes once compiled: on an hour of 52 signals, and on recordings of other shapes."""

import contextlib
import sys
import tempfile
from statistics import median

import stlwatch as api
from common import cpu_timed, header, row, stlwatch, timed
from shapes import Shape

HOUR = 3600
CASES = [
    (Shape("none", 52), 10 * HOUR, 1),
    (Shape("none", 52), 100 * HOUR, 1),
    (Shape("none"), 1_000_000, 1),
    (Shape("none"), 1_000_000, 50_000),
    (Shape(), 180_000, 300),
    (Shape("state"), 180_000, 300),
    (Shape(signals=30), 180_000, 300),
    (Shape(window=200), 180_000, 300),
]


def an_hour():
    """In wall-clock time. The command's includes starting Python and reading a CSV file."""
    shape = Shape("none", 52)
    header("An hour of 52 signals at 1 Hz, no model", "`stlwatch.learn`", "`stlwatch learn`")
    frame = shape.recording(HOUR, 1, seed=0).drop("stream")
    frame.write_csv("hour.csv")
    api.learn(shape.system, frame)
    in_python = median(timed(api.learn, shape.system, frame)[0] for _ in range(3))
    command = median(stlwatch("learn", shape.system, "hour.csv", "--out", "hour.stlw")[0] for _ in range(3))
    row("slow noise", f"{in_python:.1f} s", f"{command:.1f} s")


def shapes():
    """In CPU time."""
    api.learn(Shape(signals=30).system, Shape(signals=30).recording(300, 1, seed=0))
    header("Model", "Signals", "Window", "Streams", "Samples", "CPU seconds", "Anchors")
    for shape, samples, streams in CASES:
        seconds, baseline = cpu_timed(api.learn, shape.system, shape.recording(samples, streams, seed=0))
        sizes = (f"{each:,}" for each in (shape.signals, shape.window, streams, samples))
        row(shape.model, *sizes, f"{seconds:.1f}", len(baseline.anchors))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in (an_hour, shapes):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
