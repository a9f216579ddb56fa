"""While a command waits for one kernel, a second process compiles those that the command will need next."""

import gc
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

Display = Callable[[], AbstractContextManager[object]]
LONG_RUNNING = {"serve"}
"""These must not stop for a kernel later, so the rest are compiled even if all that they have met so far is ready."""


@dataclass(slots=True)
class _Command:
    name: str
    display: Display
    is_checked: bool = False
    compiler: subprocess.Popen[bytes] | None = None

    def start_compiler(self) -> None:
        if self.compiler is None:
            # Without -P, a file in the user's folder could stand in for a library.
            arguments, nothing = [sys.executable, "-P", "-m", "stlwatch.jit.plans", self.name], subprocess.DEVNULL
            with suppress(OSError):
                self.compiler = subprocess.Popen(arguments, stdin=nothing, stdout=nothing, stderr=nothing)


_running: _Command | None = None


@contextmanager
def compiling_ahead(command: str, display: Display = nullcontext) -> Iterator[None]:
    """Around a command. `display` is entered whenever the command waits for a kernel."""
    global _running
    _running = running = _Command(command, display)
    try:
        yield
    finally:
        _running = None
        if running.compiler:
            running.compiler.kill()
            running.compiler.wait()


@contextmanager
def first_call(kernel: Any, signature: tuple[Any, ...]) -> Iterator[None]:
    """Around loading or compiling a kernel."""
    from stlwatch.jit import plans

    command = _running
    if command and not kernel.is_compiled(signature):
        if plans.plan_of(command.name):
            command.start_compiler()
        uncollected = nullcontext() if command.name in LONG_RUNNING else _uncollected()
        with uncollected, command.display(), plans.awaiting(command.name, kernel.name):
            yield
        return
    if command and command.name in LONG_RUNNING and not command.is_checked:
        command.is_checked = True
        if not plans.is_plan_compiled(command.name):
            command.start_compiler()
    yield


@contextmanager
def _uncollected() -> Iterator[None]:
    """A command that ends soon need not spend half a second on the compiler's garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
