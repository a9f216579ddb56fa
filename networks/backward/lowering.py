"""ONNX operators as the few primitives that have backward rules."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from stlwatch.networks.backward import moving, sliding
from stlwatch.networks.backward.call import Call
from stlwatch.networks.backward.recurrent import CELLS, recurrent
from stlwatch.networks.backward.rules import SLOPES
from stlwatch.networks.backward.tape import Value
from stlwatch.networks.backward.trace import Trace
from stlwatch.networks.onnx_graph import branches, reads

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
HIDDEN = 1e30
"""Stands in for the infinity of an attention mask, whose differences would be NaN."""


def lower(trace: Trace, source: Value) -> Value:
    """Records the traced model on the source's tape, and returns its output."""
    values: dict[str, Any] = {"": None, trace.source: source}
    for node in trace.nodes:
        name, given = node.op_type, list(node.input)
        if name == "If" and node.input[0] not in values and _only_reshapes(node):
            # The older torch exporter's squeeze, when sizes are free.
            name, given = "Reshape", [each for each in reads(node) if each and each in values][:1]
        call = Call(
            name,
            [values[each] if each in values else trace.tensors[each] for each in given],
            {each.name: helper.get_attribute_value(each) for each in node.attribute},
            [getattr(trace.tensors.get(each), "shape", ()) for each in node.output],
            trace.opset,
        )
        if name not in LOWERINGS or node.domain not in ("", "ai.onnx", "ai.onnx.ml"):
            raise call.refusal()
        try:
            results = LOWERINGS[name](call)
        except (AttributeError, IndexError, StopIteration, TypeError, ValueError) as error:
            raise call.refusal("as this model uses it") from error
        values.update(
            pair
            for pair in zip(node.output, results if isinstance(results, list) else [results], strict=False)
            if pair[0]
        )
    return values[trace.output]


def _only_reshapes(node: NodeProto) -> bool:
    return all(inner.op_type in (*RESHAPES, "Constant") for graph in branches(node) for inner in graph.node)


def _cast(call: Call) -> Value:
    if call.get("to") not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise call.refusal("to a type that rounds")
    return call.x


def _add(call: Call) -> Value:
    terms = (each if isinstance(each, Value) else np.clip(each, -HIDDEN, HIDDEN) for each in call.inputs)
    return functools.reduce(operator.add, terms)


def _where(call: Call) -> Value:
    condition, *sides = call.inputs
    first, second = (side if isinstance(side, Value) else np.clip(side, -HIDDEN, HIDDEN) for side in sides)
    return first * condition + second * (1.0 - condition)


def _exceeds(left: Any, right: Any) -> Value:
    """Truth is one or zero here. A step has no slope, but DeepLift still credits its jump."""
    return (left - right).apply("Sign").apply("Relu")


def _over(top: Any, bottom: Any) -> Value:
    return top * (bottom.apply("Reciprocal") if isinstance(bottom, Value) else 1 / bottom)


def _gemm(call: Call) -> Value:
    left, right = (
        factor.transpose([1, 0]) if call.get(flag) else factor
        for factor, flag in zip(call.inputs, ("transA", "transB"), strict=False)
    )
    product = left @ right if call.get("alpha", 1) == 1 else left @ right * call.get("alpha")
    return product if call.get("C", position=2) is None else product + call.inputs[2] * call.get("beta", 1.0)


def _matmul(call: Call) -> Value:
    left, right = call.inputs
    left = left.reshape((1, *left.shape)) if len(left.shape) == 1 else left
    right = right.reshape((*right.shape, 1)) if len(right.shape) == 1 else right
    return (left @ right).reshape(call.shapes[0])


def _extreme(call: Call) -> Value:
    sign = 1 if call.operator == "Max" else -1
    result, *others = sorted(call.inputs, key=lambda each: not isinstance(each, Value))
    for other in others:
        if isinstance(other, Value):
            result = result + ((other - result) * sign).apply("Relu") * sign
        else:
            result = result.apply(call.operator, other)
    return result


def _clipped(x: Value, least: Any, most: Any) -> Value:
    return x.apply("Max", least).apply("Min", most)


def _leaky(x: Value, slope: Any) -> Value:
    return x * slope + x.apply("Relu") * (1 - slope)


def _elu(x: Value, alpha: float, stretch: float = 1.0) -> Value:
    return x.apply("Relu") + ((x.apply("Min", 0) * stretch).apply("Exp") - 1) * alpha


def _gelu(call: Call) -> Value:
    x = call.x
    if call.get("approximate") == "tanh":
        return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("Tanh") + 1)
    return x * 0.5 * ((x * math.sqrt(0.5)).apply("Erf") + 1)


def _softmax(call: Call) -> Value:
    axes = call.axes("axis", -1) if call.opset >= 13 else range(call.axes("axis", 1)[0], call.rank)
    shifted = call.x - sliding.largest(call.x, axes)
    powers = shifted.apply("Exp")
    total = powers.total(axes)
    return _over(powers, total) if call.operator == "Softmax" else shifted - total.apply("Log")


