"""Runs an export on many rows at once, wherever that gives what it gives for one row at a time."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from stlwatch.errors import ModelError
from stlwatch.networks.onnx_file import Export, Slot
from stlwatch.networks.runtime import BLOCK_ROWS, open_session

PROBES = 37
"""A prime, so that no other axis is likely to be taken for the batch."""
TOLERANCE = 1e-3
"""Of a row's largest output. Kernels may add in another order for a batch, while mixed rows differ grossly."""
LARGEST_INPUT = 1e18
"""Instruments report an overload as 9.9e37, which would overflow a float32 network into NaN."""
BLOCK_VALUES = 1 << 18
Outputs = dict[str, np.ndarray]
"""By name, each of shape (row, value)."""


class Runner:
    def __init__(self, export: Export, slots: Sequence[Slot]) -> None:
        self._export, self._slots = export, slots
        self._block = max(1, min(BLOCK_ROWS, BLOCK_VALUES // sum(math.prod(slot.shape) for slot in slots)))
        self.batched = False
        probes = self._typed(self._probes())
        try:
            self._session = open_session(export.model.SerializeToString())
            self.probed = self._one_by_one(probes, export.outputs)
            """What it gives for some made-up rows."""
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ModelError(f"onnxruntime cannot run it: {error}") from error
        for model in self._candidates():
            with suppress(Exception):
                session = open_session(model.SerializeToString())
                outputs = self._at_once(session, probes, export.outputs)
                if all(_agree(outputs[name], self.probed[name]) for name in outputs):
                    self._session, self.batched = session, True
                    break

    def __call__(self, inputs: Sequence[np.ndarray], wanted: Sequence[str]) -> Outputs:
        """`inputs` has an array of rows for each of the export's inputs."""
        if not len(inputs[0]):
            return {name: self.probed[name][:0] for name in wanted}
        typed = self._typed(inputs)
        if not self.batched:
            return self._one_by_one(typed, wanted)
        blocks = [
            self._at_once(self._session, [rows[start : start + self._block] for rows in typed], wanted)
            for start in range(0, len(typed[0]), self._block)
        ]
        return {name: np.concatenate([block[name] for block in blocks]) for name in wanted}

    def _typed(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [_cast(rows, entry.dtype) for entry, rows in zip(self._export.inputs, inputs, strict=True)]

    def _at_once(self, session: Any, inputs: Sequence[np.ndarray], wanted: Sequence[str]) -> Outputs:
        ends = zip(self._export.inputs, self._slots, inputs, strict=True)
        outputs = session.run(wanted, {entry.name: slot.filled(rows) for entry, slot, rows in ends})
        return {name: output.reshape(len(inputs[0]), -1) for name, output in zip(wanted, outputs, strict=True)}

    def _one_by_one(self, inputs: Sequence[np.ndarray], wanted: Sequence[str]) -> Outputs:
        """An export for a fixed number of rows gets that many copies of each."""
        count, copies, run = len(inputs[0]), self._slots[0].rows, self._session.run
        names, calls = [entry.name for entry in self._export.inputs], []
        for slot, rows in zip(self._slots, inputs, strict=True):
            single = tuple(1 if axis == slot.batch_axis else length for axis, length in enumerate(slot.shape))
            calls.append(np.broadcast_to(rows.reshape(count, *single), (count, *slot.shape)))
        results = [
            run(wanted, {name: call[row, ...] for name, call in zip(names, calls, strict=True)}) for row in range(count)
        ]
        return {
            name: np.array(outputs).reshape(count, copies, -1)[:, 0]
            for name, outputs in zip(wanted, zip(*results, strict=True), strict=True)
        }

    def _probes(self) -> list[np.ndarray]:
        """Of many magnitudes, since the model's own are unknown. Integers may be indices, so they are 0 or 1."""
        rng = np.random.default_rng(0)
        probes = []
        for entry, slot in zip(self._export.inputs, self._slots, strict=True):
            shape = (PROBES, math.prod(slot.shape) // slot.rows)
            floats = rng.normal(0.5, 1, shape) * np.geomspace(0.1, 1e4, PROBES)[:, None]
            probes.append(floats if entry.dtype.kind == "f" else rng.integers(0, 2, shape))
        return probes

    def _candidates(self) -> Iterator[onnx.ModelProto]:
        """Graphs that may take any number of rows, the least changed first."""
        axes = {entry.name: slot.batch_axis for entry, slot in zip(self._export.inputs, self._slots, strict=True)}
        if None in axes.values():
            return
        model = copy.deepcopy(self._export.model)
        graph = model.graph
        graph.ClearField("value_info")
        for entry in graph.output:
            if entry.name in self._export.outputs:
                entry.type.tensor_type.ClearField("shape")
        for entry in graph.input:
            if (axis := axes.get(entry.name)) is not None and entry.type.tensor_type.shape.dim:
                entry.type.tensor_type.shape.dim[axis].dim_param = "stlwatch_batch"
        yield model
        free_constants(graph, self._slots[0].rows, {})
        yield model


def _cast(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "b":
        return np.ascontiguousarray(np.rint(rows), dtype)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    low, high = max(float(limits.min), -LARGEST_INPUT), min(float(limits.max), LARGEST_INPUT)
    held = rows if dtype == np.float64 else rows.clip(low, high)
    return np.ascontiguousarray(held if dtype.kind == "f" else np.rint(held), dtype)


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    if found.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return bool((found == expected).all())
    largest = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(axis=1, keepdims=True)
    return bool(np.isclose(found, expected, rtol=0, atol=TOLERANCE * largest + 1e-6, equal_nan=True).all())


def free_constants(graph: onnx.GraphProto, rows: int, computed: Mapping[str, np.ndarray]) -> None:
    """Tracing writes the example's number of rows into reshapes, and into the zero states of recurrent layers.

    `computed` are tensors that the graph works out, but not from its inputs' values.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}

    def value(name: str) -> np.ndarray | None:
        is_stored = name in constants and constants[name].data_type
        return numpy_helper.to_array(constants[name]) if is_stored else computed.get(name)

    for number, node in enumerate(graph.node):
        if node.op_type == "Reshape" and (lengths := value(node.input[-1])) is not None and rows in lengths:
            shape = lengths.copy()
            # 0 copies the operand's length on that axis, and only one length may be left to infer.
            shape[lengths.tolist().index(rows)] = 0 if -1 in lengths else -1
            node.input[-1] = f"stlwatch_shape_{number}"
            node.ClearField("attribute")
            graph.initializer.append(numpy_helper.from_array(shape, node.input[-1]))
        elif node.op_type in ("LSTM", "GRU", "RNN"):
            for position in range(5, min(7, len(node.input))):
                if (state := value(node.input[position])) is not None and not state.any():
                    node.input[position] = ""
