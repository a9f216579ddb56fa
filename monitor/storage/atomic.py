"""Files that take the place of an earlier one only when they are complete."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from stlwatch.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """After an error or Ctrl-C the earlier file is as it was. A link stays a link, and permissions are kept."""
    if path.exists() and not path.is_file():
        # A pipe or a device, such as /dev/null, has nothing to keep and must not be replaced.
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    partial = target.with_name(f".{target.name[:100]}.{os.getpid()}.partial")
    try:
        file = partial.open("wb")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    try:
        with file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
