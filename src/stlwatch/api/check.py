"""A requirement on a recording."""

import math
import os
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, get_args

import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.requirements.compiler import Requirement, names_in
from stlwatch.monitor.core.requirements.offline import check_batches, for_every_record
from stlwatch.monitor.core.requirements.parser import Syntax
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.inputs.fields import reading
from stlwatch.monitor.inputs.inspect import recorded_decisions
from stlwatch.monitor.inputs.read import trace_period
from stlwatch.monitor.inputs.recordings import Recordings
from stlwatch.signals import MAX_SIGNALS, Signal
from stlwatch.simulators.catalog import load_system
from stlwatch.system import System

MOST_DECISIONS = 1000
NO_ROWS = {
    "stream": pl.String,
    "time": pl.Float64,
    "robustness": pl.Float64,
    "holds": pl.Boolean,
    "rejected": pl.String,
}


def check(
    formula: str,
    trace: Any,
    period: float | None = None,
    *,
    system: System | str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    time_format: str | None = None,
    engine: Evaluator = "batched",
) -> pl.DataFrame:
    """A formula's verdict on each sample of a recording, or of a list of them: paths, data frames or dicts of columns.

    The result has `stream`, `time`, `robustness`, `holds` (both null when unknown) and `rejected`, the reason why
    a record could not be used. `system` adds its derived signals and its model's decisions.

    >>> check("eventually[0,1](x > 2)", {"x": [0, 1, 5]})["robustness"].to_list()
    [-1.0, 3.0, None]
    """
    pieces = list(Check(formula, trace, period, system, columns or {}, time_format, engine))
    table = pl.concat(pieces) if pieces else pl.DataFrame(schema=NO_ROWS)
    if len(table) and not table["rejected"].has_nulls() and table["rejected"].str.ends_with("not a number").all():
        raise InputError(f"no record could be used; the first is {table['rejected'][0]}")
    return table


class Check:
    """The table of `check`, a piece at a time."""

    def __init__(
        self,
        formula: str,
        trace: Any,
        period: float | None,
        system: System | str | os.PathLike[str] | None,
        columns: Mapping[str, str],
        time_format: str | None,
        engine: Evaluator,
    ) -> None:
        if engine not in get_args(Evaluator):
            raise InputError(f'the engine is "{engine}"; choose batched or rtamt')
        if period is not None and not 0 < period < math.inf:
            raise InputError(f"the period is {period}; give the seconds between samples")
        self._recordings, self._engine, self._unseen = Recordings(trace), engine, list[str]()
        signals, labels = names_in(Syntax(formula))
        if system is None:
            if len(signals) > MAX_SIGNALS:
                raise InputError(f"the formula reads {len(signals)} signals, and the limit is {MAX_SIGNALS}")
            # It has just what the formula reads, so that the trace's other columns cannot spoil a sample.
            own = reading(System("the formula", 1.0, 1, tuple(map(Signal, signals)), (), None), columns, time_format)
            own = own if labels is None else self._with_decisions(own, labels)
            period = period or trace_period(self._recordings.source(own), own)
        else:
            own = reading(
                system if isinstance(system, System) else load_system(os.fspath(system)), columns, time_format
            )
            own = own if labels is not None or own.outputs else replace(own, model=None, decisions=())
        self.system = replace(own, period=period or own.period)
        self.requirement = Requirement.of(formula, self.system)
        self._streams = Streams(self.system)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        streams, batches = self._streams, (batch for batch, _ in self._recordings.pieces(self.system))
        if self._recordings.paths:
            pieces = check_batches(self.requirement, streams, batches, self._engine)
        elif whole := list(batches):
            verdicts = pl.concat(check_batches(self.requirement, streams, whole, self._engine))
            pieces = iter([for_every_record(verdicts, whole)])
        else:
            return
        yield from (piece.drop("record") for piece in pieces)
        if streams.first_problem and not (streams.totals["samples"] or streams.totals["rejected"]):
            raise InputError(f"no record could be used; the first is {streams.first_problem}")

    @property
    def judged_between_ticks(self) -> bool:
        """Whether the table has readings that are no samples. It is known once the recordings have been read."""
        return self._streams.sampler.reports_between and self._streams.totals["between_ticks"] > 0

    @property
    def notes(self) -> list[str]:
        """What was done to the recordings. It is whole once they have been read."""
        unseen = [f'no sample has the decision "{label}"' for label in self._unseen]
        return [*unseen, *self._recordings.notes, *self._streams.notes()]

    def _with_decisions(self, system: System, labels: list[str]) -> System:
        recorded = recorded_decisions(self._recordings, system, MOST_DECISIONS)
        if not (names := [name.casefold() for name in recorded]):
            raise InputError('the formula reads the decision, and the trace has no "decision" recorded')
        self._unseen = [label for label in dict.fromkeys(labels) if label.casefold() not in names]
        for name, label in product(recorded, labels):
            bare = unicodedata.normalize("NFKC", name).strip(".,;:!?'\" ")
            if name.casefold() != label.casefold() == bare.casefold():
                raise InputError(
                    f'the trace has the decision "{name}", and the formula names "{label}"; spell them alike'
                )
        return replace(system, decisions=(*names, *self._unseen))
