"""Nested data and arrays as one zip: a JSON tree, with each array in a .npy file. Nothing is pickled."""

import io
import json
import math
import zipfile
from dataclasses import fields, is_dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from pydantic import BaseModel

TREE = "contents.json"
ARRAY = "$array"
MAX_HEADER_BYTES = 1024
PIECE_BYTES = 1 << 18
# zipfile raises RuntimeError for an encrypted member, and json for deep nesting. NumPy tokenizes a bad header.
UNREADABLE = (
    zipfile.BadZipFile,
    LookupError,
    ValueError,
    TypeError,
    EOFError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
)


def to_bytes(data: dict[str, Any]) -> bytes:
    """Equal data gives equal bytes."""
    write(data, buffer := io.BytesIO())
    return buffer.getvalue()


def write(data: dict[str, Any], file: Any) -> None:
    """The file need not be able to seek."""
    with zipfile.ZipFile(file, "w") as archive:

        def plain(value: Any) -> dict[str, Any]:
            if isinstance(value, BaseModel):
                return value.model_dump(mode="json")
            if is_dataclass(value):
                return {each.name: getattr(value, each.name) for each in fields(value)}
            name = f"{len(archive.namelist())}.npy"
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                _write_array(member, np.ascontiguousarray(value))
            return {ARRAY: name}

        archive.writestr(zipfile.ZipInfo(TREE), json.dumps(data, default=plain))


def from_bytes(packed: bytes) -> dict[str, Any]:
    """Raises one of UNREADABLE if it is damaged. Its arrays never take more memory than `packed` does."""
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        members = archive.infolist()
        if any(each.compress_type for each in members) or sum(each.file_size for each in members) > len(packed):
            raise ValueError("it is compressed")
        unread = {each.filename: each for each in members}

        def fetch(node: dict[str, Any]) -> Any:
            if not isinstance(node.get(ARRAY), str):
                return node
            entry = unread.pop(node[ARRAY])
            with archive.open(entry) as member:
                return _read_array(member, entry.file_size)

        return json.loads(archive.read(TREE), object_hook=fetch)


def _write_array(member: IO[bytes], array: np.ndarray) -> None:
    """NumPy would copy it first, in pieces so large that other threads wait for Python's lock."""
    np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(array))
    data = array.reshape(-1).view(np.uint8).data
    for start in range(0, len(data), PIECE_BYTES):
        member.write(data[start : start + PIECE_BYTES])


def _read_array(member: IO[bytes], size: int) -> np.ndarray:
    """NumPy would allocate whatever the header asks for."""
    if np.lib.format.read_magic(member) != (1, 0):
        raise ValueError("an array has an unknown format")
    shape, _, kind = np.lib.format.read_array_header_1_0(member, max_header_size=MAX_HEADER_BYTES)
    claimed = math.prod(shape) * kind.itemsize
    if claimed != size - member.tell() or not kind.itemsize or not all(0 <= length < 1 << 31 for length in shape):
        raise ValueError(f"an array of {size:,} bytes claims the shape {shape}")
    member.seek(0)
    return np.lib.format.read_array(member, allow_pickle=False)
