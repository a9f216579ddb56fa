"""Nested plain data and arrays as one zip: a JSON tree, with each array in a .npy file. Nothing is pickled."""

import io
import json
import zipfile
from typing import Any

import numpy as np

TREE = "contents.json"
ARRAY = "$array"
UNREADABLE = (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError)


def to_bytes(data: dict[str, Any]) -> bytes:
    """Equal data gives equal bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def set_aside(array: np.ndarray) -> dict[str, str]:
            name = f"{len(archive.namelist())}.npy"
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), allow_pickle=False)
            return {ARRAY: name}

        archive.writestr(zipfile.ZipInfo(TREE), json.dumps(data, default=set_aside))
    return buffer.getvalue()


def from_bytes(packed: bytes) -> dict[str, Any]:
    """Raises one of UNREADABLE if it is damaged."""
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:

        def fetch(node: dict[str, Any]) -> Any:
            if not isinstance(node.get(ARRAY), str):
                return node
            with archive.open(node[ARRAY]) as member:
                return np.lib.format.read_array(member, allow_pickle=False)

        return json.loads(archive.read(TREE), object_hook=fetch)
