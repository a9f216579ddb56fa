"""Which kernels each command calls, in order and with what types. Run as a program, it compiles a command's.

`make plans` records them in plans.json. A plan that is out of date costs time and nothing else: a command compiles
whatever it finds missing.
"""

import gc
import json
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from stlwatch.jit.cache import compiling_alone, is_being_compiled
from stlwatch.jit.signatures import signature_of

PLANS = Path(__file__).with_name("plans.json")
MESSY = "messy readings"
"""The plan of the kernels that only readings off the period need. It follows that of a command that reads any."""
AWAITED = ".awaited"
NEXT_FEW = 4


@cache
def _recorded() -> dict[str, Any]:
    return json.loads(PLANS.read_text())


def plan_of(command: str) -> list[str]:
    return _recorded()["commands"].get(command, [])


def _whole_plan(command: str) -> list[str]:
    return plan_of(command) + (plan_of(MESSY) if command != "demo" else [])


def is_plan_compiled(command: str) -> bool:
    return not any(True for name in _whole_plan(command) for _ in _missing(name))


def compile_plan(command: str) -> None:
    # The largest of the early kernels would otherwise hold the command up when it is nearly ready to work.
    if largest := _recorded()["largest"].get(command):
        _compile(largest)
    left = _whole_plan(command)
    while left:
        # The kernels that the command has passed over are left until last.
        reached = max((place + 1 for place, name in enumerate(left) if is_being_compiled(name + AWAITED)), default=0)
        name, *left = left[reached:] + left[:reached]
        if not is_being_compiled(name):
            _compile(name)


@contextmanager
def awaiting(command: str, name: str) -> Iterator[None]:
    """Tells the second process where the command is. While that process compiles this kernel, this one takes others.

    It takes the next few, and then those at the plan's end, which are small, so that it is soon free again.
    """
    with compiling_alone(name + AWAITED):
        plan = plan_of(command)
        later = plan[plan.index(name) + 1 :] if name in plan else []
        for other in later[:NEXT_FEW] + later[NEXT_FEW:][::-1]:
            if not is_being_compiled(name):
                break
            if not is_being_compiled(other):
                _compile(other)
        yield


def _compile(name: str) -> None:
    for kernel, signature in _missing(name):
        # Only an outdated signature fails here alone. Any other fault shows when the kernel is called.
        with suppress(Exception):
            kernel.compile(signature)


def _missing(name: str) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    with suppress(ImportError, AttributeError):
        kernel = pkgutil.resolve_name(name)
        for signature in map(signature_of, _recorded()["signatures"][name]):
            if not kernel.is_compiled(signature):
                yield kernel, signature


if __name__ == "__main__":
    gc.disable()
    compile_plan(sys.argv[1])
