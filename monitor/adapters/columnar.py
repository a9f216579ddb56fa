"""The quick way through records whose values are lists. It takes only a run with no fault in it."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stlwatch.monitor.adapters.fields import Fields
from stlwatch.signals import Ints


@lru_cache(maxsize=64)
def _decoder(labels: tuple[tuple[str, str], ...], others: tuple[str, ...]) -> msgspec.json.Decoder:
    """Users' names need not be identifiers, so the struct's fields stand in for them."""
    numbers = list[float] | float
    kinds = {"stream": str, "decision": list[str] | str, "time": list[float]}
    fields: list[Any] = [(f"field{at}", kinds.get(field, numbers)) for at, (field, _) in enumerate(labels)]
    fields += [(f"other{at}", msgspec.Raw, msgspec.Raw()) for at in range(len(others))]
    rename = dict(zip((field[0] for field in fields), (*(label for _, label in labels), *others), strict=True))
    # An unknown name could be a field that the first record lacks.
    return msgspec.json.Decoder(msgspec.defstruct("Lists", fields, rename=rename, gc=False, forbid_unknown_fields=True))


def read_columnar(
    records: Sequence[Any], fields: Fields, match: Callable[[tuple[str, ...]], Mapping[str, str]]
) -> tuple[dict[str, pl.Series], Ints] | None:
    """The columns, and each sample's record. None unless all records are sound, and named like the first."""
    try:
        keys = tuple(msgspec.json.decode(records[0], type=dict[str, msgspec.Raw]))
        found = match(keys)
        if fields.lacking(found):
            return None
        others = tuple(key for key in keys if key not in found.values())
        decoded = list(map(_decoder(tuple(found.items()), others).decode, records))
    except (ValueError, TypeError, RecursionError):
        return None
    values = {field: list(map(attrgetter(f"field{at}"), decoded)) for at, field in enumerate(found)}
    sizes = list(map(len, values["time"]))
    if 0 in sizes:
        return None
    positions, columns = np.repeat(np.arange(len(sizes)), sizes), {}
    for field, each in values.items():
        if list not in set(map(type, each)):
            column = pl.Series(each, dtype=fields.schema[field]).gather(positions)
        else:
            lists = [value if type(value) is list else [value] * size for value, size in zip(each, sizes, strict=True)]
            if list(map(len, lists)) != sizes:
                return None
            flat = chain.from_iterable(lists)
            column = pl.Series(list(flat) if field == "decision" else np.fromiter(flat, float, len(positions)))
        convert = fields.conversion(field, found[field])
        columns[field] = pl.Series(convert(column.to_numpy())) if convert else column
    return columns, positions
