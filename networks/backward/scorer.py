"""A user's ONNX model as a function from any number of windows to their scores before softmax."""

import copy
import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper

from stlwatch.errors import InputError, ModelError
from stlwatch.networks.backward.planar import planar_graph
from stlwatch.networks.backward.recurrent import CELLS
from stlwatch.networks.backward.tape import Shape
from stlwatch.networks.backward.trace import Trace, Tracer
from stlwatch.networks.batching import free_constants
from stlwatch.networks.onnx_file import read_export
from stlwatch.networks.onnx_graph import ancestors
from stlwatch.networks.runtime import open_session

FLOAT_TYPES = {TensorProto.FLOAT: np.float32, TensorProto.DOUBLE: np.float64}
BLOCK_CELLS = 1 << 13
"""Keeps a block's activations in the processor's cache."""


class Graph:
    """The model, cut down to one input with the batch first, and one output."""

    def __init__(self, model: ModelProto, name: str, negated: bool = False) -> None:
        self.model, self.name = model, name
        graph = model.graph
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [entry for entry in graph.input if entry.name not in weights]
        if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type not in FLOAT_TYPES:
            names = ", ".join(entry.name for entry in inputs) or "none"
            raise ModelError(f"{name}: attribution needs one input of 32- or 64-bit floats; its inputs are {names}")
        source = inputs[0].type.tensor_type
        self.dtype, self.sizes = FLOAT_TYPES[source.elem_type], _sizes(inputs[0])
        """Per axis of the input; None is free."""
        output, rows, self.last_operator = self._scores()
        is_recurrent = any(node.op_type in CELLS for node in graph.node)
        self.time_first = (
            len(self.sizes) == 3
            and rows == self.sizes[1:2] != self.sizes[:1]
            and (self.sizes[0] != 1 if self.sizes[0] else is_recurrent)
        )
        """The layout of torch's recurrent layers without batch_first: (time, window, signal)."""
        nodes, entry = ancestors(graph.node, output), inputs[0].name
        if self.time_first:
            self.sizes[:2] = self.sizes[1::-1]
            nodes.insert(0, helper.make_node("Transpose", [f"{entry}/batch_first"], [entry], perm=[1, 0, 2]))
            entry = nodes[0].input[0]
        nodes.append(helper.make_node("Neg" if negated else "Identity", [output], [output := f"{output}/scores"]))
        described = helper.make_tensor_value_info(entry, source.elem_type, None)
        graph.CopyFrom(
            helper.make_graph(nodes, "scores", [described], [onnx.ValueInfoProto(name=output)], graph.initializer)
        )

    @classmethod
    def read(cls, path: Path, negated: bool = False) -> "Graph":
        return cls(read_export(path, is_nnet=path.suffix.lower() == ".nnet").model, str(path), negated)

    def _scores(self) -> tuple[str, list[int | None], str]:
        """The first output of floats, before any final softmax; its declared number of rows; and what made it."""
        graph = self.model.graph
        makers = {name: node for node in graph.node for name in node.output}
        for entry in graph.output:
            # scikit-learn's classifiers give a label first.
            if entry.type.tensor_type.elem_type in FLOAT_TYPES:
                name = entry.name
                while name in makers and makers[name].op_type == "Identity":
                    name = makers[name].input[0]
                last = makers[name].op_type if name in makers else ""
                return makers[name].input[0] if last.endswith("Softmax") else name, _sizes(entry)[:1], last
        raise ModelError(f"{self.name} gives only labels; export it with its scores or probabilities as an output")


class Scorer:
    def __init__(self, graph: Graph, shape: Shape) -> None:
        """`shape` is one window's."""
        self.graph, self.shape, self.model = graph, shape, graph.model
        if graph.sizes and (
            len(shape) != len(graph.sizes) - 1
            or any(size not in (None, given) for size, given in zip(graph.sizes[1:], shape, strict=True))
        ):
            wanted = ", ".join(str(size or "any") for size in graph.sizes[1:])
            raise InputError(f"{graph.name} takes windows of shape ({wanted}), not {shape}; transpose or reshape them")
        self.rows = graph.sizes[0] if graph.sizes else None
        """How many windows a run must have, if that is fixed."""
        self.least_rows = 1
        self._source, self._block = self.model.graph.input[0].name, max(16, BLOCK_CELLS // math.prod(shape))
        try:
            self._session = open_session(planar_graph(self.model))
        except Exception as error:
            raise ModelError(f"{graph.name}: cannot load the model: {error}") from error
        probe = self.probe(3)
        try:
            expected = self(probe)
        except ModelError:
            # An export may call its batch free, and yet have its example's size traced into it.
            self.rows = self.rows or 1
            expected = self(probe)
        if self.rows:
            self._free_batch(probe, expected)
        try:
            self(probe[:1])
        except ModelError:
            # It squeezes away a batch of one.
            self.least_rows = 2
        if not agree(np.concatenate([self(probe[:1]), self(probe[1:])]), expected):
            raise ModelError(
                f"{graph.name} scores a window differently from run to run, or by the others in its batch; "
                "export it in evaluation mode, with the batch as its first axis"
            )
        self.outputs = expected.shape[1]

    def __call__(self, windows: np.ndarray) -> np.ndarray:
        """Of shape (window, output)."""
        windows, block = np.ascontiguousarray(windows, self.graph.dtype), self.rows or self._block
        parts = []
        for start in range(0, len(windows), block):
            part = windows[start : start + block]
            given = filled(part, self.rows or max(self.least_rows, len(part)))
            try:
                parts.append(self._session.run(None, {self._source: given})[0].reshape(len(given), -1)[: len(part)])
            except Exception as error:
                raise ModelError(f"{self.graph.name} failed on inputs of shape {given.shape}: {error}") from error
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def probe(self, rows: int) -> np.ndarray:
        return np.random.default_rng(0).normal(size=(rows, *self.shape)).astype(self.graph.dtype)

    @cached_property
    def tracer(self) -> Tracer:
        return Tracer(self.model)

    def _free_batch(self, probe: np.ndarray, expected: np.ndarray) -> None:
        """Batches are much faster than single windows. The rewrite is a guess, so it stays only if it agrees."""
        fixed = self.model, self._session, self.rows
        try:
            self.model = _with_free_batch(self.model, Tracer(self.model)(self.probe(self.rows or 1)))
            self._session, self.rows = open_session(planar_graph(self.model)), None
            if agree(self(probe), expected) and agree(self(probe[1:]), expected[1:]):
                return
        except Exception:  # onnxruntime's errors share no base class.
            pass
        self.model, self._session, self.rows = fixed


def agree(found: np.ndarray, expected: np.ndarray) -> bool:
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return found.shape == expected.shape and np.allclose(found, expected, 0, 1e-3 * scale + 1e-6, equal_nan=True)


def filled(rows: np.ndarray, count: int) -> np.ndarray:
    return rows if len(rows) == count else np.resize(rows, (count, *rows.shape[1:]))


def _sizes(entry: Any) -> list[int | None]:
    return [axis.dim_value if axis.dim_value > 0 else None for axis in entry.type.tensor_type.shape.dim]


def _with_free_batch(fixed: ModelProto, trace: Trace) -> ModelProto:
    model, varying = copy.deepcopy(fixed), {trace.source, *(name for node in trace.nodes for name in node.output)}
    steady = {name: tensor for name, tensor in trace.tensors.items() if name not in varying}
    free_constants(model.graph, len(trace.tensors[trace.source]), steady)
    needed = ancestors(model.graph.node, trace.output)
    del model.graph.node[:]
    model.graph.node.extend(needed)
    return model
