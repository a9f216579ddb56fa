"""A recording in memory: a dict of columns, or a polars or pandas data frame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import NO_STREAM, NOT_REPORTED, Batch
from stlwatch.monitor.inputs.fields import ONLY_STREAM
from stlwatch.monitor.inputs.pace import period_of, rises
from stlwatch.names import decision_name
from stlwatch.signals import Floats, Ints
from stlwatch.system import System


class Frame:
    """With no `time`, rows are a period apart. With no `stream`, they are one stream."""

    def __init__(self, columns: Any, renamed: Mapping[str, str]) -> None:
        if not (hasattr(columns, "keys") or isinstance(columns, pl.DataFrame)):
            raise InputError(f"the trace is a {type(columns).__name__}; give a path, a dict of columns or a data frame")
        labels = columns.columns if isinstance(columns, pl.DataFrame) else columns.keys()
        self._columns = {str(label): np.atleast_1d(columns[label]) for label in labels}
        if absent := [label for label in renamed.values() if label not in self._columns]:
            raise self._no_column(absent[0])
        self._columns |= {name: self._columns[label] for name, label in renamed.items()}
        shapes = {column.shape for column in self._columns.values()}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 1:
            raise InputError("the trace's columns must be flat, and equally long")
        self._count = shape[0]
        self._streams: Ints
        self._names, self._streams = self._coded("stream") or ([ONLY_STREAM], np.zeros(self._count, np.int64))
        self._said: Ints
        self.decisions, self._said = self._coded("decision") or ([], np.full(self._count, NOT_REPORTED))

    def period(self) -> float:
        steps = np.empty(0) if self._find("time") is None else rises(self._streams, self._numbers("time"))
        return period_of(steps) if len(steps) else 1.0

    def batch(self, system: System) -> Batch:
        if system.decisions and not (system.has_model or self.decisions):
            raise InputError('the trace has no "decision" column')
        times: Floats = (
            np.arange(self._count, dtype=float) * system.period if self._find("time") is None else self._numbers("time")
        )
        values = np.empty((self._count, len(system.signals)))
        for at, signal in enumerate(system.signals):
            absent = signal.default is not None and self._find(signal.name) is None
            values[:, at] = signal.default if absent else self._numbers(signal.name)
        index = {name.casefold(): at for at, name in enumerate(system.decisions)}
        reported = np.array([*(index.get(name.casefold(), NOT_REPORTED) for name in self.decisions), NOT_REPORTED])
        problems = dict.fromkeys(np.flatnonzero(self._streams == NO_STREAM).tolist(), 'no value for "stream"')
        return Batch(self._names, self._streams, times, values, reported[self._said], "row {}".format, problems)

    def _find(self, name: str) -> np.ndarray | None:
        alike = (column for label, column in self._columns.items() if label.casefold() == name.casefold())
        return self._columns[name] if name in self._columns else next(alike, None)

    def _no_column(self, name: str) -> InputError:
        return InputError(f'the trace has no column "{name}"; it has {", ".join(self._columns)}')

    def _numbers(self, name: str) -> Floats:
        if (column := self._find(name)) is None:
            raise self._no_column(name)
        if column.dtype.kind in "mM":
            return (column - np.zeros((), column.dtype)) / np.timedelta64(1, "s")
        try:
            return np.array(column, float)
        except (TypeError, ValueError) as error:
            raise InputError(f'the column "{name}" must hold numbers: {error}') from error

    def _coded(self, name: str) -> tuple[list[str], Ints] | None:
        """The distinct values as text, and each row's position among them, or -1."""
        if (column := self._find(name)) is None:
            return None
        values = column.tolist() if column.dtype.kind == "O" else column
        # pandas marks a missing text with NaN, and a missing whole number turns its column into floats.
        texts = pl.Series(values, strict=False).cast(pl.String).replace("NaN", None)
        if column.dtype.kind == "f":
            texts = texts.replace({text: decision_name(text) for text in texts.drop_nulls().unique()})
        names = texts.drop_nulls().unique(maintain_order=True)
        return names.to_list(), texts.cast(pl.Enum(names)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy(
            writable=True
        )
