"""Events as a table, JSON or CSV. Each is written as it comes, so that any number fit in memory."""

import csv
import json
import sys
import textwrap
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any, get_args, get_type_hints

from stlwatch.cli.common.printing import Fields, escaped, say, what_happened
from stlwatch.times import time_text

WIDEST_COLUMN = 32
FORMULA_STARTS = ("=", "+", "-", "@")


def as_table(events: Iterable[Fields], measured: int) -> None:
    """Columns are as wide as the first `measured` events need."""
    rows = map(_row, events)
    head = [(["time", "type", "stream"], ["what happened"]), *islice(rows, measured)]
    if len(head) == 1 and measured:
        say("no events")
        return
    widths = [min(WIDEST_COLUMN, max(len(cells[at]) for cells, _ in head)) for at in range(3)]
    for cells, (first, *rest) in chain(head, rows):
        say("  ".join([*map(str.ljust, cells, widths), first]), *(" " * (sum(widths) + 6) + line for line in rest))


def as_json_list(events: Iterable[Fields]) -> None:
    opening = "["
    for event in events:
        print(opening, textwrap.indent(json.dumps(event, indent=2), "  "), sep="\n", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def as_json_lines(events: Iterable[Fields]) -> None:
    for event in events:
        print(json.dumps(event), flush=True)


def as_csv(events: Iterable[Fields], kind: str | None) -> None:
    """The columns are the fields of that type of event, or of all types."""
    from stlwatch.monitor.core.events import EVENT_TYPES, Event

    shapes = [shape for name, shape in zip(EVENT_TYPES, get_args(Event), strict=True) if name == kind or not kind]
    names = (name for shape in shapes for name in get_type_hints(shape))
    columns = list(dict.fromkeys(["type", "id", "stream", "time", *names]))
    # All text is quoted, so that no other separator can split a formula out of it.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(columns)
    for event in events:
        writer.writerow([_cell(event.get(column)) for column in columns])
        sys.stdout.flush()


def _row(event: Fields) -> tuple[list[str], list[str]]:
    cells = [time_text(event["time"]), event["type"], "fleet" if event["stream"] is None else event["stream"]]
    return cells, what_happened(event)


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict | bool):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = escaped(value)
    # A spreadsheet would run it.
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
