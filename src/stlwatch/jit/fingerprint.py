"""A hash of all that a kernel's machine code is made from. numba's own looks only at the kernel's file."""

import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

LIBRARIES = {"builtins", "llvmlite", "math", "numba", "numpy"}
"""Their versions stand for their code."""


def fingerprint(kernel: Any) -> str:
    """It covers all functions that it reaches, with their options and the constants that they read."""
    return hashlib.sha256(b"|".join(_parts(kernel, set()))).hexdigest()


def _parts(value: Any, seen: set[FunctionType]) -> Iterator[bytes]:
    if isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    elif isinstance(value, tuple):
        for item in value:
            yield from _parts(item, seen)
    elif isinstance(value, CodeType):
        yield value.co_code
        yield from _parts((value.co_names, value.co_consts), seen)
    elif isinstance(value, int | float | str | np.generic | np.dtype | None):
        yield repr(value).encode()
    elif isinstance(value, Dispatcher):
        options = sorted(
            (name, sorted(given) if isinstance(given, set) else given) for name, given in value.targetoptions.items()
        )
        yield repr(options).encode()
        yield from _function_parts(value.py_func, seen)
    elif callable(value) and _is_ours(module := getattr(value, "__module__", None) or "builtins"):
        # What a class or an intrinsic compiles to may be anywhere in its file.
        yield _source_hash(module)
        if isinstance(value, FunctionType):
            yield from _function_parts(value, seen)


def _function_parts(function: FunctionType, seen: set[FunctionType]) -> Iterator[bytes]:
    yield function.__qualname__.encode()
    if function not in seen:
        seen.add(function)
        yield from _parts((function.__code__, *_read_by(function)), seen)


def _read_by(function: FunctionType) -> Iterator[Any]:
    names = list(_names(function.__code__))
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if isinstance(value, ModuleType) and _is_ours(value.__name__):
            yield from (vars(value)[name] for name in names if name in vars(value))
        elif not isinstance(value, ModuleType):
            yield value
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    yield from function.__defaults__ or ()


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] not in LIBRARIES


@cache
def _source_hash(module: str) -> bytes:
    file = getattr(sys.modules.get(module), "__file__", None)
    return hashlib.sha256(Path(file).read_bytes() if file else b"").digest()
