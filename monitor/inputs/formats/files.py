"""Files as bytes: plain, gzipped or piped, a run of whole lines at a time."""

import codecs
import gzip
import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.formats.pipes import open_pipe, will_read_twice

PIECE_BYTES = 10 << 20
LONGEST_LINE_BYTES = 64 << 20
LINES_IN_A_CELL = 100


@dataclass(frozen=True, slots=True)
class Lines:
    text: bytes
    """Each line ends in a newline."""
    place: str
    first: int
    share: float
    """Of the file, read with these lines."""

    def where(self, index: int) -> str:
        return f"{self.place}:{self.first + index}"


@dataclass(frozen=True, slots=True)
class Table:
    """A recording in memory, which is read as a file is."""

    place: str
    frame: pl.DataFrame
    has_times: bool


Source = Path | Table


def count_lines(text: bytes) -> int:
    """Several times quicker than bytes.count, and the engine's thread runs meanwhile."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def name_of(path: Source) -> str:
    return path.place if isinstance(path, Table) else "stdin" if str(path) == "-" else str(path)


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


class File:
    """An open file, unpacked if it is gzipped."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.place, self._path, self._stack = name_of(path), path, stack
        pipe = open_pipe(path)
        self._raw: Any = pipe or path.open("rb")
        stack.enter_context(self._raw)
        self._size = 0 if pipe else os.fstat(self._raw.fileno()).st_size
        self._bytes: Any = self._raw
        self.suffix = format_suffix(path)
        if self._raw.peek(2).startswith(b"\x1f\x8b"):
            self._bytes = io.BufferedReader(gzip.GzipFile(fileobj=self._raw))
        self.opening: bytes = self._bytes.peek(4096)[:4096].removeprefix(codecs.BOM_UTF8)

    def on_disk(self) -> Path:
        """For a format that is read from its end."""
        if self._size and self._bytes is self._raw:
            return self._path
        path = Path(self._stack.enter_context(tempfile.TemporaryDirectory()), "copy")
        will_read_twice(self._path)
        with path.open("wb") as copy:
            shutil.copyfileobj(self._bytes, copy)
        return path

    def lines(self, quoted_cells: bool = False) -> Iterator[Lines]:
        if b"\0" in self.opening[:64] and (self.opening[:64].count(b"\0") > 1 or self.opening.startswith(b"PK")):
            raise InputError(f"{self.place} is not UTF-8 text; unpack it, or save it as CSV or JSON Lines in UTF-8")
        line, share = 1, 0.0
        while text := self._bytes.read(PIECE_BYTES):
            text = self._to_line_end(text, line)
            if quoted_cells and b'"' in text and text.count(b'"') % 2:
                for _ in range(LINES_IN_A_CELL):
                    text += (more := self._to_line_end(b"", line + count_lines(text)))
                    if not more or more.count(b'"') % 2:
                        break
            if line == 1:
                text = text.removeprefix(codecs.BOM_UTF8)
            if b"\r" in text:
                text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            # A pipe's length is unknown, so each piece counts as a quarter of what is left.
            share = self._raw.tell() / self._size if self._size else share + (1 - share) / 4
            share = min(share, 0.999) if self._bytes.peek(1) else 1.0
            yield Lines(text if text.endswith(b"\n") else text + b"\n", self.place, line, share)
            line += count_lines(text)

    def _to_line_end(self, text: bytes, line: int) -> bytes:
        begun = len(text) - 1 - max(text.rfind(b"\n"), text.rfind(b"\r"))
        if b"\n" not in text and b"\r" in text[:-1]:
            # Lines that end in a carriage return alone, which readline does not know.
            rest = bytearray()
            while not rest.endswith((b"\r", b"\n")) and len(rest) < 1 << 20 and (more := self._bytes.read(1)):
                rest += more
            return text + rest
        rest = self._bytes.readline(LONGEST_LINE_BYTES + 1 - begun)
        if begun + len(rest) > LONGEST_LINE_BYTES:
            raise InputError(
                f"{self.place}:{line + count_lines(text)}: a line is over {LONGEST_LINE_BYTES >> 20} MB; "
                "put one record on each line"
            )
        return text + rest


@contextmanager
def opened(path: Source) -> Iterator[File | Table]:
    """`-` is standard input."""
    try:
        with ExitStack() as stack:
            yield path if isinstance(path, Table) else File(path, stack)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{name_of(path)}: the gzip data is cut short or damaged ({error})") from error
