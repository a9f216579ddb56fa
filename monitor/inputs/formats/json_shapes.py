"""Which lines of JSON have the same shape: the same names in the same order, with the same kinds of value."""

import numpy as np

from stlwatch.jit import helper, kernel
from stlwatch.signals import Ints

ODD = 0
"""The shape of a line that parsers may read differently, such as one with half of a surrogate pair."""
QUOTE, BACKSLASH, NEWLINE, COLON, COMMA, OPEN_LIST, CLOSE_LIST = b'"\\\n:,[]'
SKIPPED = np.isin(np.arange(256), list(b"0123456789+-.eE \t\r"))
"""Numbers and spaces leave no mark on a shape. The parser that reads the values checks them."""
U, D = b"ud"
LOWER_CASE, PRIME = 32, 1099511628211


def line_shapes(text: bytes, count: int) -> tuple[Ints, Ints]:
    """For `count` lines that each end in a newline: where each starts, then the text's end; and a hash of its shape."""
    return _line_shapes(np.frombuffer(text, np.uint8), count)


@kernel(nogil=True)
def _line_shapes(codes: np.ndarray, count: int) -> tuple[Ints, Ints]:
    starts, shapes = np.zeros(count + 1, np.int64), np.empty(count, np.int64)
    at = 0
    for line in range(count):
        shape, text, lists, is_odd = 1, 0, 0, False
        # The indices are unsigned, so that numba need not check each for being negative.
        while codes[np.uint64(at)] != NEWLINE:
            code = codes[np.uint64(at)]
            at += 1
            if code == QUOTE:
                at, text, has_surrogate = _string(codes, at)
                is_odd |= has_surrogate
            # A list's length is no part of the shape.
            if not (SKIPPED[code] or (lists and code in (COMMA, QUOTE))):
                lists += int(code == OPEN_LIST) - int(code == CLOSE_LIST)
                shape = (shape ^ (shape >> 29) ^ (text if code == COLON else code)) * PRIME
            while SKIPPED[codes[np.uint64(at)]]:
                at += 1
        at += 1
        starts[line + 1], shapes[line] = at, ODD if is_odd else shape
    return starts, shapes


@helper(inline="always")
def _string(codes: np.ndarray, at: int) -> tuple[int, int, bool]:
    """From just after an opening quote: where the string is over, its hash, and whether it has a surrogate."""
    text, has_surrogate = 0, False
    while True:
        code = codes[np.uint64(at)]
        if code in (QUOTE, NEWLINE):
            return at + int(code == QUOTE), text, has_surrogate
        if code == BACKSLASH and codes[at + 1] != NEWLINE:
            at += 1
            has_surrogate |= codes[at] == U and codes[at + 1] | LOWER_CASE == D
            text += codes[at]
        text, at = (text ^ code) * PRIME, at + 1
