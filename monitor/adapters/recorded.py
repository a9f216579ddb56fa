"""The decisions that a trace records, for a formula that comes with no system to list them."""

from collections.abc import Mapping
from pathlib import Path

from stlwatch.errors import InputError
from stlwatch.monitor.adapters.cells import texts
from stlwatch.monitor.adapters.fields import Fields
from stlwatch.monitor.adapters.files import opened, will_read_twice
from stlwatch.monitor.adapters.layouts import with_one_time
from stlwatch.monitor.adapters.sheets import sheet_of
from stlwatch.simulators.system import System

MOST_DECISIONS = 1000


def recorded_decisions(path: Path, system: System, renamed: Mapping[str, str]) -> list[str]:
    will_read_twice(path)
    fields = Fields(system, renamed)
    names: set[str] = set()
    with opened(path) as file:
        sheet = sheet_of(file, lambda labels: "decision" in _match(fields, labels))
        if (label := _match(fields, sheet.labels).get("decision")) is None:
            raise fields.no_column(sheet.place, ["decision"], sheet.labels)
        for cells in sheet.cells([column := sheet.labels.index(label)]):
            names.update(texts(cells.columns[column]).drop_nulls().unique())
            if len(names) > MOST_DECISIONS:
                raise InputError(f'{sheet.place}: "{label}" has over {MOST_DECISIONS:,} values; read it as a signal')
    return sorted(names)


def _match(fields: Fields, labels: list[str]) -> dict[str, str]:
    return fields.match(with_one_time(labels))
