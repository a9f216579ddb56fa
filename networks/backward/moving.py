"""Operators that only move values, as primitives."""

from typing import Any

import numpy as np

from stlwatch.networks.backward.call import Call
from stlwatch.networks.backward.tape import Value, resized


def reshaped(call: Call) -> Value:
    return call.x.reshape(call.shapes[0])


def concat(call: Call) -> Value:
    tape = next(each.tape for each in call.inputs if isinstance(each, Value))
    return tape.concat(call.inputs, call.axes("axis", 0)[0])


def split(call: Call) -> list[Value]:
    axis = call.axes("axis", 0)[0]
    return call.x.split([shape[axis] for shape in call.shapes], axis)


def gather(call: Call) -> Value:
    x, axis = call.x, call.axes("axis", 0)[0]
    return x.take(call.inputs[1].ravel() % x.shape[axis], axis).reshape(call.shapes[0])


def sliced(call: Call) -> Any:
    x, starts, ends = call.x, call.get("starts", position=1), call.get("ends", position=2)
    if 0 in call.shapes[0]:
        return np.zeros(call.shapes[0])
    axes, strides = call.axes("axes", range(len(starts)), 3), call.get("steps", [1] * len(starts), 4)
    for axis, *bounds in zip(axes, starts, ends, strides, strict=True):
        x = x.take(np.arange(x.shape[axis])[slice(*map(int, bounds))], axis)
    return x


def pad(call: Call) -> Value:
    x, mode, fill = call.x, call.get("mode", "constant"), np.ravel(call.get("value", 0.0, 2))[0]
    widths = np.reshape(call.get("pads", position=1), (2, -1)).T
    for axis, both in zip(call.axes("axes", range(call.rank), 3), widths, strict=True):
        # A negative width cuts.
        (cut_before, cut_after), added = np.maximum(-both, 0), np.maximum(both, 0).tolist()
        kept = np.arange(cut_before, x.shape[axis] - cut_after)
        if mode == "constant":
            x = x.take(kept, axis)
            before, after = (np.full(resized(x.shape, axis, width), fill) for width in added)
            x = x.tape.concat([before, x, after], axis)
        else:
            x = x.take(np.pad(kept, added, mode), axis)
    return x


def tile(call: Call) -> Value:
    x = call.x
    for axis, size in enumerate(call.shapes[0]):
        x = x.take(np.arange(size) % x.shape[axis], axis)
    return x


def resize(call: Call) -> Value:
    x = call.x
    for axis, size in enumerate(call.shapes[0]):
        if call.get("mode", "nearest") != "nearest" or size % x.shape[axis]:
            raise call.refusal("other than by repeating each sample")
        x = x.take(np.arange(size) * x.shape[axis] // size, axis)
    return x
