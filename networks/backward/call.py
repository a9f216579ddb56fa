"""One node of a user's model, as a lowering sees it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.networks.backward.tape import Shape, Value


class NoRuleError(ModelError):
    """The model runs, but its gradients cannot be had."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}; use the method lime or shap, which need no gradients")


@dataclass(frozen=True, slots=True)
class Call:
    operator: str
    inputs: list[Any]
    """Each a Value, a constant array, or None if it is left out."""
    attributes: dict[str, Any]
    shapes: list[Shape]
    """Of the outputs."""
    opset: int

    @property
    def x(self) -> Value:
        """The first input, for operators whose others must be constants."""
        if not isinstance(self.inputs[0], Value) or any(isinstance(each, Value) for each in self.inputs[1:]):
            raise self.refusal("with weights or positions that depend on the window")
        return self.inputs[0]

    @property
    def rank(self) -> int:
        return len(self.inputs[0].shape)

    def get(self, name: str, default: Any = None, position: int | None = None) -> Any:
        """An attribute, which later opsets may have moved to the input at `position`."""
        if position is not None and position < len(self.inputs) and self.inputs[position] is not None:
            return self.inputs[position]
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def axes(self, name: str, default: Any, position: int | None = None) -> list[int]:
        return [int(axis) % self.rank for axis in np.ravel(self.get(name, default, position))]

    def refusal(self, detail: str = "") -> NoRuleError:
        return NoRuleError(f"there is no gradient rule for the operator {self.operator} {detail}".rstrip())
