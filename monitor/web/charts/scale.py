"""Axes. Places are percentages of the plot, so that a chart stretches while its text keeps its size."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

Ticks = list[tuple[float, str]]


def label(value: float) -> str:
    return f"{value + 0.0:,.0f}" if 1e3 <= abs(value) < 1e7 and value == round(value) else f"{value + 0.0:.7g}"


def round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least)


@dataclass(frozen=True, slots=True)
class Scale:
    low: float
    high: float
    upward: bool = False

    @classmethod
    def around(cls, values: Iterable[float]) -> "Scale":
        """An upward one, with room at both ends."""
        low, high = min(values := list(values)), max(values)
        size = max(abs(low), abs(high))
        room = 0.18 * (high - low) if high - low > max(1e-6 * size, 1e-300) else max(0.1 * size, 1e-300) if size else 1
        return cls(low - room, high + room, upward=True)

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(100 * (1 - share if self.upward else share), 2)

    def ticks(self, most: int, text: Callable[[float], str] = label) -> Ticks:
        step = round_step((self.high - self.low) / most)
        marks = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [(self(mark * step), text(mark * step)) for mark in marks]


def line(points: Iterable[tuple[float, float]]) -> str:
    return "M" + "L".join(f"{x:g} {y:g}" for x, y in points)
