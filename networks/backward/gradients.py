"""Runs a model's backward graphs. Each is built for one batch size, when it is first needed."""

import math
from functools import cached_property

import numpy as np

from stlwatch.networks.backward.call import NoRuleError
from stlwatch.networks.backward.lowering import lower
from stlwatch.networks.backward.program import Program
from stlwatch.networks.backward.recurrent import CELLS
from stlwatch.networks.backward.rules import backward
from stlwatch.networks.backward.scorer import Scorer, agree, filled
from stlwatch.networks.backward.tape import Tape, Value

BLOCKS = (50, 25, 10, 5, 2, 1)
"""Each divides the usual steps of Integrated Gradients."""
BLOCK_VALUES = 1 << 16
"""In a block's largest tensor, so that it stays in the processor's cache."""
ROUND_ROWS = 8
"""Less than a block is padded to a multiple of this, so that few graphs are built."""


class Gradients:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._programs: dict[tuple[int, bool], Program] = {}

    def __call__(self, windows: np.ndarray, seeds: np.ndarray, references: np.ndarray | None = None) -> np.ndarray:
        """Per window, the gradient of its scores weighted by its row of `seeds`; with references, the multipliers."""
        given = {"windows": windows, "seeds": seeds} | ({} if references is None else {"references": references})
        arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in given.items()}
        (least, most), rounded = self._blocks, math.ceil(len(windows) / ROUND_ROWS) * ROUND_ROWS
        block = least if len(windows) <= max(least, most // 4) else min(most, max(least, rounded))
        program = self._program(block, references is not None)
        if len(windows) == block:
            return program(arrays)[0]
        parts = [
            program({name: filled(array[start : start + block], block) for name, array in arrays.items()})[0]
            for start in range(0, len(windows), block)
        ]
        return np.concatenate(parts)[: len(windows)]

    @cached_property
    def _blocks(self) -> tuple[int, int]:
        scorer = self._scorer
        if scorer.rows:
            return scorer.rows, scorer.rows
        trace = scorer.tracer(scorer.probe(2))
        widest = max((np.size(trace.tensors[name]) for node in trace.nodes for name in node.output if name), default=0)
        if any(node.op_type in CELLS for node in trace.nodes):
            # It works on one time step at once, and its products are slow on few rows.
            widest //= 8
        least = scorer.least_rows
        return least, max(least, next((block for block in BLOCKS if block * widest <= 2 * BLOCK_VALUES), 1))

    def _program(self, rows: int, rescale: bool) -> Program:
        if (rows, rescale) not in self._programs:
            self._programs[rows, rescale] = self._build(rows, rescale)
        return self._programs[rows, rescale]

    def _build(self, rows: int, rescale: bool) -> Program:
        scorer, tape = self._scorer, Tape()
        probe = scorer.probe(rows)
        trace = scorer.tracer(probe)
        windows, seeds = Value(tape, "windows", probe.shape), Value(tape, "seeds", (rows, scorer.outputs))
        if not any(trace.output in node.output for node in trace.nodes):
            raise NoRuleError(f"no operator of {scorer.graph.name} leads from its input to its output")
        scores: Value = lower(trace, windows).reshape(seeds.shape)
        steps, feed = list(tape.steps), {"windows": probe, "seeds": np.ones(seeds.shape)}
        if rescale:
            feed["references"] = probe
            lower(trace, Value(tape, "references", probe.shape)).reshape(seeds.shape)
        flow = backward(steps, tape.steps[len(steps) :] or [None] * len(steps), scores, seeds, windows)
        program = Program(tape, [flow, scores])
        # A gradient of anything but the user's own function must never pass for one.
        rewritten = program({name: array.astype(np.float32) for name, array in feed.items()})[1]
        if not agree(rewritten, trace.tensors[trace.output].reshape(seeds.shape)):
            raise NoRuleError(f"the gradient rules do not reproduce the scores of {scorer.graph.name}")
        return program
