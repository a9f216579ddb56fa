"""How the cost of each feature grows with its input, from Python and from the command line. Times are CPU time."""

import contextlib
import shlex
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import mean

import stlwatch as api
from common import cpu_timed, header, row, stlwatch_cpu
from shapes import REQUIREMENT, Shape

SAMPLES = 200_000
SHAPES = [
    *map(Shape, ("none", "outputs", "decisions", "state")),
    Shape("none", 60),
    Shape(signals=30),
    Shape(window=200),
]
SIZES = (1000, 100_000, 1_000_000)
REPLAY = "replay {system} {trace} --baseline {baseline} --explain none"
COMMANDS = {
    "`replay --explain none`": (REPLAY, "one stream"),
    "the same, on streams of 20 samples": (REPLAY, "short streams"),
    "the same, on a folder of files of 1,000 samples": (REPLAY, "files"),
    "the same, with `--state`, `--report` and `--fail-on`": (
        REPLAY + " --state out/run --report out/report.html --fail-on violation:50% --junit out/junit.xml",
        "short streams",
    ),
    "`status` of that state folder": ("status out/run", None),
    "`query` of its newest decisions": ("query out/run --type decision", None),
    "`diff`": ("diff {system} {new} {trace}", "one stream"),
    "`check`": (f"check '{REQUIREMENT}' {{trace}}", "short streams"),
    "`init`": ("init {trace} --out out/guessed.toml", "one stream"),
}


@cache
def learned(shape):
    path = shape.system.with_suffix(".stlw")
    api.learn(shape.system, shape.recording(60 * max(200, 8 * shape.window), 30, seed=0), anchors=12).save(path)
    return path


def python():
    header("Model", "Signals", "Window", "`feed`, 1 stream", "100 streams", "20,000 streams", "`step`", "`explain`")
    for shape in SHAPES:
        system, cells = api.load_system(shape.system), []
        baseline = api.Monitor(system, learned(shape)).baseline
        for event in (
            (first := api.Monitor(system, baseline)).feed(shape.recording(3000, 3, seed=1)).of_type("decision")[-2:]
        ):
            first.explain(event)
        for streams in (20_000, 100, 1):
            monitor = api.Monitor(system, baseline)
            seconds, events = cpu_timed(monitor.feed, shape.recording(SAMPLES, streams, seed=2))
            cells.insert(0, f"{1e6 * seconds / SAMPLES:.1f} µs")
        samples = shape.recording(1000, 1, seed=3).select(shape.names).to_dicts()
        cells.append(f"{1e6 * mean(cpu_timed(monitor.step, sample)[0] for sample in samples):.0f} µs")
        searches = [cpu_timed(monitor.explain, event)[0] for event in events.of_type("decision")[-11:]][1:]
        row(shape.model, shape.signals, shape.window, *cells, f"{1000 * mean(searches):.0f} ms" if searches else "")


def written(layout, samples):
    path = Path(f"{layout}-{samples}".replace(" ", "-"))
    streams = {"one stream": 1, "short streams": samples // 20, "files": samples // 1000}[layout]
    frame = Shape().recording(samples, streams, seed=2)
    if layout != "files":
        frame.write_csv(path := path.with_suffix(".csv"))
        return path
    path.mkdir(exist_ok=True)
    for (name,), part in frame.partition_by("stream", as_dict=True, include_key=False).items():
        part.write_csv(path / f"{name}.csv")
    return path


def commands():
    files = {"system": Shape().system, "baseline": learned(Shape())}
    shutil.copy(replace(Shape(), model="new version").system, new := "new.toml")
    cells = {label: [] for label in COMMANDS}
    # The first round compiles what the commands use, and is not shown.
    for samples in (SIZES[0], *SIZES):
        shutil.rmtree("out", ignore_errors=True)
        Path("out").mkdir()
        for label, (command, layout) in COMMANDS.items():
            arguments = shlex.split(command.format(**files, new=new, trace=layout and written(layout, samples)))
            cells[label].append("{:.1f} s, {:,.0f} MB".format(*stlwatch_cpu(*arguments)))
    header("Command", *(f"{samples:,} samples" for samples in SIZES))
    for label, own in cells.items():
        row(label, *own[1:])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in (python, commands):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
