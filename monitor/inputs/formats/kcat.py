"""Dumps made by `kcat -J`, which wraps each message in an envelope."""

import io
from itertools import islice
from typing import Any

import msgspec


class Envelope(msgspec.Struct, gc=False):
    topic: str
    offset: int
    payload: str | dict[str, Any] | None
    key: Any = None


_decode = msgspec.json.Decoder(Envelope).decode


def _opened(line: bytes) -> Envelope | None:
    try:
        return _decode(line)
    except (ValueError, RecursionError):
        return None


def is_dump(text: bytes) -> bool:
    return any(map(_opened, islice(io.BytesIO(text), 16)))


def unwrap(text: bytes) -> tuple[list[bytes | None], list[bytes | None], list[int]]:
    """Values, keys and line indices. A line that is no envelope stands for itself, so its fault gets named."""
    lines = text.split(b"\n")
    indices = [at for at, line in enumerate(lines) if line and not line.isspace()]
    values: list[bytes | None] = []
    keys: list[bytes | None] = []
    for at in indices:
        if (envelope := _opened(lines[at])) is None:
            values.append(lines[at])
            keys.append(None)
        else:
            payload, key = envelope.payload, envelope.key
            values.append(payload.encode() if type(payload) is str else msgspec.json.encode(payload))
            keys.append(None if key is None else str(key).encode())
    return values, keys, indices
