"""Round numbers, for thresholds that a person can read."""

import math
from functools import cache

import numpy as np

from stlwatch.signals import Floats

DIGITS = 14


def round_neighbours(values: Floats, scale: float) -> Floats:
    """Multiples of ever finer steps just above and below each value, the roundest first along axis 0.

    `scale` is the size of the largest number of interest.

    >>> round_neighbours(np.array([0.27]), scale=0.9)[:6, 0].tolist()
    [1.0, 0.0, 0.5, 0.0, 0.3, 0.2]
    """
    top = math.floor(math.log10(scale)) if scale > 1e-280 else 0
    widths, sides, steps, times, over = _grids(top)
    # Dividing by 10 gives the float nearest to 0.3; multiplying by 0.1 does not.
    return (np.floor(values / widths) + sides) * steps * times / over


@cache
def _grids(top: int) -> tuple[Floats, ...]:
    """Columns with a row for each neighbour. A step's width is `steps * times / over`."""
    exponents = np.repeat(np.arange(top, top - DIGITS, -1), 4)[:, None]
    steps = np.tile([10.0, 10.0, 5.0, 5.0], DIGITS)[:, None]
    sides = np.tile([1.0, 0.0], 2 * DIGITS)[:, None]
    return steps * 10.0**exponents, sides, steps, 10.0 ** exponents.clip(min=0), 10.0 ** -exponents.clip(max=0)
