"""A Date column beside a time that is a plain number. The number may count from midnight, or from a run's start."""

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import shown
from stlwatch.monitor.inputs.formats.columns import texts
from stlwatch.monitor.inputs.formats.readers import Cells, Reader
from stlwatch.monitor.inputs.timestamps import EITHER_ORDER, day_order, seconds_of_each
from stlwatch.names import plain_name
from stlwatch.signals import Floats

DAY = 86_400
DATE_LABELS = ("date", "datum", "fecha")
LONGEST_STEP = 3600
"""Seconds that run on by less than this as the date turns are a counter, which has the days in it already."""


class Days:
    """Adds the days since each stream's first date to its seconds, so that no window joins two different days."""

    def __init__(self, reader: Reader, stream: int | None) -> None:
        self._at = next((at for at, label in enumerate(reader.labels) if plain_name(label) in DATE_LABELS), None)
        self._place, self._stream, self._order = reader.place, stream, ""
        self._is_settled = False
        self._ends = pl.DataFrame(schema={"stream": pl.String, "date": pl.String, "seconds": pl.Float64})
        """The first and the latest row of each stream."""

    def add_to(self, seconds: Floats, cells: Cells) -> None:
        if self._at is None or (not self._is_settled and (seconds > DAY).any()):
            self._at = None
            return
        stream = pl.lit("") if self._stream is None else texts(cells.columns[self._stream]).fill_null("")
        new = pl.DataFrame({"date": texts(cells.columns[self._at]), "seconds": seconds})
        rows = pl.concat([self._ends, new.with_columns(stream=stream).select(self._ends.columns)])
        date = pl.col("date")
        rows = rows.with_columns(date.forward_fill().backward_fill().over("stream"))
        self._ends = rows.filter(pl.col("stream").is_first_distinct() | pl.col("stream").is_last_distinct())
        rows = rows.with_columns(
            turns=(date != date.shift()).over("stream"), step=pl.col("seconds").diff().over("stream")
        )
        if not (self._is_settled or rows["turns"].any()):
            return
        day = self._midnights(rows["date"])
        rows = rows.with_columns(day=day).with_columns(
            days=(pl.col("day") - pl.col("day").first()).over("stream"), jump=pl.col("day").diff().over("stream")
        )
        if not self._is_settled:
            step, jump = rows.filter("turns").select("step", "jump").row(0)
            if jump == DAY and 0 <= step < LONGEST_STEP:
                self._at = None
                return
            self._is_settled = True
        seconds += rows["days"].tail(len(seconds)).fill_null(0).to_numpy().astype(np.float64)

    def _midnights(self, dates: pl.Series) -> pl.Series:
        distinct = dates.drop_nulls().unique(maintain_order=True)
        self._order = self._order or day_order(distinct) or ""
        seconds = seconds_of_each(distinct.str.replace(EITHER_ORDER, self._order) if self._order else distinct)
        if seconds.has_nulls():
            raise InputError(
                f"{self._place}: the date changes, and {shown(distinct.filter(seconds.is_null())[0])} cannot be read "
                "in just one way; write dates as 2027-01-31, or rename the column if the seconds alone are the time"
            )
        return dates.replace_strict(distinct, seconds // DAY * DAY, default=None, return_dtype=pl.Float64)
