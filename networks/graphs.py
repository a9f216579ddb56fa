"""A .nnet network as an ONNX graph that takes raw inputs, in batches of any size."""

from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType

from stlwatch.networks.nnet import Network
from stlwatch.signals import LARGEST_VALUE, Floats

# onnx's defaults are newer than onnxruntime accepts.
OPSET = 17
IR_VERSION = 8


def to_onnx(network: Network) -> bytes:
    schema = _schema()
    model = schema.ModelProto(ir_version=IR_VERSION, opset_import=[{"version": OPSET}], graph={"name": "nnet"})
    graph, floats = model.graph, schema.TensorProto.FLOAT

    def apply(operator: str, source: str, *operands: Floats) -> str:
        result = f"{operator}{len(graph.node)}"
        names = [f"{result}_{position}" for position in range(len(operands))]
        for name, operand in zip(names, operands, strict=True):
            graph.initializer.add(
                name=name, data_type=floats, dims=operand.shape, raw_data=operand.astype("<f4").tobytes()
            )
        graph.node.add(op_type=operator, input=[source, *names], output=[result])
        return result

    value = apply("Max", "input", network.input_low.clip(-LARGEST_VALUE, LARGEST_VALUE))
    value = apply("Min", value, network.input_high.clip(-LARGEST_VALUE, LARGEST_VALUE))
    weights, biases = network.folded(network.output_range, network.output_mean)
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        value = apply("Gemm", apply("Relu", value) if layer else value, weight.T, bias)

    for ends, name, width in ((graph.input, "input", len(network.input_low)), (graph.output, value, len(biases[-1]))):
        shape = {"dim": [{"dim_param": "batch"}, {"dim_value": width}]}
        ends.add(name=name, type={"tensor_type": {"elem_type": floats, "shape": shape}})
    return model.SerializeToString()


@cache
def _schema() -> ModuleType:
    """onnx's generated protobuf classes alone. The package imports ml_dtypes, which takes 0.4 s to register types."""
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        import onnx

        return onnx
    spec.loader.exec_module(schema := module_from_spec(spec))
    return schema
