"""One-dimensional convolutions as two-dimensional ones: only for those has onnxruntime its faster, blocked kernels."""

import copy

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from stlwatch.networks.onnx_graph import ancestors

FUSED = ("Relu", "Add")
"""onnxruntime folds these into the convolution before them, if no reshape comes between."""
SHAPES = {"stlwatch/plane": [0, 0, 1, -1], "stlwatch/line": [0, 0, -1]}


def planar_graph(model: ModelProto) -> bytes:
    """The same function, serialised."""
    if not any(node.op_type == "Conv" for node in model.graph.node):
        return model.SerializeToString()
    model = copy.deepcopy(model)
    graph, planes = model.graph, dict[str, str]()
    kernels = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 3}
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(shape, np.int64)))
        for name, shape in SHAPES.items()
    ]

    def plane_of(name: str) -> str:
        if name not in planes:
            planes[name] = f"{name}/plane"
            nodes.append(helper.make_node("Reshape", [name, "stlwatch/plane"], [planes[name]]))
        return planes[name]

    for node in graph.node:
        is_line = node.op_type == "Conv" and node.input[1] in kernels
        if not (is_line or (node.op_type in FUSED and all(name in planes for name in node.input))):
            nodes.append(node)
            continue
        _add_axis(node)
        line = node.output[0]
        node.input[:2] = [plane_of(name) for name in node.input[:2]]
        node.output[0] = planes[line] = f"{line}/plane"
        nodes += [node, helper.make_node("Reshape", [planes[line], "stlwatch/line"], [line])]
    needed = ancestors(nodes, *(entry.name for entry in graph.output))
    del graph.node[:]
    graph.node.extend(needed)
    return model.SerializeToString()


def _add_axis(node: NodeProto) -> None:
    for attribute in node.attribute:
        if attribute.name == "pads":
            attribute.ints[:] = [0, attribute.ints[0], 0, attribute.ints[1]]
        elif attribute.ints:
            attribute.ints.insert(0, 1)
