"""An LSTM's loop over time, compiled. Unrolled, a long one would take seconds to load and run ten times slower.

Arrays are float32, of shape (time, row, unit). Loops index them whole, since views of each row are slow.
Both kernels overwrite the gates' sums, which nothing else reads, since fresh memory costs as much as the arithmetic.
"""

from typing import Any

import numpy as np

from stlwatch.jit import kernel
from stlwatch.networks.backward.rules import NEGLIGIBLE

Array = Any
ADMIT, EMIT, KEEP, CELL = range(4)
"""The gates, in ONNX's order: input, output, forget, cell."""
ZERO, HALF, ONE, FLAT = (np.float32(value) for value in (0, 0.5, 1, NEGLIGIBLE))
VANISHED = np.float32(1e-25)
"""Smaller flows are dropped, since arithmetic on denormal numbers is a hundred times slower."""
# Eigen's rational form of tanh, which onnxruntime uses too. Unlike the library call, it vectorises.
SATURATED = np.float32(7.90531110763549805)
A1, A3, A5, A7 = np.array([4.89352455891786e-3, 6.37261928875436e-4, 1.48572235717979e-5, 5.12229709037114e-8], "f")
A9, A11, A13 = np.array([-8.60467152213735e-11, 2.00018790482477e-13, -2.76076847742355e-16], "f")
B0, B2, B4, B6 = np.array([4.89352518554385e-3, 2.26843463243900e-3, 1.18534705686654e-4, 1.19825839466702e-6], "f")


@kernel(fastmath=True, error_model="numpy")
def _tanh(value: Any) -> Any:
    x = min(max(value, -SATURATED), SATURATED)
    s = x * x
    return (
        x * (A1 + s * (A3 + s * (A5 + s * (A7 + s * (A9 + s * (A11 + s * A13)))))) / (B0 + s * (B2 + s * (B4 + s * B6)))
    )


@kernel(fastmath=True, error_model="numpy")
def _rescaled(rise: Any, run: Any, slope: Any) -> Any:
    return slope if abs(run) <= FLAT else rise / run


@kernel(fastmath=True, error_model="numpy")
def _kept(flow: Any) -> Any:
    return flow if abs(flow) > VANISHED else ZERO


@kernel(fastmath=True, error_model="numpy")
def _by_gate(array: Array) -> Array:
    return array.reshape((*array.shape[:-1], 4, -1))


@kernel(fastmath=True, error_model="numpy")
def forward(arriving: Array, recurrence: Array, hidden: Array, memory: Array) -> tuple[Array, ...]:
    """The outputs, the last memory, and for `backward` the gates before and after squashing, and every memory."""
    steps, (rows, width) = len(arriving), hidden.shape
    outputs, memories = np.empty((steps, rows, width), np.float32), np.empty((steps + 1, rows, width), np.float32)
    sums, gates, recalled = arriving, np.empty_like(arriving), np.empty((rows, 4 * width), np.float32)
    z, y = _by_gate(sums), _by_gate(gates)
    for row in range(rows):
        for at in range(width):
            memories[0, row, at] = memory[row, at]
    for time in range(steps):
        np.dot(outputs[time - 1] if time else hidden, recurrence, recalled)
        for row in range(rows):
            for at in range(4 * width):
                sums[time, row, at] += recalled[row, at]
        for row in range(rows):
            for at in range(3 * width):
                gates[time, row, at] = HALF + HALF * _tanh(HALF * sums[time, row, at])
            for at in range(width):
                y[time, row, CELL, at] = _tanh(z[time, row, CELL, at])
        for row in range(rows):
            for at in range(width):
                added = y[time, row, ADMIT, at] * y[time, row, CELL, at]
                memories[time + 1, row, at] = y[time, row, KEEP, at] * memories[time, row, at] + added
            for at in range(width):
                outputs[time, row, at] = y[time, row, EMIT, at] * _tanh(memories[time + 1, row, at])
    return outputs, memories[steps], sums, gates, memories


@kernel(fastmath=True, error_model="numpy")
def backward(
    to_outputs: Array,
    to_last: Array,
    transposed: Array,
    sums: Array,
    gates: Array,
    memories: Array,
    sums0: Array,
    gates0: Array,
    memories0: Array,
) -> tuple[Array, ...]:
    """DeepLift's flows into `arriving`, `hidden` and `memory`; 0 marks the reference. Against itself, the gradient."""
    steps, rows, width = to_outputs.shape
    to_sums, to_hidden, to_memory = sums, np.empty_like(to_last), np.empty_like(to_last)
    for row in range(rows):
        for at in range(width):
            to_hidden[row, at], to_memory[row, at] = ZERO, to_last[row, at]
    middles, slopes = np.empty((rows, 4 * width), np.float32), np.empty((rows, 4 * width), np.float32)
    y, slope, flow = _by_gate(middles), _by_gate(slopes), _by_gate(to_sums)
    for time in range(steps - 1, -1, -1):
        for row in range(rows):
            for at in range(4 * width):
                middles[row, at] = mean = HALF * (gates[time, row, at] + gates0[time, row, at])
                rise, run = gates[time, row, at] - gates0[time, row, at], sums[time, row, at] - sums0[time, row, at]
                slopes[row, at] = _rescaled(rise, run, (mean if at < 3 * width else ONE) - mean * mean)
        for row in range(rows):
            for at in range(width):
                after, after0 = memories[time + 1, row, at], memories0[time + 1, row, at]
                shown, shown0 = _tanh(after), _tanh(after0)
                mean, to_output = HALF * (shown + shown0), to_outputs[time, row, at] + to_hidden[row, at]
                flow[time, row, EMIT, at] = _kept(to_output * mean) * slope[row, EMIT, at]
                through = _rescaled(shown - shown0, after - after0, ONE - mean * mean)
                to_memory[row, at] += to_output * y[row, EMIT, at] * through
        for row in range(rows):
            for at in range(width):
                carried, before = to_memory[row, at], HALF * (memories[time, row, at] + memories0[time, row, at])
                flow[time, row, ADMIT, at] = _kept(carried * y[row, CELL, at]) * slope[row, ADMIT, at]
                flow[time, row, KEEP, at] = _kept(carried * before) * slope[row, KEEP, at]
                flow[time, row, CELL, at] = _kept(carried * y[row, ADMIT, at]) * slope[row, CELL, at]
                to_memory[row, at] = _kept(carried) * y[row, KEEP, at]
        np.dot(to_sums[time], transposed, to_hidden)
    return to_sums, to_hidden, to_memory
