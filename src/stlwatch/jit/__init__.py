"""Compiling with numba: `@kernel` for what Python calls, and `@helper` for what only kernels call.

Each takes the options of `numba.njit`. numba is imported only when one is used, so that commands start quickly.
"""

from collections.abc import Callable
from functools import partial
from typing import Any


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compiled at its first call, and then kept on disk. Other kernels may call it too."""
    from stlwatch.jit.functions import Kernel

    return Kernel(function, options) if function else partial(kernel, **options)


def helper(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compiled into the kernels that call it. Called from Python, it runs as plain Python."""
    from stlwatch.jit.functions import Helper

    return Helper(function, options) if function else partial(helper, **options)
