"""Signals, and windows over them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Bits = NDArray[np.uint64]

# Models run in float32, which turns anything larger into infinity.
LARGEST_VALUE = 3e38
MAX_WINDOW = 256
MAX_SIGNALS = 64


@dataclass(frozen=True, slots=True)
class Signal:
    name: str
    unit: str = ""
    default: float | None = None
    """Stands in when a sample leaves the signal out; None makes it required."""
    description: str = field(default="", compare=False)
    """In plain words, such as "range to the intruder". Rewording it does not make it another signal."""

    def quantity(self, value: float, digits: int = 4) -> str:
        """
        >>> Signal("rho", "ft").quantity(12345.678)
        '12350 ft'
        """
        rounded = float(f"{value:.{digits}g}")
        return f"{number_text(rounded)} {self.unit}".rstrip()


def number_text(value: float) -> str:
    """The shortest text that reads back as exactly `value`."""
    return repr(float(value) + 0.0).removesuffix(".0")


@dataclass(frozen=True, slots=True)
class Windows:
    """Windows that share one series: window i is the `length` rows up to and including row `ends[i]`."""

    series: Floats
    ends: Ints
    length: int

    @classmethod
    def of(cls, stacked: Floats) -> "Windows":
        """From an array of shape (window, time, signal)."""
        count, length, width = stacked.shape
        series = np.ascontiguousarray(stacked, dtype=np.float64).reshape(count * length, width)
        return cls(series, np.arange(length - 1, count * length, length), length)

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, chosen: Ints | Bools | slice) -> "Windows":
        return Windows(self.series, np.ascontiguousarray(self.ends[chosen]), self.length)

    def rows(self) -> Ints:
        """Each window's rows in the series, oldest first."""
        return self.ends[:, None] if self.length == 1 else self.ends[:, None] + np.arange(1 - self.length, 1)

    def stacked(self) -> Floats:
        """A copy of shape (window, time, signal)."""
        return self.series.take(self.rows(), axis=0)
