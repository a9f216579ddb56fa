"""Batched inference in onnxruntime."""

import os

import numpy as np
from numpy.typing import NDArray

# onnxruntime reads this once, on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

# Keeps a block's activations in the processor's cache.
BLOCK_ROWS = 2048
INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


def open_session(graph: bytes | str) -> onnxruntime.InferenceSession:
    """On one thread: worker processes, not thread pools, use the other cores."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # The fallback would only try the same provider again, and say so on standard output.
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"], enable_fallback=False)


class Session:
    """A graph with one input, whose first axis is the batch."""

    def __init__(self, graph: bytes | str) -> None:
        self._session = open_session(graph)
        entry = self._session.get_inputs()[0]
        self._input = entry.name
        self._input_type = INPUT_TYPES.get(entry.type, np.float32)
        self._outputs = [self._session.get_outputs()[0].name]
        self._block = 1 if entry.shape[:1] == [1] else BLOCK_ROWS

    def __call__(self, inputs: NDArray[np.floating]) -> NDArray[np.generic]:
        """The graph's first output, a row per input row."""
        rows = np.ascontiguousarray(inputs, dtype=self._input_type)
        if len(rows) <= self._block:
            return self._session.run(self._outputs, {self._input: rows})[0]
        blocks = [
            self._session.run(self._outputs, {self._input: rows[start : start + self._block]})[0]
            for start in range(0, len(rows), self._block)
        ]
        return np.concatenate(blocks)
