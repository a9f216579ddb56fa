"""What the two decorators make of a function."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from stlwatch.jit import ahead
from stlwatch.jit.cache import KernelCache, compiling_alone
from stlwatch.jit.linking import in_one_piece


class _Function(CPUDispatcher):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions={"nopython": True, "no_cfunc_wrapper": True} | options)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Left to itself, numba compiles a function again for each constant that a kernel passes to it."""
        constants = (types.IntegerLiteral, types.BooleanLiteral)
        return super().get_call_template([arg.literal_type if isinstance(arg, constants) else arg for arg in args], kws)


class Helper(_Function):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, options | {"no_cpython_wrapper": True})

    def __call__(self, *args: Any) -> Any:
        return self.py_func(*args)


class Kernel(_Function):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, options)
        self.name = f"{function.__module__}:{function.__name__}"
        self._cache = KernelCache(self)

    def is_compiled(self, signature: Any) -> bool:
        return signature in self.overloads or self._cache.file(signature, self.targetctx).exists()

    def compile(self, signature: Any) -> Any:
        if self.is_compiled(signature):
            return super().compile(signature)
        # If another process was compiling it, then by the time that this one may, numba finds it in the cache.
        with global_compiler_lock, compiling_alone(self.name), in_one_piece(self.targetctx.codegen()):
            return super().compile(signature)

    def _compile_for_args(self, *args: Any) -> Any:
        """numba calls this when Python first passes arguments of these types."""
        with ahead.first_call(self, tuple(map(self.typeof_pyval, args))):
            return super()._compile_for_args(*args)
