"""The quick way through a run of JSON records that are all sound, and named like the first."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.signals import Ints

TEXTS = ("stream", "decision")
Match = Callable[[tuple[str, ...]], Mapping[str, str]]
Read = tuple[dict[str, Any], Ints]
"""Each field's column, and each sample's record."""


def read_uniform(records: Sequence[Any], fields: Fields, match: Match) -> Read | None:
    """None if any record is faulty, or unlike the first."""
    try:
        first = msgspec.json.decode(records[0], type=dict[str, msgspec.Raw])
        found = match(tuple(first))
        if fields.lacking(found):
            return None
        has_lists = bytes(first[found["time"]]).startswith(b"[")
        others = tuple(key for key in first if key not in found.values())
        decoded = map(_decoder(tuple(found.items()), others, has_lists).decode, records)
        columns, positions = (_of_lists if has_lists else _of_samples)(decoded, list(found))
        for field, label in found.items():
            if convert := fields.conversion(field, label):
                columns[field] = convert(columns[field])
    except (ValueError, TypeError, RecursionError, InputError):
        return None
    return columns, positions


@lru_cache(maxsize=64)
def _decoder(labels: tuple[tuple[str, str], ...], others: tuple[str, ...], has_lists: bool) -> msgspec.json.Decoder:
    """Users' names need not be identifiers, so the struct's fields stand in for them."""
    number: Any = list[float] | float if has_lists else float
    kinds: dict[str, Any] = {"stream": str, "decision": str}
    kinds |= {"decision": list[str] | str, "time": list[float]} if has_lists else {}
    fields: list[Any] = [(f"field{at}", kinds.get(field, number)) for at, (field, _) in enumerate(labels)]
    fields += [(f"other{at}", msgspec.Raw, msgspec.Raw()) for at in range(len(others))]
    rename = dict(zip((field[0] for field in fields), (*(label for _, label in labels), *others), strict=True))
    # An unknown name could be a field that the first record lacks.
    return msgspec.json.Decoder(
        msgspec.defstruct("Record", fields, rename=rename, gc=False, forbid_unknown_fields=True)
    )


def _of_samples(decoded: Iterable[Any], names: list[str]) -> Read:
    records, columns = list(decoded), dict[str, Any]()
    for at, field in enumerate(names):
        values = map(attrgetter(f"field{at}"), records)
        columns[field] = pl.Series(list(values)) if field in TEXTS else np.fromiter(values, float, len(records))
    return columns, np.arange(len(records))


def _of_lists(decoded: Iterable[Any], names: list[str]) -> Read:
    parts: dict[str, list[Any]] = {field: [] for field in names}
    sizes, time_at = [], names.index("time")
    for values in map(msgspec.structs.astuple, decoded):
        sizes.append(size := len(values[time_at]))
        # Packed at once, while the numbers are still in the processor's cache.
        pack = struct.Struct(f"{size}d").pack
        for (field, part), value in zip(parts.items(), values, strict=False):
            if field == "stream":
                part.append(value)
                continue
            each = value if type(value) is list else [value] * size
            if len(each) != size or not size:
                raise ValueError("its lists differ in length")
            part.append(each if field == "decision" else pack(*each))
    positions, columns = np.repeat(np.arange(len(sizes)), sizes), dict[str, Any]()
    for field, part in parts.items():
        if field == "stream":
            columns[field] = pl.Series(part).gather(positions)
        elif field == "decision":
            columns[field] = pl.Series(list(chain.from_iterable(part)))
        else:
            columns[field] = np.frombuffer(b"".join(part))
    return columns, positions
