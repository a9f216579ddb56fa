"""From windows of raw signals to the arrays that a model takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from stlwatch.signals import Floats
from stlwatch.simulators.custom.derived import Derivation
from stlwatch.simulators.custom.spec import InputEntry, ModelEntry, SystemFile, position_of, quoted

MADE_UP_ROWS = 256
MADE_UP_VALUES = 1 << 16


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
        derive: Derivation | None = None,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        outputs: Iterable[str] = (),
    ) -> None:
        """`names` are the measured signals, the `outputs`, and then those that `derive` gives."""
        samples = entry.samples or window
        wanted = {key: [position_of(name, names) for name in each.signals] for key, each in inputs.items()}
        self._read = list(dict.fromkeys(column for columns in wanted.values() for column in columns))
        self.signals = [names[column] for column in self._read]
        """Those that the model reads, in the order first named."""
        self._names, self._derive, self._ranges, self._outputs = names, derive, ranges or {}, list(outputs)
        for name in set(self.signals).intersection(self._outputs):
            raise ValueError(f'it cannot read its own output "{name}"; keep that in its state')
        self.width = len(names) - len(derive.sources if derive else ())
        """Of the windows that it takes."""
        self.by_input = {
            key: ModelInput([self._read.index(column) for column in columns], inputs[key].input or entry.input, samples)
            for key, columns in wanted.items()
        }
        self.depth = 1 if all(feed.layout == "last" for feed in self.by_input.values()) else samples
        if self.depth < (entry.samples or 1):
            raise ValueError('samples needs input = "time,signal" or "signal,time", since "last" is one sample')
        self._scales, self.clips = bool(entry.mean or entry.scale), entry.clip
        self.mean, self.scale = (
            self._per_signal("mean", entry.mean or [0]),
            self._per_signal("scale", entry.scale or [1]),
        )
        limits = [self._ranges.get(name) if entry.clip else None for name in self.signals]
        if entry.clip and not any(limits):
            raise ValueError("clip needs a range on some signal that the model reads")
        self._limits = np.array([each or (-np.inf, np.inf) for each in limits]).T

    @classmethod
    def of(
        cls, described: SystemFile, entry: ModelEntry, inputs: Mapping[str, InputEntry], derive: Derivation | None
    ) -> "ModelInputs":
        return cls(entry, inputs, described.names, described.window, derive, described.ranges, described.outputs)

    def __call__(self, windows: Floats) -> list[Floats]:
        """Fresh arrays, which a user's function may change."""
        if max(self._read) >= windows.shape[2]:
            windows = self.with_derived(windows)
        whole = self._read == list(range(windows.shape[2]))
        values = (windows if whole else windows.take(self._read, axis=2)).astype(np.float64, copy=whole)
        if self.clips:
            values.clip(*self._limits, out=values)
        if self._scales:
            values -= self.mean
            values /= self.scale
        return self._laid_out(values)

    def with_derived(self, windows: Floats) -> Floats:
        if self._derive is None:
            return windows
        derived = self._derive(windows.reshape(-1, windows.shape[2]))
        return np.concatenate([windows, derived.reshape(*windows.shape[:2], derived.shape[1])], axis=2)

    def measured(self, more: Iterable[int] = ()) -> tuple[int, ...]:
        """The positions of the measured signals behind those that it reads, and behind `more`."""
        sources = self._derive.sources if self._derive else {}
        columns = {own for column in (*self._read, *more) for own in sources.get(self._names[column], [column])}
        return tuple(column for column in sorted(columns) if self._names[column] not in self._outputs)

    def places(self) -> tuple[tuple[int, int], ...]:
        """For each value that the model takes, in order: how many samples back it lies, and which signal it is."""
        lags = self._flattened(np.arange(self.depth)[::-1, None])
        return tuple(zip(lags.tolist(), self._flattened(np.array(self._read)).tolist(), strict=True))

    def per_place(self) -> tuple[Floats, Floats, Floats]:
        """The mean, the scale and the (2, place) limits of each of `places`."""
        mean, scale, *limits = map(self._flattened, (self.mean, self.scale, *self._limits))
        return mean, scale, np.array(limits)

    def made_up(self, few: bool = False) -> list[Floats]:
        """Blocks of windows of many magnitudes, since the model's own may be unknown. The last has whole numbers."""
        rng = np.random.default_rng(0)
        count = max(8, min(MADE_UP_ROWS // (8 if few else 1), MADE_UP_VALUES // (self.depth * self.width)))
        shape, mean, scale = (count, self.depth, self.width), np.zeros(len(self._names)), np.ones(len(self._names))
        mean[self._read], scale[self._read] = self.mean, self.scale
        sizes = 10 ** rng.uniform(-2, 4, (count, 1, self.width)) * rng.uniform(0.8, 1.2, shape)
        blocks = [
            mean[: self.width] + scale[: self.width] * rng.normal(size=shape),
            rng.random(shape),
            sizes,
            rng.permutation(sizes) * rng.choice([-1, 1], shape),
            10 ** rng.uniform(-0.5, 2, shape),
        ]
        for name, (low, high) in self._ranges.items():
            for block in blocks:
                values = block[:, :, self._names.index(name)]
                values[:] = np.where((low <= values) & (values <= high), values, rng.uniform(low, high, shape[:2]))
        return [*blocks[:-1], blocks[-1].round()]

    @property
    def keeps_whole_numbers(self) -> bool:
        return not (self._scales or self.clips or max(self._read) >= self.width)

    def _laid_out(self, values: Floats) -> list[Floats]:
        arrays = []
        for feed in self.by_input.values():
            is_whole = len(self.by_input) == 1 and len(feed.columns) == len(self._read)
            own = values if is_whole else values[:, :, feed.columns]
            arrays.append(
                own[:, -1] if feed.layout == "last" else own if feed.layout == "time,signal" else own.swapaxes(1, 2)
            )
        return arrays

    def _flattened(self, values: np.ndarray) -> np.ndarray:
        window = np.broadcast_to(values, (1, self.depth, len(self._read)))
        return np.concatenate(self._laid_out(window), axis=None)

    def _per_signal(self, key: str, numbers: list[float]) -> Floats:
        if len(numbers) not in (1, len(self.signals)):
            raise ValueError(f"{key} has {len(numbers)} numbers; give one for each of {quoted(self.signals)}")
        return np.broadcast_to(np.array(numbers, np.float64), len(self.signals))
