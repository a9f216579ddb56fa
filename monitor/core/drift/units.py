"""Gains that a mix-up of units would give."""

import math

from stlwatch.signals import Signal

TOLERANCE = 0.025
SIZES = (
    # Units of one quantity, each with its size.
    {"m": 1.0, "ft": 0.3048},
    {"km": 1.0, "mi": 1.609344, "NM": 1.852, "m": 0.001},
    {"mm": 1.0, "in": 25.4, "cm": 10.0, "m": 1000.0},
    {"km/h": 1.0, "mph": 1.609344, "m/s": 3.6, "kn": 1.852, "ft/s": 1.09728, "ft/min": 0.018288},
    {"rad": 1.0, "deg": math.pi / 180},
    {"rad/s": 1.0, "deg/s": math.pi / 180, "rpm": math.pi / 30},
    {"kPa": 1.0, "bar": 100.0, "psi": 6.894757, "hPa": 0.1, "Pa": 0.001},
    {"kg": 1.0, "lb": 0.45359237},
    {"g/s": 1.0, "kg/h": 1 / 3.6},
    {"": 1.0, "%": 0.01},
)
WORDS = {"": "a fraction", "%": "percent", "m": "metres", "ft": "feet", "kn": "knots", "deg": "degrees"}
ALWAYS_KNOWN = (-1.0, 0.001, 0.01, 0.1, 10.0, 100.0, 1000.0)
LEAST_TELLING = 1.2
"""A gain nearer to 1 than this is far likelier to be a calibration than a unit."""


def _mix_ups(signal: Signal) -> dict[float, str]:
    """The gain that each other unit would give."""
    gains = {sizes[signal.unit] / size: unit for sizes in SIZES if signal.unit in sizes for unit, size in sizes.items()}
    return {float(f"{gain:.4g}"): unit for gain, unit in gains.items() if max(gain, 1 / gain) > LEAST_TELLING}


def known_gain(signal: Signal, gain: float) -> float | None:
    """The gain of another unit, a power of ten or a wrong sign, if this one is within the error of its estimate."""
    errors = {known: abs(gain / known - 1) for known in (*_mix_ups(signal), *ALWAYS_KNOWN)}
    nearest = min(errors, key=errors.__getitem__)
    # A larger gain is estimated less exactly, and is less likely to be a calibration.
    return nearest if errors[nearest] <= TOLERANCE * min(4, max(1, 3 * abs(math.log(abs(gain))))) else None


def mix_up(signal: Signal, gain: float) -> str | None:
    """
    >>> mix_up(Signal("speed", "mph"), 1.609)
    'km/h for mph'
    """
    other = _mix_ups(signal).get(gain)
    return None if other is None else f"{WORDS.get(other, other)} for {WORDS.get(signal.unit, signal.unit)}"
