"""The types of a kernel's arguments as JSON, and back. An array is a list: its items, its dimensions and its order."""

import ast
import pkgutil
from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.np.numpy_support import as_dtype

READ_ONLY = "read-only"


def describe(signature: Iterable[Any]) -> list[Any]:
    return [_described(argument) for argument in signature]


def signature_of(described: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(map(_type_of, described))


def _described(argument: Any) -> Any:
    if isinstance(argument, types.BaseNamedTuple):
        named = argument.instance_class
        return {f"{named.__module__}:{named.__name__}": dict(zip(argument.fields, describe(argument), strict=True))}
    if isinstance(argument, types.BaseTuple):
        return {"tuple": describe(argument)}
    if isinstance(argument, types.Array):
        return [str(as_dtype(argument.dtype)), argument.ndim, argument.layout] + [READ_ONLY] * (not argument.mutable)
    return str(argument)


def _type_of(described: Any) -> Any:
    if isinstance(described, dict):
        ((name, items),) = described.items()
        if name == "tuple":
            return types.Tuple(signature_of(items))
        return types.BaseTuple.from_types(signature_of(items.values()), pkgutil.resolve_name(name))
    if isinstance(described, list):
        items, dimensions, order, *flags = described
        dtype = np.dtype(ast.literal_eval(items) if items[0] in "[{" else items)
        return types.Array(from_dtype(dtype), dimensions, order, readonly=READ_ONLY in flags)
    return types.boolean if described == "bool" else getattr(types, described)
