"""The fields of a sample, whatever the format: which name is which, and the step from a frame to a batch."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, time

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import NO_STREAM, NOT_REPORTED, Batch
from stlwatch.simulators.system import System

ONLY_STREAM = "main"
LONGEST_STREAM_NAME = 256
# A frame's own columns. No signal can have these names, since a name is stripped of spaces.
POSITION, PROBLEM = " position", " problem"
WITH_UNIT = re.compile(r"(.+?)\s*[\[(]([^\[\]()]*)[\])]")
SECONDS = {"s", "sec", "secs", "seconds"}
TIME_ADVICE = "give seconds, or a time such as 2027-01-31T08:15:00.5 or 08:15:00.5"


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 40 else text[:37] + "..."


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def seconds_of(text: str) -> float | None:
    """An ISO 8601 date, in UTC unless it says otherwise, or a time of day."""
    text = re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text.strip())
    try:
        if re.match(r"\d\d?:", text):
            clock = time.fromisoformat(text if text[2] == ":" else "0" + text)
            return 3600 * clock.hour + 60 * clock.minute + clock.second + clock.microsecond / 1e6
        moment = datetime.fromisoformat(text)
    except (ValueError, IndexError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class Fields:
    def __init__(self, system: System, renamed: Mapping[str, str] | None = None) -> None:
        """`renamed` gives, for some fields, the name that they have in the input."""
        self.system = system
        self.numbers = ["time", *(signal.name for signal in system.signals)]
        self.defaults = {signal.name: signal.default for signal in system.signals if signal.default is not None}
        self.required = [name for name in self.numbers if name not in self.defaults]
        self.all = ["stream", *self.numbers, "decision"]
        self.schema = {name: pl.Float64 if name in self.numbers else pl.String for name in self.all}
        self.sources = {name: name for name in self.all}
        by_plain = {plain_name(name): name for name in self.all}
        for field, source in (renamed or {}).items():
            if plain_name(field) not in by_plain:
                raise InputError(f'--column names "{field}"; {system.name} has {", ".join(self.all)}')
            self.sources[by_plain[plain_name(field)]] = source
        self._field_of = {plain_name(source): field for field, source in self.sources.items() if source == field}
        self._field_of |= {plain_name(source): field for field, source in self.sources.items() if source != field}
        self._units = {"time": SECONDS} | {
            signal.name: {signal.unit.casefold()} for signal in system.signals if signal.unit
        }

    def match(self, names: Iterable[str]) -> dict[str, str]:
        """Each field's name among `names`. Letter case is free, and the right unit may follow in brackets."""
        found: dict[str, str] = {}
        for name in names:
            field = self._field_of.get(plain_name(name))
            if field is None and (parts := WITH_UNIT.fullmatch(name.strip())):
                field, unit = self._field_of.get(plain_name(parts[1])), parts[2].strip().casefold()
                if field in self._units and unit not in self._units[field]:
                    raise InputError(
                        f'"{name}" is not in {min(self._units[field], key=len)}; convert it, or take it as it '
                        f'is with --column "{field}={name}"'
                    )
            if field in found:
                raise InputError(f'both "{found[field]}" and "{name}" name {field}; remove or rename one')
            if field is not None:
                found[field] = name
        return found

    def lacking(self, found: Mapping[str, str]) -> list[str]:
        """Required fields, and those that the user named, which are not among `found`."""
        return [
            name for name in self.all if name not in found and (name in self.required or self.sources[name] != name)
        ]

    def no_value(self, name: str) -> str:
        return f'no value for "{self.sources[name]}"; {self.system.name} needs {", ".join(self.required)}'

    def batch(self, frame: pl.DataFrame, where: Callable[[int], str]) -> Batch:
        """`frame` has every field, null where absent; POSITION, which `where` describes; and PROBLEM."""
        problems = dict(frame.select(pl.int_range(pl.len()), PROBLEM).drop_nulls().iter_rows())

        def flag(failed: pl.Series, reason: Callable[[int], str]) -> None:
            for row in failed.arg_true().to_list():
                problems.setdefault(row, reason(row))

        for name in self.required:
            if frame[name].has_nulls():
                flag(frame[name].is_null(), lambda _, name=name: self.no_value(name))  # type: ignore[misc]
        streams = frame["stream"]
        too_long = streams.str.len_chars() > LONGEST_STREAM_NAME
        flag(too_long, lambda _: f'"stream" is longer than {LONGEST_STREAM_NAME} characters')
        flag(streams.is_null(), lambda _: 'no value for "stream", though other records have one')
        streams = streams.set(too_long.fill_null(False), None)
        names = streams.drop_nulls().unique(maintain_order=True)
        codes = streams.cast(pl.Enum(names)).to_physical().cast(pl.Int64).fill_null(NO_STREAM)

        reported = np.full(frame.height, NOT_REPORTED)
        if (said := frame["decision"]).null_count() < frame.height:
            index = {decision.casefold(): at for at, decision in enumerate(self.system.decisions)} | {"": NOT_REPORTED}
            meanings = {
                text: index.get(plain := text.strip().casefold(), index.get(plain.removesuffix(".0")))
                for text in said.drop_nulls().unique().to_list()
            }
            known = said.replace_strict(meanings, return_dtype=pl.Int64)
            options = ", ".join(self.system.decisions)
            flag(
                known.is_null() & said.is_not_null(),
                lambda row: f'"decision" is {shown(said[row])}, none of {options}',
            )
            reported = known.fill_null(NOT_REPORTED).to_numpy(writable=True)

        signals = [pl.col(name).fill_null(self.defaults.get(name, np.nan)) for name in self.numbers[1:]]
        positions = frame[POSITION].to_numpy()

        def place(row: int) -> str:
            first, last = (
                positions.searchsorted(positions[row]),
                positions.searchsorted(positions[row], "right"),
            )
            return where(int(positions[row])) + (f"[{row - first}]" if last - first > 1 else "")

        values = frame.select(signals).to_numpy(order="c", writable=True)
        times = frame["time"].to_numpy(writable=True)
        return Batch(names.to_list(), codes.to_numpy(writable=True), times, values, reported, place, problems)
