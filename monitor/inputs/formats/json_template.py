"""JSON records that differ from a first one only in their numbers and plain strings, as one program writes them.

The text between the values is merely compared, which takes a third of the time that parsing it does.
"""

import json
import re
from collections.abc import Mapping
from functools import reduce
from itertools import accumulate
from operator import getitem
from typing import Any

import numpy as np
import polars as pl

from stlwatch.jit import helper, kernel
from stlwatch.monitor.inputs.fields import FEW_ROWS
from stlwatch.monitor.inputs.formats.json_numbers import read_number
from stlwatch.monitor.inputs.formats.json_paths import Path
from stlwatch.signals import Floats, Ints

TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"(?P<is_name>\s*:)?|-?\d[\d.eE+-]*')
NUMBER, WHOLE_NUMBER, STRING, END = range(4)
TEXT_END, KIND, COLUMN = range(3)
"""For each value, and for the line's end: where the fixed text before it ends, its kind, and its column or -1."""
QUOTE, BACKSLASH, NEWLINE, SPACE = b'"\\\n '
ASCII_END = 128
MOST_WHOLE = 2.0**53
LONGEST_RECORD, MOST_STRINGS = 1 << 16, 8


def template_of(first: bytes, kinds: Mapping[Path, Any]) -> "Template | None":
    """None where lists are wanted, or where a template would take much more memory than the text."""
    is_small = len(first) <= LONGEST_RECORD and [*kinds.values()].count(str) <= MOST_STRINGS
    return Template(first, kinds) if is_small and {*kinds.values()} <= {float, int, str} else None


class Template:
    def __init__(self, first: bytes, kinds: Mapping[Path, type]) -> None:
        """`first` is valid JSON. `kinds` has the type of each value to read: float, int or str."""
        found = [token for token in TOKEN.finditer(first) if not token["is_name"]]
        starts, ends = [0, *(token.end() for token in found)], [*(token.start() for token in found), len(first) + 1]
        fixed = [(first + b"\n")[start:end] for start, end in zip(starts, ends, strict=True)]
        self._fixed = np.frombuffer(b"".join(fixed), np.uint8)
        slots = [*(STRING if token[0].startswith(b'"') else NUMBER for token in found), END]
        self._slots = np.column_stack([list(accumulate(map(len, fixed))), slots, [-1] * len(slots)])
        # With each value replaced by its position, a parser says which one a path leads to.
        positions = json.loads(b"".join(b"%s%d" % (text, at) for at, text in enumerate(fixed[:-1])) + fixed[-1])
        self._numbers = {path: kind for path, kind in kinds.items() if kind is not str}
        self._strings = [path for path, kind in kinds.items() if kind is str]
        for column, path in (*enumerate(self._numbers), *enumerate(self._strings)):
            if type(position := reduce(getitem, path, positions)) is not int:
                raise ValueError("a wanted value is neither a number nor a string")
            self._slots[position, COLUMN] = column
            if kinds[path] is int:
                self._slots[position, KIND] = WHOLE_NUMBER

    def read(self, text: bytes, count: int) -> dict[Path, pl.Series] | None:
        """Each path's column. None unless all `count` lines fit."""
        numbers, hard = np.empty((len(self._numbers), count)), np.empty((count + len(self._slots), 4), np.int64)
        strings, sizes = np.empty((len(self._strings), len(text)), np.uint8), np.zeros(len(self._strings), np.int64)
        codes = np.frombuffer(text, np.uint8)
        if (hard_count := _read(codes, self._fixed, self._slots, numbers, hard, strings, sizes)) < 0:
            return None
        for column, line, start, end in hard[:hard_count].tolist():
            numbers[column, line] = float(text[start:end])
        columns: dict[Path, Any] = {
            path: pl.Series(row if kind is float else row.astype(np.int64))
            for (path, kind), row in zip(self._numbers.items(), numbers, strict=True)
        }
        try:
            texts = [row[: size - 1].tobytes().decode() for row, size in zip(strings, sizes.tolist(), strict=True)]
        except UnicodeDecodeError:
            return None
        for path, lines in zip(self._strings, texts, strict=True):
            columns[path] = pl.Series(lines.split("\n")) if count <= FEW_ROWS else pl.Series([lines]).str.split("\n")[0]
        return columns


# It allocates nothing, and counting references to its arrays would take a third of its time.
@kernel(nogil=True, _nrt=False)
def _read(
    codes: np.ndarray, fixed: np.ndarray, slots: Ints, numbers: Floats, hard: Ints, strings: np.ndarray, sizes: Ints
) -> int:
    """Each of `strings` gets one value a line. `hard` gets the column, line and span of numbers that are left to do.

    Returns how many of those there are, or -1 if a line does not fit. Every loop stops at the text's last newline.
    """
    at = hard_count = 0
    for line in range(numbers.shape[1]):
        start = 0
        for slot in range(len(slots)):
            size, kind, column = slots[slot, TEXT_END] - start, slots[slot, KIND], slots[slot, COLUMN]
            if at + size + (kind != END) > len(codes):
                return -1
            differs = 0
            for index in range(size):
                differs |= codes[np.uint64(at + index)] ^ fixed[np.uint64(start + index)]
            if differs:
                return -1
            at, start = at + size, start + size
            if kind == STRING:
                at = _read_string(codes, at, strings, sizes, column)
            elif kind != END:
                value, end, is_whole = read_number(codes, at)
                if kind == WHOLE_NUMBER and not (is_whole and abs(value) < MOST_WHOLE):
                    return -1
                if column >= 0:
                    numbers[column, line] = value
                    if value != value and end >= 0:
                        if hard_count == len(hard):
                            return -1
                        hard[hard_count, 0], hard[hard_count, 1] = column, line
                        hard[hard_count, 2], hard[hard_count, 3] = at, end
                        hard_count += 1
                at = end
            if at < 0:
                return -1
    return hard_count if at == len(codes) else -1


@helper(forceinline=True)
def _read_string(codes: np.ndarray, at: int, strings: np.ndarray, sizes: Ints, column: int) -> int:
    """Where it ends, or -1 if it has an escape. One that is not wanted is never decoded, so it must be ASCII."""
    is_plain, end = codes[at] == QUOTE, at + 1
    while is_plain and codes[np.uint64(end)] != QUOTE:
        code = codes[np.uint64(end)]
        is_plain, end = code >= SPACE and code != BACKSLASH and (column >= 0 or code < ASCII_END), end + 1
    if is_plain and column >= 0:
        for index in range(end - at - 1):
            strings[column, np.uint64(sizes[column] + index)] = codes[np.uint64(at + 1 + index)]
        sizes[column] += end - at
        strings[column, sizes[column] - 1] = NEWLINE
    return end + 1 if is_plain else -1
