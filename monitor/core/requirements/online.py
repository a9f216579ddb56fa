"""One requirement over many streams. All that it must remember is kept with each stream."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from stlwatch.errors import InputError
from stlwatch.jit import kernel
from stlwatch.monitor.core.requirements.compiler import DECISION, TIME, Requirement
from stlwatch.monitor.core.requirements.evaluation import BATCHED, Evaluation, Series, reported
from stlwatch.monitor.core.requirements.operators import Rtamt, delayed
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.monitor.core.streams.streams import Arrivals, Streams
from stlwatch.signals import Bools, Floats, Ints
from stlwatch.system import System

VERDICTS = ("holds", "fails", "unknown")
MAX_REQUIREMENTS = 1000


@dataclass(frozen=True, slots=True)
class Verdicts:
    """A requirement on one batch."""

    rows: Ints
    """The batch's rows that bring a verdict on a real reading, in order."""
    signed: Floats
    """For each: above zero where it holds, below where it fails, and NaN where that is unknown."""
    evaluation: Evaluation
    positions: Ints
    """For each, its row in the evaluation, or -1 for a reading between two ticks."""


def compile_requirements(system: System) -> dict[str, Requirement]:
    if len(system.requirements) > MAX_REQUIREMENTS:
        raise InputError(
            f"{system.source} has {len(system.requirements):,} requirements, and the limit is {MAX_REQUIREMENTS:,}"
        )
    compiled = {}
    for name, formula in system.requirements.items():
        try:
            compiled[name] = Requirement.of(formula, system)
        except InputError as error:
            raise InputError(f'{system.source}: requirement "{name}": {error}') from error
    return compiled


class OnlineRequirement:
    def __init__(self, name: str, requirement: Requirement, streams: Streams, evaluator: Evaluator) -> None:
        self.name, self.requirement, self._table = name, requirement, streams.table
        # An edited requirement gets other columns, so it never resumes from what another one remembered.
        meaning = [name, requirement.formula, requirement.inputs, streams.system.period, streams.system.decisions]
        key = "requirement-" + hashlib.sha256(json.dumps(meaning).encode()).hexdigest()[:12]
        self._past, self._run, self._failing = f"{key}-past", f"{key}-run", f"{key}-failing"
        memories = len(requirement.memories)
        shape = (len(requirement.inputs) + 2 * memories + 1, max(requirement.root.span - 1, min(1, memories)))
        self._table.add_column(self._past, np.zeros(shape))
        self._table.add_column(self._run, np.zeros((), np.int64))
        self._table.add_column(self._failing, np.zeros((), bool))
        self._monitors = Rtamt()
        self._operators = BATCHED if evaluator == "batched" else self._monitors
        self._inputs = np.array(self.requirement.inputs, np.int64)
        self._memories = {node: len(self._inputs) + 2 * index for index, node in enumerate(self.requirement.memories)}
        self._measured = {line for line, column in enumerate(requirement.inputs) if column >= 0}
        self._system = system = streams.system
        self._outputs = [
            column for column in requirement.inputs if len(system.measured) <= column < len(system.signals)
        ]
        self.is_instant = requirement.root.span == 1 and not (
            memories or self._outputs or DECISION in requirement.inputs
        )
        """It reads only the present of what is measured, so it is checked between ticks too."""
        streams.sampler.reports_between |= self.is_instant

    def judge(self, arrivals: Arrivals) -> Verdicts:
        """Each verdict is on the sample that came `horizon` samples before its row."""
        batch, traffic, root = arrivals.batch, arrivals.traffic, self.requirement.root
        times, past, runs = np.empty(len(traffic)), self._table[self._past], self._table[self._run]
        if TIME in self.requirement.inputs:
            times[arrivals.places] = batch.times[arrivals.rows]
        values = traffic.values
        if self._outputs and (model := self._system.model) and model.depth > 1:
            # Until the model has the samples that it reads, its outputs mean nothing.
            values = values.copy()
            values[np.flatnonzero(~traffic.is_full(model.depth))[:, None], self._outputs] = np.nan
        *columns, position_of = _lay_out(
            values, traffic.decisions, times, traffic.ages, traffic.held, self._inputs,
            arrivals.slots, arrivals.firsts, arrivals.lasts, past, runs,
        )  # fmt: skip
        series = Series(*columns)
        evaluation = Evaluation(series, self._memories, self._operators, self._measured)
        rows, positions = arrivals.rows, position_of[arrivals.places]
        signed = evaluation.robustness(root)[positions]
        _carry(series.lines, series.runs, series.starts, arrivals.slots, past, runs)
        if series.lines[-1].any():
            is_real = ((delayed(series.lines[-1], root.horizon) == 0) | (series.runs <= root.horizon))[positions]
            rows, signed, positions = rows[is_real], signed[is_real], positions[is_real]
        if self.is_instant and len(between := np.flatnonzero(batch.is_between)):
            found = self._judge_readings(batch.times[between], batch.values[between])
            between, found = between[~np.isnan(found)], found[~np.isnan(found)]
            order = np.append(rows, between).argsort(kind="stable")
            rows, signed = np.append(rows, between)[order], np.append(signed, found)[order]
            positions = np.append(positions, np.full(len(between), -1))[order]
        return Verdicts(rows, signed, evaluation, positions)

    def violations(self, arrivals: Arrivals, verdicts: Verdicts) -> tuple[Ints, Floats, Ints]:
        """The rows where a stream begins to fail, by how much as rtamt has it, and on how many held samples."""
        batch, root = arrivals.batch, self.requirement.root
        begins = _onsets(batch.slots[batch.streams[verdicts.rows]], verdicts.signed, self._table[self._failing])
        robustness, positions = verdicts.signed[begins], verdicts.positions[begins]
        held = np.zeros(len(positions), np.int64)
        if len(ticks := np.flatnonzero(positions >= 0)):
            ticks = ticks[positions[ticks].argsort()]
            held[ticks] = verdicts.evaluation.held_among(root.span, positions[ticks])
            if self._operators is not self._monitors:
                robustness[ticks] = verdicts.evaluation.of_violations(root, positions[ticks], self._monitors)
        return verdicts.rows[begins], reported(robustness), held

    def _judge_readings(self, times: Floats, raw: Floats) -> Floats:
        values, each = self._system.with_derived(raw), np.arange(len(times))
        lines = [times if column == TIME else values[:, column] for column in self.requirement.inputs]
        series = Series(np.array([*lines, 0 * times]), each, np.ones_like(each), np.zeros_like(each), each)
        return Evaluation(series, {}, self._operators, ()).robustness(self.requirement.root)


