"""The types of a kernel's arguments as text, such as `float64[:, ::1]`."""

from collections.abc import Iterable
from typing import Any

from numba import types


def describe(signature: Iterable[Any]) -> list[Any]:
    return [_described(argument) for argument in signature]


def _described(argument: Any) -> Any:
    if isinstance(argument, types.BaseNamedTuple):
        named = argument.instance_class
        return {f"{named.__module__}:{named.__name__}": dict(zip(argument.fields, describe(argument), strict=True))}
    return str(argument)
