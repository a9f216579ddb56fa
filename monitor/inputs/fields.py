"""The fields of a sample, whatever the format: which name is which, and the step from columns to a batch."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import NO_STREAM, NOT_REPORTED, Batch
from stlwatch.monitor.inputs.formats.json_paths import nested_options
from stlwatch.monitor.inputs.timestamps import scale_epochs
from stlwatch.monitor.inputs.units import Conversion, Days, conversion, split_unit
from stlwatch.names import decision_name, plain_name
from stlwatch.signals import Floats, Ints
from stlwatch.system import System

ONLY_STREAM = "main"
LONGEST_STREAM_NAME = 256
FEW_ROWS = 8192
"""For so few, Python numbers the streams before polars has woken its threads."""
# A frame's own columns. No signal can have these names, since a name is stripped of spaces.
POSITION, PROBLEM = " position", " problem"
TIME_NAMES = (
    "time",
    "timestamp",
    "time_stamp",
    "datetime",
    "date_time",
    "time_s",
    "_time",
    "header.stamp",
    "seconds",
    "t",
)
"""The first of these that a trace has is its time."""
ROLES = {
    "name": ("signal", "signal_name", "pid", "variable", "parameter", "channel", "metric",
             "name", "tag", "sensor", "field", "_field", "key"),
    "value": ("value", "reading", "val", "_value"),
    "unit": ("unit", "units"),
}  # fmt: skip
"""The labels of a reading that gives one signal by its name."""
TIME_FORMAT = re.compile(r"(?i)utc|gmt|local|iso|hh|yy|epoch|unix")
Columns = Mapping[str, Any]
"""A polars series for each field. For numbers, an array also does."""
Where = Callable[[int], str]


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 40 else text[:37] + "..."


def first_named(options: Iterable[str], labels: Sequence[str]) -> str | None:
    """The label with the first of these plain names, whatever its unit."""
    by_name = {plain_name(split_unit(label)[0]): label for label in reversed(labels)}
    return next((by_name[option] for option in options if option in by_name), None)


def reading(system: System, columns: Mapping[str, str] | None, time_format: str | None) -> System:
    """The system, with these in place of what its own input settings say about them."""
    given, own = columns or {}, system.input
    kept = {field: name for field, name in own.columns.items() if plain_name(field) not in map(plain_name, given)}
    return replace(system, input=replace(own, columns={**kept, **given}, time_format=time_format or own.time_format))


class Fields:
    def __init__(
        self, system: System, renamed: Mapping[str, str] | None = None, first_units: dict[str, str] | None = None
    ) -> None:
        """`renamed` stands in for the system's own columns. In `first_units`, each signal that has no unit keeps the
        first that a recording states, so that a later one is converted to it."""
        self._first_units = first_units
        self.system = system
        self.signals = [signal.name for signal in system.signals]
        self.numbers = ["time", *self.signals]
        self.defaults = {signal.name: signal.default for signal in system.signals if signal.default is not None}
        self.required = [name for name in self.numbers if name not in self.defaults]
        self.needs_decision = system.model is None and bool(system.decisions)
        self.all = ["stream", *self.numbers, "decision"]
        self.renamed: dict[str, str] = {}
        by_name = {plain_name(name): name for name in self.all} | {name: name for name in self.all}
        for given, source in (system.input.columns if renamed is None else renamed).items():
            if (field := by_name.get(given) or by_name.get(plain_name(given))) is None:
                raise InputError(f'--column names "{given}"; {system.name} has {", ".join(self.all)}')
            if self.renamed.setdefault(field, source) != source:
                raise InputError(f'--column gives "{field}" twice; keep one')
        self.sources = {name: name for name in self.all} | self.renamed
        self._units = {"time": "s"} | {signal.name: signal.unit for signal in system.signals}
        self._states_units = any(signal.unit for signal in system.signals)
        plain = Counter(plain_name(source) for source in set(self.sources.values()))
        self._alike = {field for field, source in self.sources.items() if plain[plain_name(source)] > 1}
        self.converted: dict[str, str] = {}
        """The conversions that were asked for so far, in words."""

    def match(self, labels: Iterable[str]) -> dict[str, str]:
        """Each field's label among `labels`. Letter case is free, and a unit may follow in brackets."""
        labels = list(labels)
        whole: dict[str, list[str]] = {}
        bare: dict[str, list[str]] = {}
        for label in labels:
            whole.setdefault(plain_name(label), []).append(label)
            bare.setdefault(plain_name(split_unit(label)[0]), []).append(label)
        found: dict[str, str] = {}

        def take(field: str, options: Iterable[str]) -> None:
            free = [label for label in options if field in self.renamed or label not in found.values()]
            if field in found or not free:
                return
            if len(free) > 1:
                raise InputError(f'both "{free[0]}" and "{free[1]}" name {field}; remove or rename one')
            found[field] = free[0]

        for fields in (self.renamed, [field for field in self.all if field not in self.renamed]):
            for field in fields:
                source = self.sources[field]
                options = whole.get(plain_name(source), ())
                take(field, [label for label in options if field not in self._alike or label.strip() == source])
            for field in fields:
                take(field, bare.get(plain_name(self.sources[field]), ()) if field not in self._alike else ())
        for field, source in self.renamed.items():
            name = plain_name(split_unit(source)[0])
            take(field, whole.get(name, ()))
            # The labels of a record in Kafka Connect's envelope leave the envelope out.
            take(field, whole.get(name.removeprefix("payload."), ()))
            # So that "T [°C]" finds a header whose degree sign is garbled.
            take(field, [label for label in bare.get(name, ()) if split_unit(label)[1] == split_unit(source)[1]])
        for name in TIME_NAMES if "time" not in self.renamed else ():
            take("time", bare.get(name, ()))
        return found

    def conversion(self, field: str, label: str, unit: str = "") -> Conversion | None:
        """From the unit in --column, or else `unit`, or else the label's, to the system's."""
        if field not in self._units:
            return None
        # Brackets that belong to the signal's own name state nothing, nor do those of the name that --column gives.
        names = {plain_name(field), plain_name(split_unit(label)[0])}
        given = "" if plain_name(self.sources[field]) in names else split_unit(self.sources[field])[1]
        labelled = "" if plain_name(label) == plain_name(field) else split_unit(label)[1]
        stated = unit or labelled if plain_name(self.sources[field]) == plain_name(label) else given or unit or labelled
        try:
            return self.from_unit(field, stated)
        except InputError as error:
            raise InputError(
                f'"{label}": {error}; write the unit that its numbers have in --column "{field}={label} [UNIT]"'
                + ", or its form with --time-format" * (field == "time")
            ) from error

    def from_unit(self, field: str, stated: str) -> Conversion | None:
        wanted = self._units[field] or ("1" if self._states_units and stated == "%" else "")
        if stated and not wanted and self._first_units is not None:
            wanted = self._first_units.setdefault(field, stated)
        if (
            not wanted
            or (field == "time" and (self.system.input.time_format or TIME_FORMAT.search(stated)))
            or not (found := conversion(stated, wanted))
        ):
            return None
        self.converted[field] = f"{field} from {stated} to {'a fraction' if wanted == '1' else wanted}"
        return Days(found.factor) if field == "time" and found.factor == 86400 else found

    def lacking(self, found: Mapping[str, str]) -> list[str]:
        """Required fields, and those that the user named, which are not among `found`."""
        needed = [*self.required, *self.renamed, *["decision"] * self.needs_decision]
        return [name for name in self.all if name not in found and name in needed]

    def no_column(self, place: str, lacking: Sequence[str], labels: Sequence[str], noun: str = "column") -> InputError:
        missing = ", ".join(f'"{self.sources[name]}"' for name in lacking)
        present = ", ".join(f'"{label[:60]}"' for label in labels[:30] if label) + (", ..." * (len(labels) > 30))
        options = nested_options(lacking, labels) or f"--column {lacking[0]}=NAME"
        return InputError(
            f"{place}: no {noun} is named {missing}; rename one, or map it with {options}"
            + (f". It has {present}" if present else "")
        )

    def no_value(self, name: str) -> str:
        return f'no value for "{self.sources[name]}"; {self.system.name} needs {", ".join(self.required)}'

    def readings(
        self, columns: Columns, positions: Ints, problems: dict[int, str], where: Where, values: Floats | None = None
    ) -> Batch:
        """A batch with NaN for each value that is absent. `where` describes a position."""
        count = len(positions)
        times = np.array(_numbers(columns["time"]))
        scale_epochs(times)
        for row in np.flatnonzero(~np.isfinite(times)).tolist():
            endless = f'"time" is {times[row]}; it must be a finite number of seconds'
            problems.setdefault(row, self.no_value("time") if np.isnan(times[row]) else endless)
        if values is None:
            values = np.empty((count, len(self.signals)))
            for at, name in enumerate(self.signals):
                values[:, at] = _numbers(columns[name]) if name in columns else np.nan
        names, streams = _streams(columns.get("stream"), count, problems)
        reported = self._reported(columns.get("decision"), count, problems)
        return Batch(names, streams, times, values, reported, placer(positions, where), problems)

    def _reported(self, said: pl.Series | None, count: int, problems: dict[int, str]) -> Ints:
        decisions = self.system.decisions
        if said is None or said.null_count() == count or not decisions:
            return np.full(count, NOT_REPORTED)
        index = {decision.casefold(): at for at, decision in enumerate(decisions)} | {"": NOT_REPORTED}
        index = {decision_name(name): at for name, at in index.items()} | index
        meanings = {
            text: index.get(text.strip().casefold(), index.get(decision_name(text).casefold()))
            for text in said.drop_nulls().unique().to_list()
        }
        known = said.replace_strict(meanings, return_dtype=pl.Int64)
        for row in (known.is_null() & said.is_not_null()).arg_true().to_list():
            problems.setdefault(row, f'"decision" is {shown(said[row])}, none of {", ".join(decisions)}')
        return known.fill_null(NOT_REPORTED).to_numpy(writable=True)


