"""Users' systems of shapes that nothing was tuned to, each with a baseline and recordings, in the working folder."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

from common import stlwatch
from stlwatch.explainer.anchors.anchor import scope_of
from stlwatch.explainer.anchors.formula import Formula
from stlwatch.monitor.storage.baseline_files import load_baseline, save_baseline
from stlwatch.simulators.catalog import load_system

MODEL = """
def decide(windows):
    return (windows[:, :, 0].mean(axis=1) + windows[:, -1, 1] > 1).astype(int)
"""


@dataclass(frozen=True)
class Shape:
    signals: int = 3
    window: int = 4
    streams: int = 1000
    anchors: int | None = None
    """None is as many as `learn` gives."""

    @property
    def names(self):
        return [f"x{at}" for at in range(self.signals)]

    @property
    def system(self):
        Path("plant.py").write_text(MODEL)
        (path := Path(f"plant-{self.signals}-{self.window}.toml")).write_text(
            f'period = 1\nwindow = {self.window}\ndecisions = ["run", "trip"]\n[signals]\n'
            + "".join(f'{name} = ""\n' for name in self.names)
            + '[model]\npython = "plant:decide"\ninput = "time,signal"\npick = "label"\n'
        )
        return path

    @property
    def baseline(self):
        path, _ = learned(Shape(self.signals, self.window))
        return _resized(self, path) if self.anchors else path

    def recording(self, samples, seed):
        """Slow noise, with the streams in step."""
        steps, rng = samples // self.streams, np.random.default_rng(seed)
        size = (self.streams, self.signals)
        values, _ = lfilter([0.2], [1, -0.98], rng.normal(size=(steps, *size)), axis=0, zi=rng.normal(size=(1, *size)))
        streams = pl.Series(np.tile(np.arange(self.streams), steps)).cast(str)
        keys = {"stream": streams, "time": np.arange(steps).repeat(self.streams)}
        return pl.DataFrame(keys | {name: values[..., at].ravel() for at, name in enumerate(self.names)})


SHAPES = {
    "3 signals, window 4, 1,000 streams": Shape(),
    "1 stream": Shape(streams=1),
    "100,000 streams": Shape(streams=100_000),
    "10 anchors": Shape(anchors=10),
    "500 anchors": Shape(anchors=500),
    "30 signals": Shape(signals=30),
    "30 signals, 100,000 streams": Shape(signals=30, streams=100_000),
    "window 200": Shape(window=200),
    "window 200, 1 stream": Shape(window=200, streams=1),
    "window 200, 30 signals": Shape(signals=30, window=200),
}


@cache
def learned(shape):
    """The baseline's file, and the seconds that `learn` took."""
    replace(shape, streams=300).recording(180_000, seed=0).write_parquet("learn.parquet")
    path = Path(f"{shape.signals}-{shape.window}.stlw")
    return path, stlwatch("learn", shape.system, "--from", "learn.parquet", "--out", path)[0]


@cache
def _resized(shape, path):
    """Learning stops once the fleet is covered, so more anchors are made by moving thresholds, and certified."""
    baseline, rng = load_baseline(load_system(shape.system), path), np.random.default_rng(0)
    anchors, names = baseline.anchors[: shape.anchors], baseline.system.decisions
    for anchor in cycle(baseline.anchors):
        if len(anchors) == shape.anchors:
            break
        terms = [replace(term, threshold=term.threshold + rng.normal(0, 0.1)) for term in anchor.condition.terms]
        moved = baseline.search_data.score(
            Formula.of(terms), names.index(anchor.decision), scope_of(anchor.previous, names), 0.05
        )
        anchors += [moved] * (moved.precision_lower >= 0.95)
    manifest = baseline.manifest.model_copy(update={"anchors": sorted(anchors, key=lambda each: -each.coverage)})
    save_baseline(replace(baseline, manifest=manifest), out := path.with_stem(f"{path.stem}-{shape.anchors}"))
    return out