@kernel(nogil=True)
def _onsets(slots: Ints, signed: Floats, failing: Bools) -> Bools:
    begins = np.empty(len(slots), np.bool_)
    for row, slot in enumerate(slots):
        begins[row] = signed[row] < 0 and not failing[slot]
        failing[slot] = signed[row] < 0
    return begins


@kernel(nogil=True)
def _lay_out(
    values: Floats,
    decisions: Ints,
    times: Floats,
    traffic_ages: Ints,
    held: Bools,
    inputs: Ints,
    slots: Ints,
    firsts: Ints,
    lasts: Ints,
    past: Floats,
    last_runs: Ints,
) -> tuple[Floats, Ints, Ints, Ints, Ints, Ints]:
    """The fields of a Series, and each new place's row in it. A stream carries only its last run of samples."""
    carried = np.minimum(last_runs[slots], past.shape[2])
    sizes = carried + lasts - firsts + 1
    starts, size = np.cumsum(sizes) - sizes, sizes.sum()
    lines, row_of = np.zeros((past.shape[1], size)), np.empty(len(values), np.int64)
    places, runs, ages = np.full(size, -1), np.zeros(size, np.int64), np.zeros(size, np.int64)
    for stream, slot in enumerate(slots):
        row, run = starts[stream] + carried[stream], last_runs[slot]
        for line in range(len(lines)):
            for old in range(carried[stream]):
                lines[line, starts[stream] + old] = past[slot, line, old]
        for place in range(firsts[stream], lasts[stream] + 1):
            run = run + 1 if traffic_ages[place] == traffic_ages[place - 1] + 1 else 1
            places[row], runs[row], ages[row] = place, run, traffic_ages[place]
            lines[-1, row], row_of[place] = held[place], row
            for line, column in enumerate(inputs):
                if column >= 0:
                    lines[line, row] = values[place, column]
                else:
                    lines[line, row] = decisions[place] if column == DECISION else times[place]
            row += 1
    return lines, places, runs, ages, starts, row_of


@kernel(nogil=True)
def _carry(lines: Floats, runs: Ints, starts: Ints, slots: Ints, past: Floats, last_runs: Ints) -> None:
    for stream, slot in enumerate(slots):
        end = starts[stream + 1] if stream + 1 < len(slots) else len(runs)
        last_runs[slot] = runs[end - 1]
        carried = min(last_runs[slot], past.shape[2])
        for line in range(len(lines)):
            for old in range(carried):
                past[slot, line, old] = lines[line, end - carried + old]
