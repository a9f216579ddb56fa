"""The quick way to read many JSON records of one shape."""

from collections.abc import Mapping
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stlwatch.monitor.inputs.formats.json_paths import Path
from stlwatch.monitor.inputs.formats.json_template import template_of
from stlwatch.signals import Ints


class BulkReader:
    def __init__(self, first: bytes, kinds: Mapping[Path, Any], is_rigid: bool) -> None:
        """`kinds` has the type of each value to read: float, int, str, or a list of one of those.

        Where items are read by their index, it `is_rigid`: the others' lists must be as long as the first record's.
        """
        self._kinds = kinds
        self.template = template_of(first, kinds)
        # Users' names need not be identifiers, so the structs' fields stand in for them.
        names = {key: f"field{at}" for at, key in enumerate(dict.fromkeys(chain(*kinds)))}
        self._decoder = None if is_rigid else msgspec.json.Decoder(_struct(kinds, names))
        self._getters = [attrgetter(".".join(names[key] for key in path)) for path in kinds]

    def read(self, text: bytes, count: int) -> tuple[dict[Path, pl.Series], Ints]:
        """Each path's column, and each sample's line. Raises ValueError if any of the `count` lines has a problem."""
        lines, kinds = np.arange(count), self._kinds
        if self.template and (read := self.template.read(text, count)) is not None:
            return read, lines
        if not self._decoder:
            raise ValueError("the lists whose items are read differ in length")
        if len(records := self._decoder.decode_lines(text)) != count:
            raise ValueError("a line holds several records")
        columns, sizes = {}, None
        for (path, kind), get in zip(kinds.items(), self._getters, strict=True):
            values: Any = map(get, records)
            size = count
            if items := getattr(kind, "__args__", None):
                lengths = list(map(len, map(get, records)))
                if not all(lengths) or lengths != (sizes := sizes or lengths):
                    raise ValueError("a record's lists differ in length")
                kind, values, size = items[0], chain.from_iterable(values), sum(lengths)
            columns[path] = pl.Series(np.fromiter(values, float, size) if kind is float else list(values))
        if sizes:
            lines = lines.repeat(sizes)
            columns = {path: each.gather(lines) if len(each) < len(lines) else each for path, each in columns.items()}
        return columns, lines


def _struct(kinds: Mapping[Path, Any], names: Mapping[Any, str]) -> Any:
    if () in kinds:
        return kinds[()]
    keys = dict.fromkeys(path[0] for path in kinds)
    fields = [(names[key], _struct({path[1:]: kinds[path] for path in kinds if path[0] == key}, names)) for key in keys]
    return msgspec.defstruct("Record", fields, rename={names[key]: str(key) for key in keys}, gc=False)
