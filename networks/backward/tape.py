"""A computation as a list of primitive steps with known shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A tensor that varies with the input. Constants are plain arrays."""

    tape: "Tape"
    name: str
    shape: Shape
    # Makes `array * value` come here, not to NumPy.
    __array_ufunc__ = None

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """An elementwise operator."""
        return self.tape.elementwise(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __rsub__(self, other: Any) -> "Value":
        return self.tape.elementwise("Sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("Mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Value":
        return self * -1.0

    def __matmul__(self, other: Any) -> "Value":
        return self.tape.product(self, other)

    def __rmatmul__(self, other: Any) -> "Value":
        return self.tape.product(other, self)

    def compared(self, operator: str, other: Any) -> "Value":
        """One where the comparison holds, else zero. Multiplying by it is much faster than Where."""
        return self.apply(operator, other).apply("Cast", to=TensorProto.FLOAT)

    def reshape(self, shape: Sequence[int]) -> "Value":
        return self if tuple(shape) == self.shape else self.tape.step("Reshape", [self, integers(shape)], shape)

    def transpose(self, order: Sequence[int]) -> "Value":
        shape = [self.shape[axis] for axis in order]
        moved = [axis for axis in order if self.shape[axis] > 1]
        if moved == sorted(moved):
            return self.reshape(shape)
        return self.tape.step("Transpose", [self], shape, perm=[int(axis) for axis in order])

    def total(self, axes: Sequence[int]) -> "Value":
        """Keeps the axes, with size one."""
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        return self if shape == self.shape else self.tape.step("ReduceSum", [self, integers(axes)], shape)

    def mean(self, axes: Sequence[int]) -> "Value":
        return self.total(axes) * (1 / math.prod(self.shape[axis] for axis in axes))

    def expand(self, shape: Sequence[int]) -> "Value":
        return self if tuple(shape) == self.shape else self.tape.step("Expand", [self, integers(shape)], shape)

    def split(self, sizes: Sequence[int], axis: int) -> list["Value"]:
        if len(sizes) == 1:
            return [self]
        shapes = [resized(self.shape, axis, size) for size in sizes]
        return self.tape.record("Split", [self, integers(sizes)], shapes, {"axis": axis})

    def take(self, positions: np.ndarray, axis: int) -> "Value":
        first, count = int(positions[0]), len(positions)
        if np.array_equal(positions, np.arange(first, first + count)):
            sizes = [size for size in (first, count, self.shape[axis] - first - count) if size]
            return self.split(sizes, axis)[first > 0]
        return self.tape.step("Gather", [self, integers(positions)], resized(self.shape, axis, count), axis=axis)


@dataclass(frozen=True, slots=True)
class Step:
    operator: str
    inputs: list[Any]
    outputs: list[Value]
    attributes: dict[str, Any]
    """ONNX's; or "kernel", the function that does the step instead."""


class Tape:
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def record(
        self, operator: str, inputs: list[Any], shapes: Sequence[Sequence[int]], attributes: dict[str, Any]
    ) -> list[Value]:
        outputs = [Value(self, f"v{len(self.steps)}_{at}", tuple(shape)) for at, shape in enumerate(shapes)]
        self.steps.append(Step(operator, inputs, outputs, attributes))
        return outputs

    def step(self, operator: str, inputs: list[Any], shape: Sequence[int], **attributes: Any) -> Value:
        return self.record(operator, inputs, [shape], attributes)[0]

    def elementwise(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        inputs = [floats(operand) for operand in operands]
        return self.step(operator, inputs, np.broadcast_shapes(*(each.shape for each in inputs)), **attributes)

    def product(self, left: Any, right: Any) -> Value:
        """Of matrices, or stacks of them."""
        shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
        return self.step("MatMul", [floats(left), floats(right)], shape)

    def concat(self, parts: Sequence[Any], axis: int) -> Value:
        kept = [floats(part) for part in parts if part.shape[axis]]
        if len(kept) == 1:
            return kept[0]
        shape = resized(kept[0].shape, axis, sum(part.shape[axis] for part in kept))
        return self.step("Concat", kept, shape, axis=axis)


def floats(operand: Any) -> Any:
    return operand if isinstance(operand, Value) else np.asarray(operand, np.float32)


def integers(values: Any) -> np.ndarray:
    return np.asarray(values, np.int64)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
