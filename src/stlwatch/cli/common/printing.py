"""Writing to a terminal."""

import json
import sys

from stlwatch.api.lines import Fields, counted, escaped, event_lines, explanation_lines, status_lines, what_happened
from stlwatch.cli.common.progress import progress_bar

__all__ = [
    "Fields", "counted", "escaped", "event_lines", "explanation_lines", "progress_bar", "say", "say_json",
    "status_lines", "what_happened",
]  # fmt: skip


def say(*lines: str, to_error: bool = False) -> None:
    for line in lines:
        print(escaped(line), file=sys.stderr if to_error else sys.stdout, flush=True)


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2))
