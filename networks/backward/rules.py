"""The backward rule of each primitive, for gradients and for DeepLift's rescale rule (Shrikumar and others, 2017).

A rule takes a step, the same step on the reference (None for gradients), and what flows back into its output.
It returns what flows on into each input. DeepLift's rules keep multiplier times change the same on both sides.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stlwatch.networks.backward.tape import Shape, Step, Value, integers, resized

Rule = Callable[[Step, Any, Any], Sequence[Value | None]]

SLOPES: dict[str, Callable[..., Value]] = {
    "Relu": lambda y, u: y.compared("Greater", 0),
    "Max": lambda y, u, least: u.compared("GreaterOrEqual", least),
    "Min": lambda y, u, most: u.compared("LessOrEqual", most),
    "Sign": lambda y, u: y * 0,
    "Sigmoid": lambda y, u: y - y * y,
    "Tanh": lambda y, u: 1 - y * y,
    "Softplus": lambda y, u: u.apply("Sigmoid"),
    "Erf": lambda y, u: (-(u * u)).apply("Exp") * (2 / math.sqrt(math.pi)),
    "Exp": lambda y, u: y,
    "Sin": lambda y, u: u.apply("Cos"),
    "Cos": lambda y, u: -u.apply("Sin"),
    "Log": lambda y, u: u.apply("Reciprocal"),
    "Sqrt": lambda y, u: y.apply("Reciprocal") * 0.5,
    "Reciprocal": lambda y, u: -(y * y),
    "Pow": lambda y, u, power: u.apply("Pow", power - 1) * power,
}
"""Each elementwise function's derivative, from its output and inputs."""
SMOOTH = {"Sigmoid", "Tanh", "Softplus", "Erf", "Exp", "Sin", "Cos"}
NEGLIGIBLE = 5e-3
"""Over a shorter run, a smooth function's derivative midway is nearer the truth than its rounded rise is."""


def backward(steps: Sequence[Step], twins: Sequence[Step | None], output: Value, seed: Value, source: Value) -> Value:
    flows = {output: seed}
    for step, twin in zip(reversed(steps), reversed(twins), strict=True):
        incoming = [flows.pop(each, None) for each in step.outputs]
        if not any(incoming):
            continue
        onward = RULES[step.operator](step, twin, incoming if step.operator in ("Split", "LongLstm") else incoming[0])
        for operand, flow in zip(step.inputs, onward, strict=False):
            if isinstance(operand, Value) and flow is not None:
                flow = _summed_to(flow, operand.shape)
                flows[operand] = flows[operand] + flow if operand in flows else flow
    return flows[source]


def _summed_to(flow: Value, shape: Shape) -> Value:
    """Undoes broadcasting."""
    if flow.shape == shape:
        return flow
    padded = (1,) * (len(flow.shape) - len(shape)) + shape
    return flow.total([axis for axis, size in enumerate(padded) if size == 1]).reshape(shape)


def _function(step: Step, twin: Step | None, flow: Value) -> list[Value]:
    (u, *constants), (y,), is_smooth = step.inputs, step.outputs, step.operator in SMOOTH
    if twin is None:
        return [flow * SLOPES[step.operator](y, u, *constants)]
    run, rise = u - twin.inputs[0], y - twin.outputs[0]
    if is_smooth:
        u, y = (u + twin.inputs[0]) * 0.5, (y + twin.outputs[0]) * 0.5
    slope = SLOPES[step.operator](y, u, *constants)
    flat = run.apply("Abs").compared("LessOrEqual", NEGLIGIBLE if is_smooth else 0)
    return [flow * (rise + flat * slope).apply("Div", run + flat)]


def _factors(step: Step, twin: Step | None) -> list[Any]:
    """Midway between the window's and the reference's, a product's change splits exactly between its factors."""
    if twin is None or not all(isinstance(each, Value) for each in step.inputs):
        return step.inputs
    return [(mine + theirs) * 0.5 for mine, theirs in zip(step.inputs, twin.inputs, strict=True)]


def _mul(step: Step, twin: Step | None, flow: Value) -> list[Value]:
    left, right = _factors(step, twin)
    return [flow * right, flow * left]


def _matmul(step: Step, twin: Step | None, flow: Value) -> list[Value]:
    left, right = (
        factor.transpose([*range(len(factor.shape) - 2), len(factor.shape) - 1, len(factor.shape) - 2])
        for factor in _factors(step, twin)
    )
    return [flow @ right, left @ flow]


def _split(step: Step, _: Step | None, flows: list[Value | None]) -> list[Value]:
    return [step.inputs[0].tape.concat(_or_zeros(flows, step.outputs), step.attributes["axis"])]


