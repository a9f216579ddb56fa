"""A simulated fleet as records."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

import polars as pl

from stlwatch.monitor.inputs.formats.files import format_suffix
from stlwatch.simulators.fleet import Fleet
from stlwatch.system import System

MESSAGES_AT_ONCE = 20_000


def fleet_frame(system: System, fleet: Fleet, with_decisions: bool) -> pl.DataFrame:
    columns = {"stream": pl.Series(fleet.names).gather(fleet.streams), "time": pl.Series(fleet.times)}
    columns |= {signal.name: pl.Series(fleet.values[:, at]) for at, signal in enumerate(system.signals)}
    if with_decisions:
        columns["decision"] = pl.Series(system.decisions).gather(fleet.decisions)
    return pl.DataFrame(columns)


def write_frame(frame: pl.DataFrame, path: Path, file: IO[bytes]) -> None:
    """As the file's name says, and JSON Lines if it says nothing."""
    writers: dict[str, Callable[[Any], object]] = {
        ".csv": frame.write_csv,
        ".tsv": partial(frame.write_csv, separator="\t"),
        ".parquet": frame.write_parquet,
    }
    with gzip.open(file, "wb", compresslevel=1) if path.suffix.lower() == ".gz" else nullcontext(file) as packed:
        writers.get(format_suffix(path), frame.write_ndjson)(packed)


def messages(frame: pl.DataFrame) -> Iterator[list[tuple[bytes, bytes]]]:
    """Keys and values, some thousands at a time."""
    for part in frame.iter_slices(MESSAGES_AT_ONCE):
        yield list(zip(part["stream"].cast(pl.Binary), part.write_ndjson().encode().splitlines(), strict=True))