def _reduction(reduce: Callable[[Value, Sequence[int]], Value]) -> Callable[[Call], Value]:
    def lowered(call: Call) -> Value:
        every = range(2 if call.operator.startswith("Global") else 0, call.rank)
        axes = call.axes("axes", [], 1) or ([] if call.get("noop_with_empty_axes") else every)
        return reduce(call.x, axes).reshape(call.shapes[0])

    return lowered


def _standardised(call: Call, axes: Sequence[int]) -> Value:
    centred = call.x - call.x.mean(axes)
    return _over(centred, ((centred * centred).mean(axes) + call.get("epsilon", 1e-5)).apply("Sqrt"))


def _by_channel(call: Call) -> list[np.ndarray]:
    return [each.reshape(-1, *[1] * (len(call.x.shape) - 2)) for each in call.inputs[1:]]


def _batch_norm(call: Call) -> Value:
    scale, shift, mean, variance = _by_channel(call)
    return (call.x - mean) * (scale / np.sqrt(variance + call.get("epsilon", 1e-5))) + shift


def _instance_norm(call: Call) -> Value:
    scale, shift = _by_channel(call)
    return _standardised(call, range(2, call.rank)) * scale + shift


def _layer_norm(call: Call) -> Value:
    return _standardised(call, range(call.axes("axis", -1)[0], call.rank)) * call.inputs[1] + call.get("B", 0, 2)


LOWERINGS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(SLOPES, lambda call: call.x.apply(call.operator, *call.inputs[1:])),
    **dict.fromkeys(RESHAPES, moving.reshaped),
    **dict.fromkeys(CELLS, recurrent),
    "Transpose": lambda call: call.x.transpose(call.get("perm", range(call.rank)[::-1])),
    "Expand": lambda call: call.x.expand(call.shapes[0]),
    "Concat": moving.concat,
    "Split": moving.split,
    "Gather": moving.gather,
    "Slice": moving.sliced,
    "Pad": moving.pad,
    "Tile": moving.tile,
    "Resize": moving.resize,
    "Cast": _cast,
    "Where": _where,
    "Greater": lambda call: _exceeds(*call.inputs),
    "Less": lambda call: _exceeds(*call.inputs[::-1]),
    "GreaterOrEqual": lambda call: 1 - _exceeds(*call.inputs[::-1]),
    "LessOrEqual": lambda call: 1 - _exceeds(*call.inputs),
    "IsNaN": lambda call: np.zeros(call.shapes[0]),
    "Add": _add,
    "Sum": _add,
    "Sub": lambda call: call.inputs[0] - call.inputs[1],
    "Mul": lambda call: call.inputs[0] * call.inputs[1],
    "Div": lambda call: _over(*call.inputs),
    "Neg": lambda call: -call.x,
    "Scaler": lambda call: (call.x - call.get("offset", 0)) * call.get("scale", 1),
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Conv": sliding.convolution,
    "ConvTranspose": sliding.convolution,
    "MaxPool": sliding.max_pool,
    "AveragePool": sliding.average_pool,
    "GlobalAveragePool": _reduction(Value.mean),
    "GlobalMaxPool": _reduction(sliding.largest),
    "ReduceMean": _reduction(Value.mean),
    "ReduceSum": _reduction(Value.total),
    "ReduceMax": _reduction(sliding.largest),
    "ReduceMin": _reduction(lambda x, axes: -sliding.largest(-x, axes)),
    "ReduceL2": _reduction(lambda x, axes: (x * x).total(axes).apply("Sqrt")),
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "Max": _extreme,
    "Min": _extreme,
    "Abs": lambda call: call.x.apply("Relu") + (-call.x).apply("Relu"),
    "Clip": lambda call: _clipped(call.x, call.get("min", -np.inf, 1), call.get("max", np.inf, 2)),
    "LeakyRelu": lambda call: _leaky(call.x, call.get("alpha", 0.01)),
    "PRelu": lambda call: _leaky(call.x, call.inputs[1]),
    "Elu": lambda call: _elu(call.x, call.get("alpha", 1.0)),
    "Celu": lambda call: _elu(call.x, call.get("alpha", 1.0), 1 / call.get("alpha", 1.0)),
    "Selu": lambda call: _elu(call.x, call.get("alpha", 1.67326319)) * call.get("gamma", 1.05070102),
    "Gelu": _gelu,
    "HardSigmoid": lambda call: _clipped(call.x * call.get("alpha", 0.2) + call.get("beta", 0.5), 0, 1),
    "HardSwish": lambda call: call.x * _clipped(call.x * (1 / 6) + 0.5, 0, 1),
    "Mish": lambda call: call.x * call.x.apply("Softplus").apply("Tanh"),
}
