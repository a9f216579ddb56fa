"""The quick way through records whose values are lists. It takes only a run with no fault in it."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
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
) -> tuple[dict[str, Any], Ints] | None:
    """The columns, and each sample's record. None unless all records are sound, and named like the first."""
    try:
        keys = tuple(msgspec.json.decode(records[0], type=dict[str, msgspec.Raw]))
        found = match(keys)
        if fields.lacking(found):
            return None
        decode = _decoder(tuple(found.items()), tuple(key for key in keys if key not in found.values())).decode
        parts: dict[str, list[Any]] = {field: [] for field in found}
        sizes, time_at = [], list(found).index("time")
        for record in records:
            values = msgspec.structs.astuple(decode(record))
            sizes.append(size := len(values[time_at]))
            # Packed at once, while the numbers are still in the processor's cache.
            pack = struct.Struct(f"{size}d").pack
            for (field, part), value in zip(parts.items(), values, strict=False):
                if field == "stream":
                    part.append(value)
                    continue
                each = value if type(value) is list else [value] * size
                if len(each) != size or not size:
                    return None
                part.append(each if field == "decision" else pack(*each))
    except (ValueError, TypeError, RecursionError):
        return None
    positions, columns = np.repeat(np.arange(len(sizes)), sizes), dict[str, Any]()
    for field, part in parts.items():
        if field == "stream":
            columns[field] = pl.Series(part).gather(positions)
        elif field == "decision":
            columns[field] = pl.Series(list(chain.from_iterable(part)))
        else:
            numbers, convert = np.frombuffer(b"".join(part)), fields.conversion(field, found[field])
            columns[field] = convert(numbers) if convert else numbers
    return columns, positions
