"""An LSTM's loop over time, compiled. Unrolled, a long one would take seconds to load and run ten times slower.

Arrays are float32, of shape (time, row, unit). The gates come in ONNX's order: input, output, forget, cell.
Both kernels overwrite the gates' sums, which nothing else reads, since fresh memory costs as much as the arithmetic.
"""

from typing import Any

import numpy as np
from numba import njit

from stlwatch.networks.backward.rules import NEGLIGIBLE

Array = Any
ZERO, HALF, ONE, FLAT = (np.float32(value) for value in (0, 0.5, 1, NEGLIGIBLE))
VANISHED = np.float32(1e-25)
"""Smaller flows are dropped, since arithmetic on denormal numbers is a hundred times slower."""
# Eigen's rational form of tanh, which onnxruntime uses too. Unlike the library call, it vectorises.
SATURATED = np.float32(7.90531110763549805)
A1, A3, A5, A7 = np.array([4.89352455891786e-3, 6.37261928875436e-4, 1.48572235717979e-5, 5.12229709037114e-8], "f")
A9, A11, A13 = np.array([-8.60467152213735e-11, 2.00018790482477e-13, -2.76076847742355e-16], "f")
B0, B2, B4, B6 = np.array([4.89352518554385e-3, 2.26843463243900e-3, 1.18534705686654e-4, 1.19825839466702e-6], "f")
kernel = njit(cache=True, fastmath=True, error_model="numpy")


@kernel
def _tanh(value: Any) -> Any:
    x = min(max(value, -SATURATED), SATURATED)
    s = x * x
    return (
        x * (A1 + s * (A3 + s * (A5 + s * (A7 + s * (A9 + s * (A11 + s * A13)))))) / (B0 + s * (B2 + s * (B4 + s * B6)))
    )


@kernel
def _rescaled(rise: Any, run: Any, slope: Any) -> Any:
    return slope if abs(run) <= FLAT else rise / run


@kernel
def forward(arriving: Array, recurrence: Array, hidden: Array, memory: Array) -> tuple[Array, ...]:
    """The outputs, the last memory, and for `backward` the gates before and after squashing, and every memory."""
    steps, (rows, width) = len(arriving), hidden.shape
    outputs, memories = np.empty((steps, rows, width), np.float32), np.empty((steps + 1, rows, width), np.float32)
    sums, gates, recalled = arriving, np.empty_like(arriving), np.empty((rows, 4 * width), np.float32)
    for row in range(rows):
        for at in range(width):
            memories[0, row, at] = memory[row, at]
    for time in range(steps):
        np.dot(outputs[time - 1] if time else hidden, recurrence, recalled)
        for row in range(rows):
            z, given, gate = sums[time, row], recalled[row], gates[time, row]
            for at in range(4 * width):
                z[at] += given[at]
            for at in range(3 * width):
                gate[at] = HALF + HALF * _tanh(HALF * z[at])
            emit, keep, candidate, proposed = gate[width:], gate[2 * width :], gate[3 * width :], z[3 * width :]
            before, after, output = memories[time, row], memories[time + 1, row], outputs[time, row]
            for at in range(width):
                candidate[at] = _tanh(proposed[at])
            for at in range(width):
                after[at] = keep[at] * before[at] + gate[at] * candidate[at]
            for at in range(width):
                output[at] = emit[at] * _tanh(after[at])
    return outputs, memories[steps], sums, gates, memories


@kernel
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
    middle, slopes = np.empty(4 * width, np.float32), np.empty(4 * width, np.float32)
    emit, keep, candidate = middle[width:], middle[2 * width :], middle[3 * width :]
    for time in range(steps - 1, -1, -1):
        for row in range(rows):
            z, z0, y, y0 = sums[time, row], sums0[time, row], gates[time, row], gates0[time, row]
            for at in range(4 * width):
                middle[at] = mean = HALF * (y[at] + y0[at])
                slope = (mean if at < 3 * width else ONE) - mean * mean
                slopes[at] = _rescaled(y[at] - y0[at], z[at] - z0[at], slope)
            flow, carried, recalled, given = to_sums[time, row], to_memory[row], to_hidden[row], to_outputs[time, row]
            to_emit, to_keep, to_candidate = flow[width:], flow[2 * width :], flow[3 * width :]
            after, after0 = memories[time + 1, row], memories0[time + 1, row]
            before, before0 = memories[time, row], memories0[time, row]
            for at in range(width):
                shown, shown0, to_output = _tanh(after[at]), _tanh(after0[at]), given[at] + recalled[at]
                mean = HALF * (shown + shown0)
                to_emit[at] = to_output * mean
                carried[at] += (
                    to_output * emit[at] * _rescaled(shown - shown0, after[at] - after0[at], ONE - mean * mean)
                )
            for at in range(width):
                flow[at] = carried[at] * candidate[at]
            for at in range(width):
                to_keep[at] = carried[at] * HALF * (before[at] + before0[at])
            for at in range(width):
                to_candidate[at] = carried[at] * middle[at]
            for at in range(width):
                carried[at] = carried[at] * keep[at] if abs(carried[at]) > VANISHED else ZERO
            for at in range(4 * width):
                flow[at] = flow[at] * slopes[at] if abs(flow[at]) > VANISHED else ZERO
        np.dot(to_sums[time], transposed, to_hidden)
    return to_sums, to_hidden, to_memory
