"""A requirement on a recording."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import polars as pl

from stlwatch.monitor.adapters.frames import Frame
from stlwatch.monitor.core.requirements.checking import check_batches
from stlwatch.monitor.core.requirements.meaning import Requirement, names_in
from stlwatch.monitor.core.requirements.syntax import Syntax
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.signals import Signal
from stlwatch.simulators.system import System


def check(formula: str, trace: Any, period: float | None = None, *, engine: Evaluator = "batched") -> pl.DataFrame:
    """A row per sample: `stream`, `time`, `robustness` and `holds` (both null when unknown), and `rejected`."""
    frame = Frame(trace)
    system = _system_for(Syntax(formula), period or frame.period(), lambda: frame.decisions)
    return pl.concat(check_batches(Requirement.of(formula, system), system, [frame.batch(system)], engine))


def _system_for(syntax: Syntax, period: float, recorded: Callable[[], Iterable[str]]) -> System:
    """One with just the signals that a formula reads, so that the trace's other columns cannot spoil a sample."""
    names, labels = names_in(syntax)
    system = System("the formula", period, 1, tuple(map(Signal, names)), (), None)
    if labels is None:
        return system
    decisions = {name.casefold(): name for name in (*labels, *recorded())}
    return replace(system, decisions=tuple(decisions.values()))
