"""Compiled kernels on disk, in the folders that numba would choose: one file for each kernel and signature."""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from stlwatch.jit.fingerprint import fingerprint
from stlwatch.jit.signatures import describe

LONGEST_WAIT = 60.0
"""In seconds, for another process that compiles the same kernel."""


class KernelCache(NullCache):
    """Unlike numba's own it has no index, which two processes that compile at once can leave wrong."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self._name = f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}"

    def file(self, signature: Any, context: Any) -> Path:
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__
        target = repr((describe(signature), versions, context.codegen().magic_tuple(), numba.config.BOUNDSCHECK))
        return self._folder / f"{self._name}.{self._source}.{hashlib.sha256(target.encode()).hexdigest()[:16]}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = pickle.loads(self.file(signature, context).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        # Machine code needs only numba's allocator. The rest of the compiler takes 0.3 s to load.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *stored)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:
            raise TypeError(f"{self._name} reads a large global array, so it cannot be cached; pass that in")
        file = self.file(signature, compiled.target_context)
        partial = file.with_suffix(f".{uuid.uuid4().hex[:8]}")
        # On a full disk the kernel still runs, and the next process compiles it again.
        with suppress(OSError):
            for other in self._folder.glob(f"{self._name}.*"):
                if self._source not in other.name:
                    other.unlink(missing_ok=True)
            partial.write_bytes(dumps(compiled._reduce()))
            os.replace(partial, file)

    @cached_property
    def _folder(self) -> Path:
        return Path(FunctionCache(self._kernel.py_func).cache_path)

    @cached_property
    def _source(self) -> str:
        return fingerprint(self._kernel)[:16]


@contextmanager
def compiling_alone(name: str) -> Iterator[None]:
    """Waits for any other process that compiles this kernel. Without the lock, work is only done twice."""
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            held.enter_context(_lock(name).acquire(LONGEST_WAIT, poll_interval=0.01))
        yield


def is_being_compiled(name: str) -> bool:
    try:
        with _lock(name).acquire(blocking=False):
            return False
    except (OSError, NotImplementedError) as error:
        return isinstance(error, TimeoutError)


def _lock(name: str) -> Any:
    from filelock import FileLock

    return FileLock(_lock_folder() / f"{name.replace(':', '.')}.lock")


@cache
def _lock_folder() -> Path:
    return Path(FunctionCache(_lock).cache_path)
