"""What users give as recordings: files, folders, globs and data in memory, one or several."""

import glob
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from stlwatch.errors import InputError
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.inputs.batches import Piece
from stlwatch.monitor.inputs.dataframes import table_of
from stlwatch.monitor.inputs.fields import ONLY_STREAM
from stlwatch.monitor.inputs.formats.files import Source, format_suffix, name_of
from stlwatch.monitor.inputs.read import read_trace
from stlwatch.system import System, file_hashes

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".daa")
"""Those of the files in a folder that are recordings."""
Timed = Callable[[Batch, bool], Batch]


class Recordings:
    def __init__(self, given: Any) -> None:
        self.notes, self._left_out = list[str](), list[str]()
        """What was done to them. It is whole once they have been read."""
        # A list of rows of numbers is one array.
        is_several = isinstance(given, list | tuple) and not (given and _is_row(given[0]))
        parts = [part for each in (given if is_several else [given]) for part in self._expanded(each)]
        if not parts:
            raise InputError("give at least one recording")
        self.paths = [part for part in parts if isinstance(part, Path)]
        root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in self.paths] or ["."])
        self.parts = {
            os.path.relpath(part, root) if isinstance(part, Path) else f"recording {number}": part
            for number, part in enumerate(parts, 1)
        }

    def source(self, system: System, name: str | None = None) -> Source:
        """The first, unless it is named."""
        part = self.parts[name := name or next(iter(self.parts))]
        return part if isinstance(part, Path) else table_of(name, part, system)

    def hashes(self) -> dict[str, str]:
        """By name, of those that are plain files."""
        files = {name: part for name, part in self.parts.items() if isinstance(part, Path) and part.is_file()}
        return {name: file_hashes([file])[file.name] for name, file in files.items()}

    def pieces(self, system: System, timed: Timed = lambda batch, has_times: batch) -> Iterator[Piece]:
        """The first is read now, so that a bad file fails before other work. `timed` may move a batch's times."""
        pieces = self._pieces(system, timed)
        return chain([first] if (first := next(pieces, None)) else [], pieces)

    def _pieces(self, system: System, timed: Timed) -> Iterator[Piece]:
        count, units, self.notes = len(self.parts), dict[str, str](), list(self._left_out)
        for done, name in enumerate(self.parts):
            source, notes, batch = self.source(system, name), list[str](), None
            for batch, share in read_trace(source, system, notes, units):
                names = [name if own == ONLY_STREAM else f"{name}/{own}" for own in batch.names]
                named = replace(batch, names=names) if count > 1 else batch
                yield timed(named, isinstance(source, Path) or source.has_times), (done + share) / count
            if batch is None and isinstance(source, Path):
                raise InputError("; ".join([f"{name_of(source)} has no records that give a sample", *notes]))
            self.notes += [f"{name}: {note}" if count > 1 else note for note in notes]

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
