"""Standard input and named pipes, opened more than once."""

import io
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

from stlwatch.errors import InputError

PIPE_BYTES_KEPT = 128 << 20


class _Pipe:
    """A pipe can be read only once, so its opening is copied aside: a command may look at it, then read it all."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.taken, self.kept, self.most_kept = stream, 0, 0, float(PIPE_BYTES_KEPT)
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115

    def read(self, position: int, size: int) -> bytes:
        if position < self.kept:
            self._copy.seek(position)
            return self._copy.read(min(size, self.kept - position))
        if position < self.taken:
            raise InputError("a pipe this long cannot be read twice; save it as a file")
        data = self.stream.read(size)
        if self.kept == self.taken < self.most_kept:
            self._copy.seek(self.kept)
            self.kept += self._copy.write(data)
        self.taken += len(data)
        return data


class _PipeReader(io.RawIOBase):
    def __init__(self, pipe: _Pipe) -> None:
        self._pipe, self._position = pipe, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pipe.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


_pipes: dict[object, _Pipe] = {}


def _pipe(path: Path) -> _Pipe | None:
    if str(path) == "-":
        key: object = sys.stdin.buffer
    elif path.is_fifo() or path.is_char_device():
        key = (path.stat().st_ino, str(path))
    else:
        return None
    if key not in _pipes:
        _pipes[key] = _Pipe(sys.stdin.buffer if str(path) == "-" else path.open("rb"))
    return _pipes[key]


def will_read_twice(path: object) -> None:
    """All of a pipe is then copied to a temporary file as it is read."""
    if isinstance(path, Path) and (pipe := _pipe(path)):
        pipe.most_kept = float("inf")


def open_pipe(path: Path) -> io.BufferedReader | None:
    """From its start, however much has been read. None if the path is a plain file."""
    return io.BufferedReader(_PipeReader(pipe)) if (pipe := _pipe(path)) else None
