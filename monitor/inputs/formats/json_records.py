"""JSON records to batches, for Kafka and JSON Lines alike."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.inputs.fields import ONLY_STREAM, POSITION, ROLES, Fields, Where, first_named, shown
from stlwatch.monitor.inputs.formats.json_columns import Columns, JsonColumns, Messages, problems_of, text_column
from stlwatch.monitor.inputs.formats.json_paths import nested_options
from stlwatch.monitor.inputs.timestamps import ZONE_IN_LABEL, seconds_of_each, time_advice
from stlwatch.monitor.inputs.units import Conversion

NAME, VALUE, UNIT = (f" {role}" for role in ("name", "value", "unit"))
"""The columns of a record that gives one signal by its name. No signal's own name starts with a space."""


class _RecordFields:
    """A system's fields or, in a record that has no signal, the name and value of one."""

    def __init__(self, fields: Fields) -> None:
        self._fields, self.sources = fields, fields.sources
        self.all, self.numbers, self.may_be_text = (
            [*fields.all, NAME, VALUE, UNIT],
            [*fields.numbers, VALUE],
            ["time", VALUE],
        )

    def match(self, labels: Iterable[str]) -> dict[str, str]:
        found = self._fields.match(labels := list(labels))
        if ZONE_IN_LABEL.search(found.get("time", "")):
            raise InputError(f'"{found["time"]}" states a zone in its name; put it in each time, as in 08:15:00+01:00')
        if not found.keys().isdisjoint(self._fields.signals):
            return found
        free = [label for label in labels if label not in found.values()]
        roles = {f" {role}": label for role, options in ROLES.items() if (label := first_named(options, free))}
        if NAME in roles and VALUE in roles:
            return found | roles
        if nested_options([name for name in self._fields.signals if name not in self._fields.renamed], labels):
            options = nested_options([field for field in self._fields.all if field not in found], labels)
            raise InputError(f"its signals are nested; give {options}")
        return found

    def conversion(self, field: str, label: str) -> Conversion | None:
        return self._fields.conversion(field, label)


class RecordDecoder:
    def __init__(self, fields: Fields) -> None:
        self._fields, self.columns = fields, JsonColumns(_RecordFields(fields))
        self._has_streams = False
        self._meaning = lru_cache(maxsize=4096)(self._meaning_of)

    def messages(self, messages: Messages, where: Where) -> Batch:
        return self.readings(self.columns.of_messages(messages), where)

    def readings(self, columns: Columns, where: Where) -> Batch:
        """`where` takes a record's position."""
        positions, problems = columns[POSITION].to_numpy(), problems_of(columns)
        for name, kind in (("time", pl.Float64), ("stream", pl.String)):
            if name not in columns:
                columns[name] = pl.Series(dtype=kind).clear(len(positions))
        times, streams = columns["time"], columns["stream"]
        if (dates := columns.get(text_column("time"))) is not None:
            form = self._fields.system.input.time_format
            is_number = dates.str.contains(r"^[\d.]+$").fill_null(False) & (form is None)
            columns["time"] = times = times.fill_null(seconds_of_each(dates.set(is_number, None), form))
            for row in (times.is_null() & dates.is_not_null()).arg_true():
                advice = "numbers take no quotes" if is_number[row] else time_advice(dates[row], form)
                problems.setdefault(row, f'"time" is {shown(dates[row])}; {advice}')
        if NAME in columns:
            self._spread_named(columns, problems)
        self._has_streams |= streams.null_count() < len(streams)
        if not self._has_streams:
            columns["stream"] = streams.fill_null(ONLY_STREAM).scatter(list(problems), None)
        return self._fields.readings(columns, positions, problems, where)

    def _spread_named(self, columns: Columns, problems: dict[int, str]) -> None:
        """Puts each value that is given by name in its field's column."""
        no_text = pl.Series(dtype=pl.String).clear(len(columns[NAME]))
        no_number, texts = no_text.cast(pl.Float64), columns.get(text_column(VALUE), no_text)
        named = pl.DataFrame({"name": columns[NAME], "unit": columns.get(UNIT, no_text).fill_null("")}).with_row_index()
        for name, unit, indices in named.drop_nulls().group_by("name", "unit").agg("index").iter_rows():
            rows = np.array(indices)
            try:
                field, convert = self._meaning(name, unit)
            except InputError as error:
                problems |= dict.fromkeys(indices, str(error))
                continue
            values = columns.get(VALUE, no_number).gather(rows)
            if field == "decision":
                said = texts.gather(rows).fill_null(values.cast(pl.String))
                columns[field] = columns.get(field, no_text).clone().scatter(rows, said)
            elif field:
                values = pl.Series(convert(values.to_numpy())) if convert else values
                columns[field] = columns.get(field, no_number).clone().scatter(rows, values)
                for row in rows[texts.gather(rows).is_not_null().to_numpy()].tolist():
                    problems.setdefault(row, f'"{field}" is {shown(texts[row])}, not a JSON number')

    def _meaning_of(self, name: str, unit: str) -> tuple[str | None, Conversion | None]:
        field = next((field for field in self._fields.match([name]) if field not in ("time", "stream")), None)
        return field, self._fields.conversion(field, name, unit) if field else None
