"""JSON records to batches, for Kafka and JSON Lines alike."""

from collections.abc import Sequence

import polars as pl

from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.inputs.fields import ONLY_STREAM, POSITION, Fields, Where, shown
from stlwatch.monitor.inputs.formats.json_columns import DATE, Columns, JsonColumns, Key, problems_of
from stlwatch.monitor.inputs.timestamps import seconds_of_each, time_advice


class RecordDecoder:
    def __init__(self, fields: Fields) -> None:
        self._fields, self.columns = fields, JsonColumns(fields)
        self._has_streams = False

    def messages(self, values: Sequence[bytes | None], key: Key, where: Where) -> Batch:
        return self.readings(self.columns.of_messages(values, key), where)

    def readings(self, columns: Columns, where: Where) -> Batch:
        """`where` takes a record's position."""
        positions, problems = columns[POSITION].to_numpy(), problems_of(columns)
        for name, kind in (("time", pl.Float64), ("stream", pl.String)):
            if name not in columns:
                columns[name] = pl.Series(dtype=kind).clear(len(positions))
        times, streams = columns["time"], columns["stream"]
        if (dates := columns.get(DATE)) is not None:
            form = self._fields.system.input.time_format
            is_number = dates.str.contains(r"^[\d.]+$").fill_null(False) & (form is None)
            columns["time"] = times = times.fill_null(seconds_of_each(dates.set(is_number, None), form))
            for row in (times.is_null() & dates.is_not_null()).arg_true():
                advice = "numbers take no quotes" if is_number[row] else time_advice(dates[row], form)
                problems.setdefault(row, f'"time" is {shown(dates[row])}; {advice}')
        self._has_streams |= streams.null_count() < len(streams)
        if not self._has_streams:
            columns["stream"] = streams.fill_null(ONLY_STREAM).scatter(list(problems), None)
        return self._fields.readings(columns, positions, problems, where)
