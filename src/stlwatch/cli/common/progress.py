"""Progress on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress

_bars: list["Progress"] = []
_kernels = count(1)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    from rich.progress import BarColumn, TaskProgressColumn, TimeElapsedColumn

    bar = _display(BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    task = bar.add_task(label, total=1.0)

    def advance(share: float) -> None:
        # Shown only once there is progress, so that bad input gives one line and nothing else.
        bar.start()
        bar.update(task, completed=share)

    _bars.append(bar)
    try:
        yield advance
    finally:
        _bars.remove(bar)
        if bar.live.is_started:
            bar.stop()


@contextmanager
def compiling() -> Iterator[None]:
    """On a terminal, a line that stays while a kernel is compiled. It goes under any bar that is showing."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.progress import SpinnerColumn

    showing = [bar for bar in _bars if bar.live.is_started]
    bar = showing[-1] if showing else _display(SpinnerColumn(), transient=True, redirect_stdout=False)
    task = bar.add_task(f"Compiling for this machine, once: part {next(_kernels)}", total=None)
    bar.start()
    try:
        yield
    finally:
        bar.remove_task(task)
        if not showing:
            bar.stop()


def _display(*columns: Any, **options: Any) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    return Progress(TextColumn("{task.description}", markup=False), *columns, console=Console(stderr=True), **options)
