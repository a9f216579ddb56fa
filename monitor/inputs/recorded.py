"""The decisions that a trace records, where there is no system to list them."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import Fields, plain_name
from stlwatch.monitor.inputs.formats.columns import texts
from stlwatch.monitor.inputs.formats.files import opened
from stlwatch.monitor.inputs.formats.pipes import will_read_twice
from stlwatch.monitor.inputs.formats.readers import Reader
from stlwatch.monitor.inputs.layouts.long import long_roles
from stlwatch.monitor.inputs.layouts.wide import matched_reader
from stlwatch.system import System

MOST_DECISIONS = 1000


def recorded_decisions(path: Path, system: System, renamed: Mapping[str, str]) -> list[str]:
    will_read_twice(path)
    fields = Fields(system, renamed)
    names: set[str] = set()
    with opened(path) as file:
        reader, found = matched_reader(
            file, fields, lambda labels, found: "decision" in found or bool(long_roles(labels, found))
        )
        for text in decision_texts(reader, fields, found):
            names.add(text)
            if len(names) > MOST_DECISIONS:
                label = fields.sources["decision"]
                raise InputError(f'{reader.place}: "{label}" has over {MOST_DECISIONS:,} values; read it as a signal')
    if not names and "decision" not in found:
        raise fields.no_column(reader.place, ["decision"], reader.labels)
    return sorted(names)


def decision_texts(reader: Reader, fields: Fields, found: Mapping[str, str]) -> Iterator[str]:
    """From their column, or else from a long trace's readings. Each comes once for a piece of the file."""
    if "decision" in found:
        labels = [found["decision"]]
    elif roles := long_roles(reader.labels, found):
        labels = [roles["value"], roles["name"]]
    else:
        return
    wanted = [reader.labels.index(label) for label in labels]
    for cells in reader.cells(wanted):
        said, *names = (texts(cells.columns[at]) for at in wanted)
        if names:
            source = plain_name(fields.sources["decision"])
            spellings = [name for name in names[0].drop_nulls().unique() if plain_name(name) == source]
            said = said.filter(names[0].is_in(spellings))
        yield from said.drop_nulls().unique(maintain_order=True)
