"""Users' systems of several shapes, each with recordings. Their files are written to the working folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

MODELS = """
def decide(windows):
    return windows[:, :, 0].mean(axis=1) + windows[:, -1, 1] > 1


def decide_anew(windows):
    return decide(windows) | (windows[:, -1, 2] > 1.5)


def steer(rows):
    return 2 * rows[:, 0] - rows[:, 1]


def smooth(state, rows):
    level = rows[:, 0] if state is None else 0.9 * state + 0.1 * rows[:, 0]
    return level, level > 0.5
"""
DECISIONS = 'decisions = ["run", "trip"]\n'
KEYS = {
    "none": "",
    "decisions": DECISIONS + 'model = { python = "plant:decide", input = "time,signal", pick = "label" }\n',
    "new version": DECISIONS + 'model = { python = "plant:decide_anew", input = "time,signal", pick = "label" }\n',
    "outputs": 'outputs = { torque = "" }\nmodel = { python = "plant:steer" }\n',
    "state": DECISIONS + 'model = { python = "plant:smooth", pick = "label" }\n',
}
REQUIREMENT = "x0 > 2 -> eventually[0,5](x1 < 1)"


@dataclass(frozen=True)
class Shape:
    model: str = "decisions"
    signals: int = 3
    window: int = 4

    @property
    def names(self):
        return [f"x{at}" for at in range(self.signals)]

    @property
    def system(self):
        Path("plant.py").write_text(MODELS)
        (path := Path(f"{self.model}-{self.signals}-{self.window}.toml")).write_text(
            f"period = 1\nwindow = {self.window}\n{KEYS[self.model]}[signals]\n"
            + "".join(f'{name} = ""\n' for name in self.names)
            + f'[requirements]\nrecovers = "{REQUIREMENT}"\n'
        )
        return path

    def recording(self, samples, streams, seed):
        """Slow noise, with the streams in step."""
        steps, rng, size = samples // streams, np.random.default_rng(seed), (streams, self.signals)
        values, _ = lfilter([0.2], [1, -0.98], rng.normal(size=(steps, *size)), axis=0, zi=rng.normal(size=(1, *size)))
        keys = {
            "stream": pl.Series(np.tile(np.arange(streams), steps)).cast(str),
            "time": np.arange(steps).repeat(streams),
        }
        return pl.DataFrame(keys | {name: values[..., at].ravel() for at, name in enumerate(self.names)})
