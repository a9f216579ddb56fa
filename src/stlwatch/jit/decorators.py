"""The two decorators. Each takes the options of `numba.njit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import types
from numba.core.registry import CPUDispatcher

from stlwatch.jit.cache import KernelCache


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compiled at its first call, and then kept on disk. Other kernels may call it too."""
    if function is None:
        return partial(kernel, **options)
    compiled = _Function(function, options)
    compiled._cache = KernelCache(compiled)
    return compiled


def helper(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compiled into the kernels that call it. Called from Python, it runs as plain Python."""
    if function is None:
        return partial(helper, **options)
    return _Helper(function, options | {"no_cpython_wrapper": True})


class _Function(CPUDispatcher):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions={"nopython": True, "no_cfunc_wrapper": True} | options)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Left to itself, numba compiles a function again for each constant that a kernel passes to it."""
        constants = (types.IntegerLiteral, types.BooleanLiteral)
        return super().get_call_template([arg.literal_type if isinstance(arg, constants) else arg for arg in args], kws)


class _Helper(_Function):
    def __call__(self, *args: Any) -> Any:
        return self.py_func(*args)
