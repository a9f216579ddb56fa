"""One run of a model that keeps every tensor. It settles all shapes, so shape arithmetic needs no rule."""

from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper

from stlwatch.networks.onnx_graph import reads
from stlwatch.networks.runtime import open_session

SHAPE_READERS = {"Shape", "Size"}


@dataclass(frozen=True, slots=True)
class Trace:
    nodes: list[NodeProto]
    """Those whose values vary with the input's."""
    tensors: dict[str, np.ndarray]
    source: str
    output: str
    opset: int


class Tracer:
    def __init__(self, model: ModelProto) -> None:
        graph, opened = model.graph, ModelProto()
        self._source, self._output = graph.input[0].name, graph.output[0].name
        self._opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
        self._weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._nodes, varying = [], {self._source}
        for node in graph.node:
            if node.op_type not in SHAPE_READERS and not varying.isdisjoint(reads(node)):
                self._nodes.append(node)
                varying.update(filter(None, node.output))
        self._names = [name for node in graph.node for name in node.output if name]
        opened.CopyFrom(model)
        del opened.graph.output[:]
        for name in self._names:
            opened.graph.output.add(name=name)
        self._session = open_session(opened.SerializeToString())

    def __call__(self, windows: np.ndarray) -> Trace:
        found = dict(zip(self._names, self._session.run(None, {self._source: windows}), strict=True))
        tensors = self._weights | found | {self._source: windows}
        return Trace(self._nodes, tensors, self._source, self._output, self._opset)
