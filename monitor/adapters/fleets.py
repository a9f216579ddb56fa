"""A simulated fleet as records."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from stlwatch.simulators.fleet import Fleet
from stlwatch.simulators.system import System

MESSAGES_AT_ONCE = 20_000


def fleet_frame(system: System, fleet: Fleet, with_decisions: bool) -> pl.DataFrame:
    columns = {"stream": pl.Series(fleet.names).gather(fleet.streams), "time": pl.Series(fleet.times)}
    columns |= {signal.name: pl.Series(fleet.values[:, at]) for at, signal in enumerate(system.signals)}
    if with_decisions:
        columns["decision"] = pl.Series(system.decisions).gather(fleet.decisions)
    return pl.DataFrame(columns)


def write_frame(frame: pl.DataFrame, path: Path) -> None:
    """In the format that the file's name says; JSON Lines if it says none."""
    writers = {".csv": frame.write_csv, ".parquet": frame.write_parquet}
    with path.open("wb") as file:
        writers.get(path.suffix.lower(), frame.write_ndjson)(file)  # type: ignore[operator]


def messages(frame: pl.DataFrame) -> Iterator[list[tuple[bytes, bytes]]]:
    """Keys and values, some thousands at a time."""
    for part in frame.iter_slices(MESSAGES_AT_ONCE):
        yield list(zip(part["stream"].cast(pl.Binary), part.write_ndjson().encode().splitlines(), strict=True))