def placer(positions: Ints, where: Where) -> Where:
    """Describes a row. The rows that share a position, as a record of lists gives, are numbered."""

    def place(row: int) -> str:
        first, last = positions.searchsorted(positions[row]), positions.searchsorted(positions[row], "right")
        return where(int(positions[row])) + (f"[{row - first}]" if last - first > 1 else "")

    return place


def _numbers(column: pl.Series | Floats) -> Floats:
    return column.to_numpy() if isinstance(column, pl.Series) else column


def _streams(streams: pl.Series | None, count: int, problems: dict[int, str]) -> tuple[list[str], Ints]:
    if streams is None:
        return [ONLY_STREAM], np.zeros(count, np.int64)
    if count <= FEW_ROWS and not streams.has_nulls():
        said = streams.to_list()
        places = {name: at for at, name in enumerate(dict.fromkeys(said))}
        if max(map(len, places), default=0) <= LONGEST_STREAM_NAME:
            return list(places), np.fromiter(map(places.__getitem__, said), np.int64, count)
    names = (streams.drop_nulls() if streams.has_nulls() else streams).unique(maintain_order=True)
    if max(map(len, names.to_list()), default=0) > LONGEST_STREAM_NAME:
        names = names.filter(names.str.len_chars() <= LONGEST_STREAM_NAME)
    codes = streams.cast(pl.Enum(names), strict=False).to_physical().cast(pl.Int64)
    for row in codes.is_null().arg_true().to_list() if codes.has_nulls() else ():
        problems.setdefault(
            row,
            'no value for "stream", though other records have one'
            if streams[row] is None
            else f'"stream" is longer than {LONGEST_STREAM_NAME} characters',
        )
    return names.to_list(), (codes.fill_null(NO_STREAM) if codes.has_nulls() else codes).to_numpy(writable=True)
