"""Single samples from a caller's loop as batches, and the times of those that come without one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import compress, repeat
from typing import Any

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import NO_STREAM, NOT_REPORTED, Batch
from stlwatch.monitor.inputs.fields import LONGEST_STREAM_NAME, ONLY_STREAM, Fields, shown
from stlwatch.monitor.inputs.timestamps import scale_epochs, seconds_of_each
from stlwatch.monitor.inputs.units import Conversion
from stlwatch.names import decision_name, plain_name
from stlwatch.system import System
from stlwatch.times import EPOCH_SECONDS

MOST_CLOCKS = 2_000_000
"""The engine has forgotten a stream by the time that so many others have come after it."""
NEW_CLOCK = (0.0, 0)
NO_KEY = object()


@dataclass(frozen=True, slots=True)
class _Keys:
    """Where a dict of some keys has each field."""

    signals: list[Any]
    stream: Any
    time: Any
    decision: Any
    conversions: list[tuple[Any, Conversion]]


class Samples:
    def __init__(self, system: System) -> None:
        self._system, self._fields, self._steps = system, Fields(system), 0
        self._names, self._outputs = [signal.name for signal in system.measured], [None] * len(system.outputs)
        self._decisions = {decision_name(name).casefold(): at for at, name in enumerate(system.decisions)}
        self._keys = lru_cache(maxsize=256)(self._matched)
        self._first, self._reports = np.zeros(1, np.int64), np.arange(NOT_REPORTED, len(system.decisions))[:, None]
        self._clocks: dict[str, tuple[float, int]] = {}
        """Per stream, the last time that was given, and how many periods after it the next sample is due."""

    def batch(self, sample: Any, stream: object, time: Any, decision: object) -> Batch:
        keys = self._keys(tuple(sample.keys())) if hasattr(sample, "keys") else None
        try:
            if keys:
                given = sample if type(sample) is dict else dict(sample)
                if keys.conversions:
                    given = given | {
                        key: convert(given[key]) for key, convert in keys.conversions if given[key] is not None
                    }
                stream = given.get(keys.stream) if stream is None else stream
                time = given.get(keys.time) if time is None else time
                decision = given.get(keys.decision) if decision is None else decision
                row = [*map(given.get, keys.signals), *self._outputs]
            else:
                row = np.asarray(sample, float).ravel().tolist() + self._outputs
            # None becomes NaN, which is a missing value.
            values = np.array(row, float).reshape(1, len(self._system.signals))
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"a sample is a number for each of {', '.join(self._names)}, not {shown(sample)}"
            ) from error
        name = ONLY_STREAM if stream is None else stream if type(stream) is str else decision_name(stream)
        if len(name) > LONGEST_STREAM_NAME:
            raise InputError(f"a stream's name has at most {LONGEST_STREAM_NAME} characters")
        reported, problems = NOT_REPORTED, {}
        if decision is not None and self._decisions:
            reported = self._decisions.get(decision_name(decision).casefold(), NOT_REPORTED)
            if reported == NOT_REPORTED:
                problems[0] = f'"decision" is {shown(decision)}, none of {", ".join(self._system.decisions)}'
        origin, count = self._clocks.get(name, NEW_CLOCK) if time is None else (_seconds(time), 0)
        self._set_clocks([name], [(origin, count + 1)])
        self._steps += 1
        times, step = np.array([origin + round(count * self._system.period * 1e9) / 1e9]), self._steps
        reports = self._reports[reported - NOT_REPORTED]
        return Batch([name], self._first, times, values, reports, lambda _: f"step {step}", problems)

    def timed(self, batch: Batch, has_times: bool) -> Batch:
        """A recording with no times goes on from each stream's clock. Any recording sets that clock."""
        rows = np.flatnonzero((batch.streams != NO_STREAM) & np.isfinite(batch.times))
        lasts = np.full(len(batch.names), -1)
        lasts[batch.streams[rows]] = rows
        names, lasts = list(compress(batch.names, (lasts >= 0).tolist())), lasts[lasts >= 0]
        if has_times:
            self._set_clocks(names, zip(batch.times[lasts].tolist(), repeat(1)))
            return batch
        clocks = np.array([*map(self._clocks.get, batch.names, repeat(NEW_CLOCK)), NEW_CLOCK])[batch.streams]
        origins, counts = clocks[:, 0], clocks[:, 1] + np.rint(batch.times / self._system.period)
        self._set_clocks(names, zip(origins[lasts].tolist(), (counts[lasts].astype(int) + 1).tolist(), strict=True))
        return replace(batch, times=origins + np.rint(counts * self._system.period * 1e9) / 1e9)

    def _set_clocks(self, names: list[str], clocks: Iterable[tuple[float, int]]) -> None:
        """They move to the end, since the oldest are forgotten first."""
        for name in names:
            self._clocks.pop(name, None)
        self._clocks.update(zip(names, clocks, strict=True))
        if len(self._clocks) > 2 * MOST_CLOCKS:
            self._clocks = dict(list(self._clocks.items())[MOST_CLOCKS:])

    def _matched(self, keys: tuple[Any, ...]) -> _Keys:
        fields, by_label = self._fields, {str(key): key for key in keys}
        found = fields.match(by_label)
        if "time" not in fields.renamed and plain_name(found.get("time", "")) in ("t", "seconds"):
            del found["time"]
        lacking = [name for name in self._names if name not in found and name not in fields.defaults]
        # Some of the signals are a reading of those alone. With an unknown name beside them, they are a mistake.
        if lacking and (len(found) < len(keys) or len(lacking) == len(self._names)):
            raise InputError(
                f'the sample has no "{fields.sources[lacking[0]]}"; it has {", ".join(by_label) or "nothing"}'
            )
        key_of = {field: by_label[found[field]] if field in found else NO_KEY for field in fields.all}
        conversions = [
            (by_label[label], each) for field, label in found.items() if (each := fields.conversion(field, label))
        ]
        return _Keys(
            [key_of[name] for name in self._names], key_of["stream"], key_of["time"], key_of["decision"], conversions
        )


def _seconds(time: Any) -> float:
    if type(time) is float and abs(time) < EPOCH_SECONDS[1]:
        return time
    if isinstance(time, np.datetime64 | np.timedelta64):
        time = math.nan if np.isnat(time) else time.astype(f"{time.dtype.kind}8[us]").astype(np.int64) / 1e6
    elif isinstance(time, datetime):
        time = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    elif isinstance(time, timedelta):
        time = time.total_seconds()
    elif isinstance(time, str):
        time = seconds_of_each(pl.Series([time]))[0] or time
    if not (isinstance(time, int | float | np.number) and math.isfinite(time)):
        raise InputError(f"the time is {shown(time)}; give seconds or a datetime")
    if time > EPOCH_SECONDS[1]:
        scale_epochs(times := np.array([time], float))
        time = times[0]
    return float(time)
