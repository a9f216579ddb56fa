"""What users give as recordings: files, folders, globs and data in memory, one or several."""

import glob
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.batches import Piece
from stlwatch.monitor.inputs.dataframes import frame_of, row_times
from stlwatch.monitor.inputs.fields import ONLY_STREAM
from stlwatch.monitor.inputs.formats.files import Source, Table, format_suffix, name_of
from stlwatch.monitor.inputs.read import Findings, read_trace
from stlwatch.system import System

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".daa")
"""Those of the files in a folder that are recordings."""


class Recordings:
    def __init__(self, given: Any) -> None:
        self.findings, self._left_out = Findings(), list[str]()
        # A list of rows of numbers is one array.
        is_several = isinstance(given, list | tuple) and not (given and _is_row(given[0]))
        parts = [part for each in (given if is_several else [given]) for part in self._expanded(each)]
        if not parts:
            raise InputError("give at least one recording")
        self.paths = [part for part in parts if isinstance(part, Path)]
        root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in self.paths] or ["."])
        self._parts = {
            os.path.relpath(part, root) if isinstance(part, Path) else f"recording {number}": part
            for number, part in enumerate(parts, 1)
        }

    def sources(self, system: System) -> Iterator[Source]:
        for name, part in self._parts.items():
            if not isinstance(part, Path):
                frame = frame_of(part, [signal.name for signal in system.signals])
                times = row_times(frame, system)
                part = Table(name, frame if times is None else frame.with_columns(times))
            yield part

    def pieces(self, system: System) -> Iterator[Piece]:
        """The first is read now, so that a bad file fails before other work. `findings` are whole after the last."""
        pieces = self._pieces(system)
        return chain([first] if (first := next(pieces, None)) else [], pieces)

    def _pieces(self, system: System) -> Iterator[Piece]:
        count, units = len(self._parts), dict[str, str]()
        self.findings = whole = Findings(list(self._left_out))
        for done, (name, source) in enumerate(zip(self._parts, self.sources(system), strict=True)):
            findings, is_empty = Findings(), isinstance(source, Path)
            for batch, share in read_trace(source, system, units, findings):
                names = [name if own == ONLY_STREAM else f"{name}/{own}" for own in batch.names]
                yield (replace(batch, names=names) if count > 1 else batch), (done + share) / count
                is_empty = False
            if is_empty:
                raise InputError("; ".join([f"{name_of(source)} has no records that give a sample", *findings.notes]))
            whole.notes += [f"{name}: {note}" if count > 1 else note for note in findings.notes]

    def _expanded(self, given: Any) -> list[Any]:
        if not isinstance(given, str | os.PathLike):
            return [given]
        path = Path(given).expanduser()
        if not path.is_dir():
            if path.exists() or not glob.has_magic(str(path)):
                return [path]
            found = [file for match in sorted(glob.glob(str(path), recursive=True)) for file in self._expanded(match)]
        else:
            files = [path / name for name in sorted(glob.glob("**", root_dir=path, recursive=True))]
            found = [file for file in files if format_suffix(file) in SUFFIXES and file.is_file()]
            if others := [file.name for file in files if format_suffix(file) not in SUFFIXES and file.is_file()]:
                self._left_out.append(
                    f"left out of {path}, by their names: {', '.join(others[:5])}{', ...' * (len(others) > 5)}"
                )
        if not found:
            raise InputError(f"{path} has no file of a recording; in a folder, those are {', '.join(SUFFIXES)}")
        return found


def _is_row(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, list | tuple) and np.ndim(value[:1]) < 2)