def _or_zeros(flows: Sequence[Value | None], outputs: Sequence[Value]) -> list[Any]:
    return [flow or np.zeros(output.shape, np.float32) for flow, output in zip(flows, outputs, strict=False)]


def _long_lstm(step: Step, twin: Step | None, flows: list[Value | None]) -> list[Value | None]:
    arriving, recurrence, *states = step.inputs
    inputs = [*_or_zeros(flows[:2], step.outputs), recurrence.T, *step.outputs[2:], *(twin or step).outputs[2:]]
    shapes, kernel = [each.shape for each in (arriving, *states)], {"kernel": step.attributes["backward"]}
    to_arriving, *to_states = arriving.tape.record("LongLstmBackward", inputs, shapes, kernel)
    return [to_arriving, None, *to_states]


def _concat(step: Step, _: Step | None, flow: Value) -> list[Value]:
    axis = step.attributes["axis"]
    return flow.split([part.shape[axis] for part in step.inputs], axis)


def _gather(step: Step, _: Step | None, flow: Value) -> list[Value]:
    """Each position gathers from all who read it; the table's gaps point at an added zero."""
    (source, positions), axis = step.inputs, step.attributes["axis"]
    counts, readers = np.bincount(positions, minlength=source.shape[axis]), np.argsort(positions, kind="stable")
    table = np.full((len(counts), counts.max()), len(positions))
    table[np.arange(counts.max()) < counts[:, None]] = readers
    padded = flow.tape.concat([flow, np.zeros(resized(flow.shape, axis, 1))], axis)
    spread = padded.take(table.T.ravel(), axis).reshape((*source.shape[:axis], int(counts.max()), *source.shape[axis:]))
    return [spread.total([axis]).reshape(source.shape)]


def _conv(step: Step, _: Step | None, flow: Value) -> list[Value]:
    (source, weights, *_bias), given = step.inputs, step.attributes
    strides, pads, groups = integers(given["strides"]), integers(given["pads"]).reshape(2, -1), given["group"]
    reach = (integers(weights.shape[2:]) - 1) * given["dilations"]
    if (strides == 1).all() and (pads <= reach).all() and 4 * source.shape[1] > flow.shape[1]:
        # The same as ConvTranspose, and faster unless it narrows to few channels.
        mirrored = np.flip(weights, tuple(range(2, weights.ndim)))
        swapped = mirrored.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
        kernel = swapped.reshape(source.shape[1], -1, *weights.shape[2:])
        return [
            flow.tape.step("Conv", [flow, kernel], source.shape, **given | {"pads": (reach - pads).ravel().tolist()})
        ]
    unread = (source.shape[2:] + pads.sum(axis=0) - reach - 1) % strides
    return [flow.tape.step("ConvTranspose", [flow, weights], source.shape, **given, output_padding=unread.tolist())]


def _conv_transpose(step: Step, _: Step | None, flow: Value) -> list[Value]:
    given = {name: value for name, value in step.attributes.items() if name != "output_padding"}
    return [flow.tape.step("Conv", [flow, step.inputs[1]], step.inputs[0].shape, **given)]


def _max_pool(step: Step, twin: Step | None, flow: Value) -> list[Value]:
    source = step.inputs[0]

    def to_winners(pool: Step, amounts: Value) -> Value:
        size, flat = math.prod(source.shape), [math.prod(flow.shape)]
        inputs = [np.zeros(size, np.float32), pool.outputs[1].reshape(flat), amounts.reshape(flat)]
        return flow.tape.step("ScatterElements", inputs, [size], reduction="add").reshape(source.shape)

    if twin is None:
        return [to_winners(step, flow)]
    # A rise is owed to the window's winner, and a fall to the reference's.
    change, run = step.outputs[0] - twin.outputs[0], source - twin.inputs[0]
    owed = to_winners(step, flow * change.apply("Relu")) + to_winners(twin, flow * change.apply("Min", 0))
    return [owed.apply("Div", run + run.apply("Abs").compared("LessOrEqual", 0))]


RULES: dict[str, Rule] = dict.fromkeys(SLOPES, _function) | {
    "Add": lambda step, twin, flow: [flow, flow],
    "Sub": lambda step, twin, flow: [flow, -flow],
    "Mul": _mul,
    "MatMul": _matmul,
    "Reshape": lambda step, twin, flow: [flow.reshape(step.inputs[0].shape)],
    "Transpose": lambda step, twin, flow: [flow.transpose(np.argsort(step.attributes["perm"]).tolist())],
    "ReduceSum": lambda step, twin, flow: [flow.expand(step.inputs[0].shape)],
    "Expand": lambda step, twin, flow: [flow],
    "Split": _split,
    "Concat": _concat,
    "Gather": _gather,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "LongLstm": _long_lstm,
}
