"""A tape made ready to run: stretches of ONNX steps in onnxruntime, with any compiled kernels between them."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from stlwatch.networks.backward.planar import planar_graph
from stlwatch.networks.backward.tape import Step, Tape, Value
from stlwatch.networks.runtime import open_session

OPSET, IR_VERSION = 18, 8
Arrays = dict[str, np.ndarray]


class Program:
    def __init__(self, tape: Tape, outputs: Sequence[Value]) -> None:
        needed, steps = set(outputs), []
        for step in reversed(tape.steps):
            if not needed.isdisjoint(step.outputs):
                steps.append(step)
                needed.update(_read([step]))
        positions = {step.outputs[1] for step in steps if step.operator == "MaxPool"}
        self._outputs = [each.name for each in outputs]
        self._stages: list[Callable[[Arrays], None]] = []
        later = set(outputs)
        for is_kernel, group in groupby(steps, lambda step: "kernel" in step.attributes):
            stretch = list(group)[::-1]
            if is_kernel:
                self._stages[:0] = map(_kernel_stage, stretch)
            else:
                self._stages.insert(0, _session_stage(stretch, later, positions))
            later.update(_read(stretch))

    def __call__(self, inputs: Arrays) -> list[np.ndarray]:
        arrays = dict(inputs)
        for stage in self._stages:
            stage(arrays)
        return [arrays[name] for name in self._outputs]


def _read(steps: Sequence[Step]) -> list[Value]:
    return [each for step in steps for each in step.inputs if isinstance(each, Value)]


def _kernel_stage(step: Step) -> Callable[[Arrays], None]:
    operands = [each.name if isinstance(each, Value) else np.array(each, np.float32, order="C") for each in step.inputs]

    def run(arrays: Arrays) -> None:
        results = step.attributes["kernel"](*(arrays[each] if isinstance(each, str) else each for each in operands))
        arrays.update(zip((each.name for each in step.outputs), results, strict=True))

    return run


def _session_stage(steps: Sequence[Step], wanted: set[Value], positions: set[Value]) -> Callable[[Arrays], None]:
    made = dict.fromkeys(each for step in steps for each in step.outputs)
    ends = [each for each in dict.fromkeys(_read(steps)) if each not in made], [each for each in made if each in wanted]
    model = _graph_of(steps)
    for entries, values in zip((model.graph.input, model.graph.output), ends, strict=True):
        for each in values:
            kind = TensorProto.INT64 if each in positions else TensorProto.FLOAT
            entries.append(helper.make_tensor_value_info(each.name, kind, each.shape))
    session = open_session(planar_graph(model))
    inputs, outputs = ([each.name for each in values] for values in ends)

    def run(arrays: Arrays) -> None:
        arrays.update(zip(outputs, session.run(outputs, {name: arrays[name] for name in inputs}), strict=True))

    return run


def _graph_of(steps: Sequence[Step]) -> ModelProto:
    model = helper.make_model(
        helper.make_graph([], "backward", [], []), opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )
    constants: dict[tuple[Any, ...], str] = {}

    def name_of(operand: Value | np.ndarray) -> str:
        if isinstance(operand, Value):
            return operand.name
        # An unrolled network reads the same weights at each step, so views of one array count as one.
        content = operand.tobytes() if operand.size < 64 else (operand.ctypes.data, operand.strides)
        key = (operand.dtype, operand.shape, content)
        if key not in constants:
            constants[key] = f"c{len(constants)}"
            model.graph.initializer.append(numpy_helper.from_array(operand, constants[key]))
        return constants[key]

    for step in steps:
        model.graph.node.add(
            op_type=step.operator,
            input=map(name_of, step.inputs),
            output=[each.name for each in step.outputs],
            attribute=[helper.make_attribute(*item) for item in step.attributes.items()],
        )
    return model
