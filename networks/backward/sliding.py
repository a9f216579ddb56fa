"""Convolutions and pools as primitives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stlwatch.networks.backward.call import Call
from stlwatch.networks.backward.tape import Value, floats, integers


def convolution(call: Call) -> Value:
    x, (weights, *bias) = call.x, [floats(each) for each in call.inputs[1:] if each is not None]
    settings = _geometry(call, weights.shape[2:]) | {"group": call.get("group", 1)}
    if call.operator == "ConvTranspose":
        if call.get("output_shape") or call.get("auto_pad", "NOTSET").startswith("SAME"):
            raise call.refusal("with automatic padding")
        settings["output_padding"] = call.get("output_padding", [0] * (call.rank - 2))
    return x.tape.step(call.operator, [x, weights, *bias], call.shapes[0], **settings)


def max_pool(call: Call) -> Value:
    kernel, x = call.get("kernel_shape"), call.x
    settings = _geometry(call, kernel) | {"kernel_shape": kernel, "ceil_mode": call.get("ceil_mode", 0)}
    return x.tape.record("MaxPool", [x], [call.shapes[0]] * 2, settings)[0]


def largest(x: Value, axes: Sequence[int]) -> Value:
    """Keeps the axes, with size one."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    rows, width = (math.prod(x.shape[axis] for axis in part) for part in (kept, axes))
    lined = x.transpose([*kept, *axes]).reshape([1, rows, width])
    pooled = x.tape.record("MaxPool", [lined], [(1, rows, 1)] * 2, {"kernel_shape": [width]})[0]
    return pooled.reshape([size if axis in kept else 1 for axis, size in enumerate(x.shape)])


def average_pool(call: Call) -> Value:
    """A convolution of each channel with ones, over the number of samples that each output counts."""
    kernel, x, shape = call.get("kernel_shape"), call.x, call.shapes[0]
    settings, shares = _geometry(call, kernel), np.ones(())
    for axis, (size, outputs) in enumerate(zip(x.shape[2:], shape[2:], strict=True)):
        before, after = settings["pads"][axis :: len(kernel)]
        starts = np.arange(outputs) * settings["strides"][axis] - before
        read = starts[:, None] + np.arange(kernel[axis]) * settings["dilations"][axis]
        counted = read < size + after if call.get("count_include_pad") else (read >= 0) & (read < size)
        shares = np.multiply.outer(shares, 1 / counted.sum(axis=1))
        # ceil_mode reads past the padding.
        settings["pads"][axis + len(kernel)] = max(after, int(read.max()) + 1 - size)
    ones = np.ones((shape[1], 1, *kernel), np.float32)
    return x.tape.step("Conv", [x, ones], shape, **settings, group=shape[1]) * shares


def _geometry(call: Call, kernel: Sequence[int]) -> dict[str, Any]:
    strides, dilations = (call.get(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    pads, automatic = list(call.get("pads", [0] * 2 * len(kernel))), call.get("auto_pad", "NOTSET")
    if automatic.startswith("SAME"):
        spanned = (integers(call.shapes[0][2:]) - 1) * strides + (integers(kernel) - 1) * dilations + 1
        lacking = np.maximum(0, spanned - call.x.shape[2:])
        before = (lacking + (automatic == "SAME_LOWER")) // 2
        pads = [*before.tolist(), *(lacking - before).tolist()]
    return {"strides": strides, "dilations": dilations, "pads": pads}
