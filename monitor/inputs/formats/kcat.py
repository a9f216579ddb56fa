"""Dumps made by `kcat -J`, which wraps each message in an envelope."""

import io
from itertools import islice
from typing import Any

import msgspec

from stlwatch.monitor.inputs.formats.json_columns import Messages


class Envelope(msgspec.Struct, gc=False):
    topic: str
    offset: int
    payload: str | dict[str, Any] | None
    key: Any = None
    ts: int | None = None


_decode = msgspec.json.Decoder(Envelope).decode


def _opened(line: bytes) -> Envelope | None:
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        return None


def is_dump(text: bytes) -> bool:
    return any(map(_opened, islice(io.BytesIO(text), 16)))


def unwrap(text: bytes) -> tuple[Messages, list[int]]:
    """With each one's line. A line that is no envelope stands for itself, so its fault gets named."""
    lines = text.split(b"\n")
    indices = [at for at, line in enumerate(lines) if line and not line.isspace()]
    envelopes = [_opened(lines[at]) or Envelope("", 0, msgspec.Raw(lines[at])) for at in indices]  # type: ignore[arg-type]
    values = [
        each.payload.encode() if type(each.payload) is str else msgspec.json.encode(each.payload) for each in envelopes
    ]
    keys = [None if each.key is None else str(each.key).encode() for each in envelopes]
    return Messages.of(values, keys.__getitem__, lambda at: envelopes[at].ts), indices
