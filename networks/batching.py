"""Runs an export on many rows at once, wherever that gives what it gives for one row at a time."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from stlwatch.errors import ModelError
from stlwatch.networks.agreement import agreeing_rows
from stlwatch.networks.onnx_file import Export, Slot
from stlwatch.networks.runtime import BLOCK_ROWS, open_session

PROBES = 37
"""A prime, so that no other axis is likely to be taken for the batch."""
LARGEST_INPUT = 1e18
"""Instruments report an overload as 9.9e37, which would overflow a float32 network into NaN."""
BLOCK_VALUES = 1 << 18
Outputs = dict[str, np.ndarray]
"""By name, each of shape (row, value)."""


class Runner:
    def __init__(self, export: Export, slots: Sequence[Slot], fed_back: Mapping[str, str] | None = None) -> None:
        """`fed_back` names, for each recurrent input, the output that it gets."""
        self._export, self._slots = export, slots
        self._names = [entry.name for entry in export.inputs]
        self._casts = [_cast_to(entry.dtype) for entry in export.inputs]
        self._fed_back = dict(fed_back or {})
        self._states = {output: slots[self._names.index(name)] for name, output in self._fed_back.items()}
        self._copies = max(slot.rows for slot in slots)
        self._block = max(1, min(BLOCK_ROWS, BLOCK_VALUES // sum(math.prod(slot.shape) for slot in slots)))
        self.batched = False
        probes = self._typed(self._probes())
        try:
            self._session = open_session(export.model.SerializeToString())
            self.probed = self._one_by_one(probes, export.outputs)
            """What it gives for some made-up rows."""
            again = self._one_by_one(probes, export.outputs)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ModelError(f"onnxruntime cannot run it: {error}") from error
        for name, slot in self._states.items():
            if (size := self.probed[name].shape[1]) != math.prod(slot.shape) // slot.rows:
                raise ModelError(
                    f'its output "{name}" has {size} values a row, which do not fill a state of {slot.shape}'
                )
        self.random = [
            name for name in again if name in export.random or not agreeing_rows(again[name], self.probed[name]).all()
        ]
        """The outputs that may differ between two runs on the same row."""
        steady = [name for name in export.outputs if name not in self.random]
        for choice, model in self._candidates() if steady else ():
            self._slots = choice
            with suppress(Exception):
                session = open_session(model.SerializeToString())
                outputs = self._at_once(session, probes, steady)
                if all(agreeing_rows(outputs[name], self.probed[name]).all() for name in steady):
                    self._session, self.batched = session, True
                    return
        self._slots = slots

    def __call__(self, inputs: Sequence[np.ndarray], wanted: Sequence[str]) -> Outputs:
        """`inputs` has an array of rows for each of the export's inputs."""
        if not len(inputs[0]):
            return {name: self.probed[name][:0] for name in wanted}
        typed = self._typed(inputs)
        if not self.batched:
            return self._one_by_one(typed, wanted)
        if len(typed[0]) <= self._block:
            return self._at_once(self._session, typed, wanted)
        blocks = [
            self._at_once(self._session, [rows[start : start + self._block] for rows in typed], wanted)
            for start in range(0, len(typed[0]), self._block)
        ]
        return {name: np.concatenate([block[name] for block in blocks]) for name in wanted}

    def in_turn(self, inputs: Sequence[np.ndarray], wanted: Sequence[str]) -> tuple[Outputs, list[np.ndarray]]:
        """Each recurrent input has a row for each stream, and every other has one or more steps of those streams.

        Gives the wanted outputs for all steps, and the rows of each recurrent input for the step after them.
        """
        given = dict(zip(self._names, self._typed(inputs), strict=True))
        slots = dict(zip(self._names, self._slots, strict=True))
        state = {name: given.pop(name) for name in self._fed_back}
        count, names = len(next(iter(state.values()))), list(dict.fromkeys([*self._states, *wanted]))
        steps = (
            {name: rows[at : at + count] for name, rows in given.items()}
            for at in range(0, max(map(len, given.values())), count)
        )
        found: list[list[np.ndarray]] = []
        if not self.batched or count > self._block:
            for step in steps:
                outputs = self([(step | state)[name] for name in self._names], names)
                state = {name: outputs[output] for name, output in self._fed_back.items()}
                found.append([outputs[name] for name in wanted])
        else:
            # The state keeps the graph's own shape between steps, which saves most of the cost of a call.
            feed = {name: slots[name].filled(rows) for name, rows in state.items()}
            for step in steps:
                feed |= {name: slots[name].filled(rows) for name, rows in step.items()}
                outputs = dict(zip(names, self._session.run(names, feed), strict=True))
                feed |= {name: outputs[output].reshape(feed[name].shape) for name, output in self._fed_back.items()}
                found.append([self._rows(name, outputs[name], count) for name in wanted])
            state = {name: slots[name].emptied(feed[name], count) for name in state}
        return dict(zip(wanted, map(np.concatenate, zip(*found, strict=True)), strict=True)), list(state.values())

    def _typed(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [cast(rows) for cast, rows in zip(self._casts, inputs, strict=True)]

    def _at_once(self, session: Any, inputs: Sequence[np.ndarray], wanted: Sequence[str]) -> Outputs:
        ends = zip(self._names, self._slots, inputs, strict=True)
        outputs = session.run(wanted, {name: slot.filled(rows) for name, slot, rows in ends})
        return {name: self._rows(name, output, len(inputs[0])) for name, output in zip(wanted, outputs, strict=True)}

    def _rows(self, name: str, output: np.ndarray, count: int) -> np.ndarray:
        return self._states[name].emptied(output, count) if name in self._states else output.reshape(count, -1)

    def _one_by_one(self, inputs: Sequence[np.ndarray], wanted: Sequence[str]) -> Outputs:
        """An export for a fixed number of rows gets that many copies of each."""
        count, run, calls = len(inputs[0]), self._session.run, []
        for slot, rows in zip(self._slots, inputs, strict=True):
            single = tuple(1 if axis == slot.batch_axis else length for axis, length in enumerate(slot.shape))
            calls.append(np.broadcast_to(rows.reshape(count, *single), (count, *slot.shape)))
        results = [
            run(wanted, {name: call[row, ...] for name, call in zip(self._names, calls, strict=True)})
            for row in range(count)
        ]
        return {
            name: np.array([self._rows(name, output, self._copies)[0] for output in outputs])
            if name in self._states
            else np.array(outputs).reshape(count, self._copies, -1)[:, 0]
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

    def _candidates(self) -> Iterator[tuple[Sequence[Slot], onnx.ModelProto]]:
        """Graphs that may take any number of rows, the least changed first, and where each takes them."""
        slots = list(self._slots)
        if any(slot.batch_axis is None for slot in slots):
            return
        # Of one sample of one row, the shape does not tell whether time comes first, as in PyTorch's recurrent layers.
        time_first = [
            Slot(slot.shape, 1)
            if name not in self._fed_back and len(slot.shape) == 3 and slot.shape[:2] == (1, 1)
            else slot
            for name, slot in zip(self._names, slots, strict=True)
        ]
        for choice in [slots] if time_first == slots else [slots, time_first]:
            yield choice, _with_free_batch(self._export, choice)
            for is_time_first in (False, True):
                model = _with_free_batch(self._export, choice)
                free_constants(model.graph, self._copies, {}, is_time_first)
                yield choice, model


def _with_free_batch(export: Export, slots: Sequence[Slot]) -> onnx.ModelProto:
    axes = {entry.name: slot.batch_axis for entry, slot in zip(export.inputs, slots, strict=True)}
    model = copy.deepcopy(export.model)
    graph = model.graph
    graph.ClearField("value_info")
    for entry in graph.output:
        if entry.name in export.outputs:
            entry.type.tensor_type.ClearField("shape")
    for entry in graph.input:
        if (axis := axes.get(entry.name)) is not None and entry.type.tensor_type.shape.dim:
            entry.type.tensor_type.shape.dim[axis].dim_param = "stlwatch_batch"
    return model


def _cast_to(dtype: np.dtype) -> Callable[[np.ndarray], np.ndarray]:
    if dtype.kind == "b":
        return lambda rows: np.ascontiguousarray(np.rint(rows), dtype)
    if dtype == np.float64:
        return lambda rows: np.ascontiguousarray(rows, dtype)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    low, high = max(float(limits.min), -LARGEST_INPUT), min(float(limits.max), LARGEST_INPUT)
    if dtype.kind == "f":
        return lambda rows: np.ascontiguousarray(rows.clip(low, high), dtype)
    return lambda rows: np.ascontiguousarray(np.rint(rows.clip(low, high)), dtype)


def free_constants(
    graph: onnx.GraphProto, rows: int, computed: Mapping[str, np.ndarray], is_time_first: bool = False
) -> None:
    """Tracing writes the example's number of rows into reshapes, and into the zero states of recurrent layers.

    `computed` are tensors that the graph works out, but not from its inputs' values. If a shape starts with that
    number twice, `is_time_first` takes the second for the rows.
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
            axis = 1 if is_time_first and lengths[:2].tolist() == [rows, rows] else lengths.tolist().index(rows)
            shape[axis] = 0 if -1 in lengths else -1
            node.input[-1] = f"stlwatch_shape_{number}"
            node.ClearField("attribute")
            graph.initializer.append(numpy_helper.from_array(shape, node.input[-1]))
        elif node.op_type in ("LSTM", "GRU", "RNN"):
            for position in range(5, min(7, len(node.input))):
                if (state := value(node.input[position])) is not None and not state.any():
                    node.input[position] = ""
