"""One requirement over many streams. All that it must remember is kept with each stream."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np
from numba import njit

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.requirements.compiler import DECISION, TIME, Requirement
from stlwatch.monitor.core.requirements.evaluation import BATCHED, Evaluation, Series, reported
from stlwatch.monitor.core.requirements.operators import Rtamt
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.monitor.core.streams.streams import Arrivals, Streams
from stlwatch.signals import Floats, Ints
from stlwatch.system import System

VERDICTS = ("holds", "fails", "unknown")
MAX_REQUIREMENTS = 1000


@dataclass(frozen=True, slots=True)
class Verdicts:
    """A requirement on one batch."""

    signed: Floats
    """Per place of the traffic: above zero where it holds, below where it fails, and NaN where that is unknown."""
    evaluation: Evaluation
    places: Ints
    """Of the evaluation's rows."""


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
        shape = (len(requirement.inputs) + 2 * memories, max(requirement.root.span - 1, min(1, memories)))
        self._table.add_column(self._past, np.zeros(shape))
        self._table.add_column(self._run, np.zeros((), np.int64))
        self._table.add_column(self._failing, np.zeros((), bool))
        self._monitors = Rtamt()
        self._operators = BATCHED if evaluator == "batched" else self._monitors
        self._inputs = np.array(self.requirement.inputs, np.int64)
        self._memories = {node: len(self._inputs) + 2 * index for index, node in enumerate(self.requirement.memories)}

    def judge(self, batch: Batch, arrivals: Arrivals) -> Verdicts:
        """Each verdict is on the sample that came `horizon` samples before its place."""
        traffic, past, runs = arrivals.traffic, self._table[self._past], self._table[self._run]
        times = np.empty(len(traffic))
        if TIME in self.requirement.inputs:
            times[arrivals.places] = batch.times[arrivals.rows]
        series = Series(
            *_lay_out(
                traffic.values, traffic.decisions, times, traffic.ages, self._inputs,
                arrivals.slots, arrivals.firsts, arrivals.lasts, past, runs,
            )
        )  # fmt: skip
        evaluation = Evaluation(series, self._memories, self._operators)
        # Carried rows have the place -1, so their verdicts fall on the spare last entry.
        signed = np.full(len(traffic) + 1, np.nan)
        signed[series.places] = evaluation.robustness(self.requirement.root)
        _carry(series.lines, series.runs, series.starts, arrivals.slots, past, runs)
        return Verdicts(signed[:-1], evaluation, series.places)

    def violations(self, arrivals: Arrivals, verdicts: Verdicts) -> tuple[Ints, Floats]:
        """The screen finds the places where a stream begins to fail. rtamt says by how much."""
        failing = verdicts.signed < 0
        begins = failing & ~(arrivals.swap(self._table[self._failing], failing) & (arrivals.traffic.ages > 0))
        places = np.flatnonzero(begins)
        if not len(places) or self._operators is self._monitors:
            return places, reported(verdicts.signed[places])
        rows = np.flatnonzero(np.append(begins, False)[verdicts.places])
        return places, reported(verdicts.evaluation.of_violations(self.requirement.root, rows, self._monitors))


@njit(cache=True, nogil=True)
def _lay_out(
    values: Floats,
    decisions: Ints,
    times: Floats,
    traffic_ages: Ints,
    inputs: Ints,
    slots: Ints,
    firsts: Ints,
    lasts: Ints,
    past: Floats,
    last_runs: Ints,
) -> tuple[Floats, Ints, Ints, Ints, Ints]:
    """The fields of a Series. A stream carries only its last run of samples."""
    carried = np.minimum(last_runs[slots], past.shape[2])
    sizes = carried + lasts - firsts + 1
    starts, size = np.cumsum(sizes) - sizes, sizes.sum()
    lines = np.zeros((past.shape[1], size))
    places, runs, ages = np.full(size, -1), np.zeros(size, np.int64), np.zeros(size, np.int64)
    for stream, slot in enumerate(slots):
        row, run = starts[stream] + carried[stream], last_runs[slot]
        for line in range(len(lines)):
            for old in range(carried[stream]):
                lines[line, starts[stream] + old] = past[slot, line, old]
        for place in range(firsts[stream], lasts[stream] + 1):
            run = run + 1 if traffic_ages[place] == traffic_ages[place - 1] + 1 else 1
            places[row], runs[row], ages[row] = place, run, traffic_ages[place]
            for line, column in enumerate(inputs):
                if column >= 0:
                    lines[line, row] = values[place, column]
                else:
                    lines[line, row] = decisions[place] if column == DECISION else times[place]
            row += 1
    return lines, places, runs, ages, starts


@njit(cache=True, nogil=True)
def _carry(lines: Floats, runs: Ints, starts: Ints, slots: Ints, past: Floats, last_runs: Ints) -> None:
    for stream, slot in enumerate(slots):
        end = starts[stream + 1] if stream + 1 < len(slots) else len(runs)
        last_runs[slot] = runs[end - 1]
        carried = min(last_runs[slot], past.shape[2])
        for line in range(len(lines)):
            for old in range(carried):
                past[slot, line, old] = lines[line, end - carried + old]
