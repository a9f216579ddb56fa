"""A requirement on a recording."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.core.requirements.compiler import Requirement, names_in
from stlwatch.monitor.core.requirements.offline import check_batches
from stlwatch.monitor.core.requirements.parser import Syntax
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.monitor.inputs.dataframes import Frame
from stlwatch.monitor.inputs.formats.files import name_of
from stlwatch.monitor.inputs.inspect import recorded_decisions
from stlwatch.monitor.inputs.read import Findings, read_trace, trace_period
from stlwatch.names import decision_name
from stlwatch.signals import MAX_SIGNALS, Signal
from stlwatch.simulators.catalog import load_system
from stlwatch.system import System


def check(
    formula: str,
    trace: Any,
    period: float | None = None,
    *,
    system: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    engine: Evaluator = "batched",
) -> pl.DataFrame:
    """A formula's verdict on each sample of a trace: a path, a dict of columns, or a polars or pandas frame.

    The result has `stream`, `time`, `robustness`, `holds` (both null when unknown) and `rejected`, the reason why
    a record could not be used. `system` adds its derived signals and its model's decisions.

    >>> check("eventually[0,1](x > 2)", {"x": [0, 1, 5]})["robustness"].to_list()
    [-1.0, 3.0, None]
    """
    return pl.concat(Check(formula, trace, period, system, columns or {}, engine))


class Check:
    """The table of `check`, a piece at a time."""

    def __init__(
        self,
        formula: str,
        trace: Any,
        period: float | None,
        system: str | os.PathLike[str] | None,
        columns: Mapping[str, str],
        engine: Evaluator,
    ) -> None:
        if engine not in get_args(Evaluator):
            raise InputError(f'the engine is "{engine}"; choose batched or rtamt')
        if period is not None and not 0 < period < math.inf:
            raise InputError(f"the period is {period}; give the seconds between samples")
        self.findings, self._engine, self._columns = Findings(), engine, columns
        signals, self._labels = names_in(Syntax(formula))
        self._trace = source = Path(trace) if isinstance(trace, str | os.PathLike) else Frame(trace, columns)
        if system is not None:
            loaded = load_system(os.fspath(system))
            self.system = loaded if self._labels is not None else replace(loaded, model=None, decisions=())
            self.system = replace(self.system, period=period or loaded.period)
        elif isinstance(source, Frame):
            self.system = self._own_system(signals, period or source.period(), lambda _: source.decisions)
        else:
            period = period or trace_period(source, columns)
            self.system = self._own_system(signals, period, lambda own: recorded_decisions(source, own, columns))
        self.requirement = Requirement.of(formula, self.system)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if isinstance(self._trace, Frame):
            yield from check_batches(self.requirement, self.system, [self._trace.batch(self.system)], self._engine)
            return
        batches = (batch for batch, _ in read_trace(self._trace, self.system, self._columns, self.findings))
        pieces = check_batches(self.requirement, self.system, batches, self._engine)
        if (first := next(pieces, None)) is None:
            raise InputError("; ".join([f"{name_of(self._trace)} gives no sample", *self.findings.notes]))
        yield first
        yield from pieces

    def _own_system(self, signals: list[str], period: float, recorded: Callable[[System], list[str]]) -> System:
        """It has just what the formula reads, so that the trace's other columns cannot spoil a sample."""
        if len(signals) > MAX_SIGNALS:
            raise InputError(f"the formula reads {len(signals)} signals, and the limit is {MAX_SIGNALS}")
        system = System("the formula", period, 1, tuple(map(Signal, signals)), (), None)
        if self._labels is None:
            return system
        names = {decision_name(name).casefold(): name for name in recorded(system)}
        if not names:
            raise InputError('the formula reads the decision, and the trace has no "decision" recorded')
        unseen = [label for label in dict.fromkeys(self._labels) if label.casefold() not in names]
        self.findings.notes += [f'no sample has the decision "{label}"' for label in unseen]
        return replace(system, decisions=(*names, *unseen))
