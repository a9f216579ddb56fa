"""Compiling with numba: `@kernel` for what Python calls, and `@helper` for what only kernels call."""

from stlwatch.jit.decorators import helper, kernel

__all__ = ["helper", "kernel"]
