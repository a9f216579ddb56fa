"""The quick way to read many JSON records of one shape."""

from collections.abc import Mapping
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stlwatch.signals import Ints

POLARS_BYTES = 4 << 20
"""polars is slow to start, but then reads on several threads, and lets the engine's thread run."""


class BulkReader:
    def __init__(self, kinds: Mapping[str, Any]) -> None:
        """`kinds` has the type of each label to read: float, int, str, or a list of one of those."""
        self._kinds = kinds
        # Users' names need not be identifiers, so the struct's fields stand in for them.
        names = {f"field{at}": label for at, label in enumerate(kinds)}
        struct = msgspec.defstruct("Record", list(zip(names, kinds.values(), strict=True)), rename=names, gc=False)
        self._decoder, self._getters = msgspec.json.Decoder(struct), list(map(attrgetter, names))

    def read(self, text: bytes, count: int) -> tuple[dict[str, pl.Series], Ints]:
        """Each label's column, and each sample's line. Raises ValueError if any of the `count` lines has a problem."""
        lines, kinds = np.arange(count), self._kinds
        if len(text) >= POLARS_BYTES and set(kinds.values()) <= {float, str}:
            try:
                frame = pl.read_ndjson(text, schema=pl.Schema(kinds))
            except pl.exceptions.PolarsError as error:
                raise ValueError(error) from error
            if frame.height == count:
                return {label: column.alias("") for label, column in frame.to_dict().items()}, lines
        if len(records := self._decoder.decode_lines(text)) != count:
            raise ValueError("a line holds several records")
        columns, sizes = {}, None
        for (label, kind), get in zip(kinds.items(), self._getters, strict=True):
            values: Any = map(get, records)
            size = count
            if items := getattr(kind, "__args__", None):
                lengths = list(map(len, map(get, records)))
                if not all(lengths) or lengths != (sizes := sizes or lengths):
                    raise ValueError("a record's lists differ in length")
                kind, values, size = items[0], chain.from_iterable(values), sum(lengths)
            columns[label] = pl.Series(np.fromiter(values, float, size) if kind is float else list(values))
        if sizes:
            lines = lines.repeat(sizes)
            columns = {label: each.gather(lines) if len(each) < len(lines) else each for label, each in columns.items()}
        return columns, lines
