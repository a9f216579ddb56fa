"""A JSON number as the nearest float, inside a compiled loop, where numba has no `float`."""

import math

import numpy as np

from stlwatch.jit import helper

ZERO, NINE, MINUS, PLUS, POINT, LOWER_E, UPPER_E = b"09-+.eE"
POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
"""Those that a float holds exactly."""
TOO_MANY_DIGITS = np.uint64(10**18)
LONGEST_EXPONENT = 3
SPLITTER = 2.0**27 + 1
DOUBT = 2.0**-40


@helper(forceinline=True)
def read_number(codes: np.ndarray, at: int) -> tuple[float, int, bool]:
    """Its value, where it ends, and whether it has digits only. The end is -1 if it is not JSON.

    The value is NaN where the nearest float cannot be told quickly; Python's `float` then gives it.
    """
    is_negative = codes[np.uint64(at)] == MINUS
    start = at + is_negative
    digits, end, is_exact = _digits(codes, start, np.uint64(0))
    is_valid, whole_end, power = end > start and (codes[start] != ZERO or end == start + 1), end, 0
    if codes[np.uint64(end)] == POINT:
        digits, end, fits = _digits(codes, whole_end + 1, digits)
        power = whole_end + 1 - end
        is_valid, is_exact = is_valid and power < 0, is_exact and fits
    if codes[np.uint64(end)] == LOWER_E or codes[np.uint64(end)] == UPPER_E:
        sign = codes[end + 1]
        start = end + 1 + (sign == MINUS) + (sign == PLUS)
        exponent, end, _ = _digits(codes, start, np.uint64(0))
        power += int(np.int64(exponent)) * (-1 if sign == MINUS else 1)
        is_valid, is_exact = is_valid and end > start, is_exact and end - start <= LONGEST_EXPONENT
    value = _quotient(digits, POWERS_OF_TEN[-power]) if is_exact and -len(POWERS_OF_TEN) < power <= 0 else math.nan
    # A whole number has no negative zero.
    return (
        (0.0 - value if end == whole_end else -value) if is_negative else value,
        end if is_valid else -1,
        end == whole_end,
    )


@helper(forceinline=True)
def _digits(codes: np.ndarray, at: int, number: np.uint64) -> tuple[np.uint64, int, bool]:
    """`number` with the digits appended, where they end, and whether they all fit."""
    fits = True
    while ZERO <= codes[np.uint64(at)] <= NINE:
        fits &= bool(number < TOO_MANY_DIGITS)
        number, at = number * np.uint64(10) + np.uint64(codes[np.uint64(at)] - ZERO), at + 1
    return number, at, fits


@helper(forceinline=True)
def _quotient(digits: np.uint64, divisor: float) -> float:
    """Rounded to the nearest, from a first quotient and its exact remainder (Dekker, 1971). NaN if too near a tie."""
    high = float(digits)
    quotient = high / divisor
    product = quotient * divisor
    (a, b), (c, d) = _halves(quotient), _halves(divisor)
    lost = ((a * c - product) + a * d + b * c) + b * d
    correction = ((high - product) - lost + float(np.int64(digits - np.uint64(high)))) / divisor
    nearest = quotient + correction * (1 + DOUBT)
    return nearest if nearest == quotient + correction * (1 - DOUBT) else math.nan


@helper(forceinline=True)
def _halves(value: float) -> tuple[float, float]:
    """Two floats of 26 bits that add up to it, so that their products are exact."""
    high = value * SPLITTER - (value * SPLITTER - value)
    return high, value - high
