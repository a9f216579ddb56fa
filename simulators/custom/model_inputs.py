"""From windows of raw signals to the arrays that a model takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from stlwatch.signals import Floats
from stlwatch.simulators.custom.spec import InputEntry, ModelEntry, position_of, quoted


@dataclass(frozen=True, slots=True)
class ModelInput:
    """One input of the model."""

    columns: list[int]
    """Among the signals that the model reads."""
    layout: str
    samples: int

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row."""
        width = len(self.columns)
        shapes = {"last": (width,), "time,signal": (self.samples, width), "signal,time": (width, self.samples)}
        return shapes[self.layout]


class ModelInputs:
    def __init__(
        self,
        entry: ModelEntry,
        inputs: Mapping[str, InputEntry],
        names: list[str],
        window: int,
        derive: Callable[[Floats], Floats] | None = None,
        ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        """`names` are the raw signals, and then those that `derive` gives."""
        samples = entry.samples or window
        wanted = {key: [position_of(name, names) for name in each.signals] for key, each in inputs.items()}
        self._read = list(dict.fromkeys(column for columns in wanted.values() for column in columns))
        self.signals = [names[column] for column in self._read]
        """Those that the model reads, in the order first named."""
        self.by_input = {
            key: ModelInput([self._read.index(column) for column in columns], inputs[key].input or entry.input, samples)
            for key, columns in wanted.items()
        }
        self.depth = 1 if all(feed.layout == "last" for feed in self.by_input.values()) else samples
        if self.depth < (entry.samples or 1):
            raise ValueError('samples needs input = "time,signal" or "signal,time", since "last" is one sample')
        self._derive = derive
        self._scales = bool(entry.mean or entry.scale)
        self.mean, self.scale = (
            self._per_signal("mean", entry.mean or [0]),
            self._per_signal("scale", entry.scale or [1]),
        )
        limits = [(ranges or {}).get(name) for name in self.signals]
        if entry.clip and not any(limits):
            raise ValueError("clip needs a range on some signal that the model reads")
        self._limits = np.array([each or (-np.inf, np.inf) for each in limits]).T if entry.clip else None

    def __call__(self, windows: Floats) -> list[Floats]:
        """Fresh arrays, which a user's function may change."""
        if self._derive and max(self._read) >= windows.shape[2]:
            derived = self._derive(windows.reshape(-1, windows.shape[2]))
            windows = np.concatenate([windows, derived.reshape(*windows.shape[:2], derived.shape[1])], axis=2)
        whole = self._read == list(range(windows.shape[2]))
        values = (windows if whole else windows.take(self._read, axis=2)).astype(np.float64, copy=whole)
        if self._limits is not None:
            values.clip(*self._limits, out=values)
        if self._scales:
            values -= self.mean
            values /= self.scale
        arrays = []
        for feed in self.by_input.values():
            own = (
                values
                if len(self.by_input) == 1 and len(feed.columns) == len(self._read)
                else values[:, :, feed.columns]
            )
            arrays.append({"last": own[:, -1], "time,signal": own, "signal,time": own.swapaxes(1, 2)}[feed.layout])
        return arrays

    def _per_signal(self, key: str, numbers: list[float]) -> Floats:
        if len(numbers) not in (1, len(self.signals)):
            raise ValueError(f"{key} has {len(numbers)} numbers; give one for each of {quoted(self.signals)}")
        return np.broadcast_to(np.array(numbers, np.float64), len(self.signals))
