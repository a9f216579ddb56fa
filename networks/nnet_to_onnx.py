"""A .nnet network as an ONNX graph that takes raw inputs, in batches of any size."""

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from stlwatch.networks.nnet import Network
from stlwatch.signals import LARGEST_VALUE, Floats

# onnx's defaults are newer than onnxruntime accepts.
OPSET = 17
IR_VERSION = 8


def to_onnx(network: Network) -> bytes:
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def apply(operator: str, source: str, *operands: Floats) -> str:
        result = f"{operator}{len(nodes)}"
        names = [f"{result}_{position}" for position in range(len(operands))]
        constants.extend(
            numpy_helper.from_array(operand.astype(np.float32), name)
            for operand, name in zip(operands, names, strict=True)
        )
        nodes.append(helper.make_node(operator, [source, *names], [result]))
        return result

    value = apply("Max", "input", network.input_low.clip(-LARGEST_VALUE, LARGEST_VALUE))
    value = apply("Min", value, network.input_high.clip(-LARGEST_VALUE, LARGEST_VALUE))
    weights, biases = network.folded(network.output_range, network.output_mean)
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        value = apply("Gemm", apply("Relu", value) if layer else value, weight.T, bias)

    graph = helper.make_graph(
        nodes,
        "nnet",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", len(network.input_low)])],
        [helper.make_tensor_value_info(value, TensorProto.FLOAT, ["batch", len(biases[-1])])],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    return model.SerializeToString()
