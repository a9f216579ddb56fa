"""Which axis of a window is time, and what its signals are called. Only names, segments and pictures rest on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.attribution.cells import Cells
from stlwatch.explainer.attribution.shap import MOST_PLAYERS
from stlwatch.signals import MAX_SIGNALS, Ints

ORDERS = ("time,signal", "signal,time")


@dataclass(frozen=True, slots=True)
class Layout:
    shape: tuple[int, ...]
    """Of one window, as the model takes it."""
    signals: tuple[str, ...]
    time_first: bool

    @classmethod
    def of(cls, shape: tuple[int, ...], signals: Sequence[str] | None = None, order: str | None = None) -> "Layout":
        """With no order, the names tell which axis holds the signals; with no names, time is the longer axis."""
        sizes, cells = [size for size in shape if size > 1] or [1], math.prod(shape)
        if order is not None:
            order = order.replace(" ", "").casefold()
            if order not in ORDERS:
                raise InputError(f'the layout must be "time,signal" or "signal,time", not "{order}"')
            choices = [(shape[-1], True) if order == ORDERS[0] else (cells // shape[-1], False)]
        elif len(sizes) == 1:
            # One sample of several signals, or one signal.
            choices = [(cells, True), (1, True)][:: 1 if len(shape) == 1 and cells <= MAX_SIGNALS else -1]
        else:
            choices = [(cells // sizes[0], True), (cells // sizes[-1], False)][:: 1 if sizes[0] >= sizes[-1] else -1]
        if signals is None:
            return cls(shape, tuple(f"x{column}" for column in range(choices[0][0])), choices[0][1])
        for count, time_first in choices:
            if count == len(signals) == len(set(signals)):
                return cls(shape, tuple(signals), time_first)
        raise InputError(f"a window of shape {shape} needs {choices[0][0]} different signal names, not {list(signals)}")

    @property
    def samples(self) -> int:
        return math.prod(self.shape) // len(self.signals)

    def series(self, windows: Cells) -> Cells:
        """From windows as the model takes them, to (window, time, signal)."""
        if self.time_first:
            return windows.reshape(-1, self.samples, len(self.signals))
        return windows.reshape(-1, len(self.signals), self.samples).swapaxes(1, 2)

    def windows(self, series: Cells) -> Cells:
        """The inverse of `series`."""
        return (series if self.time_first else series.swapaxes(-1, -2)).reshape(-1, *self.shape)

    def name(self, cell: int) -> str:
        """Of a flat position: rho_t-3 is rho three samples before the newest."""
        time, signal = divmod(cell, len(self.signals)) if self.time_first else divmod(cell, self.samples)[::-1]
        return self.signals[signal] + (f"_t-{self.samples - 1 - time}" if self.samples > 1 else "")

    def segments(self, length: int | None = None) -> Ints:
        """Numbers each signal's stretches of `length` samples; by default as short as SHAP's limit allows."""
        length = length or -(-self.samples // max(1, MOST_PLAYERS // len(self.signals)))
        return self.windows((np.arange(self.samples) // length)[:, None] + self.samples * np.arange(len(self.signals)))[
            0
        ]
