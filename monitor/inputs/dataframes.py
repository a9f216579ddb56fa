"""A recording in memory: a polars or pandas data frame, a dict of columns, or an array of (sample, signal)."""

from typing import Any

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import TIME_NAMES, first_named
from stlwatch.monitor.inputs.formats.files import Table
from stlwatch.names import plain_name
from stlwatch.system import System


def table_of(place: str, data: Any, system: System) -> Table:
    """With no time, a stream's rows are a period apart. Here `t` and `seconds` may be anything."""
    frame = _frame(data, [signal.name for signal in system.measured])
    named = {plain_name(field): plain_name(name) for field, name in system.input.columns.items()}
    if "time" in named or first_named(TIME_NAMES[:-2], frame.columns):
        return Table(place, frame, True)
    rows, stream = pl.int_range(pl.len()), first_named([named.get("stream", "stream")], frame.columns)
    rows = rows.over(pl.nth(frame.columns.index(stream))) if stream else rows
    times = np.rint(frame.select(rows).to_series().to_numpy() * system.period * 1e9) / 1e9
    return Table(place, frame.with_columns(time=times), False)


def _frame(data: Any, signals: list[str]) -> pl.DataFrame:
    if isinstance(data, pl.DataFrame):
        return data
    if hasattr(data, "reset_index") and (any(data.index.names) or data.index.dtype.kind in "mM"):
        # pandas keeps the time in its index as often as in a column.
        is_time = data.index.dtype.kind in "mM" and "time" not in data
        data = (data.rename_axis("time") if is_time else data).reset_index(allow_duplicates=True)
    try:
        if not hasattr(data, "keys"):
            if (array := np.asarray(data, float)).shape[1:] != (len(signals),):
                raise ValueError(f"its shape is {array.shape}, not (sample, signal) with {', '.join(signals)}")
            data = dict(zip(signals, array.T, strict=True))
        return pl.DataFrame({str(label): _series(data[label]) for label in data})
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        problem = str(error).splitlines()[0]
        raise InputError(
            f"give a path, a data frame, equally long columns or an array as a recording: {problem}"
        ) from error


def _series(column: Any) -> pl.Series:
    if (values := np.atleast_1d(column)).ndim != 1:
        raise ValueError("a column is not flat")
    if values.dtype.kind in "mM":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
    if values.dtype.kind != "O":
        return pl.Series(values)
    missing = column.isna() if hasattr(column, "isna") else values != values
    return pl.Series(np.ma.array(values, mask=missing).tolist(), strict=False)
