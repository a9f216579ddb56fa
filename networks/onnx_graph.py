"""Questions about how an ONNX graph is wired."""

import math
from collections.abc import Iterable, Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, inliner, numpy_helper

RANDOM_OPERATORS = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
RESHAPING = {"Identity", "Dropout", "Flatten", "Reshape", "Squeeze", "Unsqueeze"}
LIMITS = {"Sigmoid": (0.0, 1.0), "Softmax": (0.0, 1.0), "Tanh": (-1.0, 1.0), "LogSoftmax": (-math.inf, 0.0)}


def branches(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and what its branches read."""
    return [*node.input, *(name for graph in branches(node) for inner in graph.node for name in reads(inner))]


def ancestors(nodes: Iterable[NodeProto], *outputs: str) -> list[NodeProto]:
    needed, kept = set(outputs), []
    for node in reversed(list(nodes)):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(filter(None, reads(node)))
    return kept[::-1]


def tensors(graph: GraphProto) -> Iterator[TensorProto]:
    """Every stored tensor: weights, and the values of constants, in branches too."""
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for branch in branches(node):
            yield from tensors(branch)


def output_limits(graph: GraphProto, output: str) -> tuple[float, float]:
    """What the operator that gives this output can give."""
    for node in reversed(ancestors(graph.node, output)):
        if output in node.output:
            if node.op_type not in RESHAPING:
                return LIMITS.get(node.op_type, (-math.inf, math.inf))
            output = node.input[0]
    return -math.inf, math.inf


def random_outputs(model: ModelProto) -> tuple[str, ...]:
    """Those that rest on a random draw, however seldom it shows."""
    graph = (inliner.inline_local_functions(model) if model.functions else model).graph
    flags = {tensor.name: tensor for tensor in graph.initializer}
    flags |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}

    def draws(node: NodeProto) -> bool:
        # The third input of a Dropout is true if it was exported in training mode.
        if node.op_type == "Dropout" and node.input[2:] and node.input[2] in flags:
            return bool(numpy_helper.to_array(flags[node.input[2]]).any())
        return node.op_type in RANDOM_OPERATORS or any(draws(inner) for own in branches(node) for inner in own.node)

    return tuple(entry.name for entry in graph.output if any(map(draws, ancestors(graph.node, entry.name))))
