"""Writing to a terminal."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stlwatch.api.lines import Fields, counted, escaped, event_lines, explanation_lines, status_lines, what_happened

__all__ = [
    "Fields", "counted", "escaped", "event_lines", "explanation_lines", "progress_bar", "say", "say_json",
    "status_lines", "what_happened",
]  # fmt: skip


def say(*lines: str, to_error: bool = False) -> None:
    for line in lines:
        print(escaped(line), file=sys.stderr if to_error else sys.stdout, flush=True)


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    bar = Progress(*columns, console=Console(stderr=True))
    task = bar.add_task(label, total=1.0)

    def advance(share: float) -> None:
        # Shown only once there is progress, so that bad input gives one line and nothing else.
        bar.start()
        bar.update(task, completed=share)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
