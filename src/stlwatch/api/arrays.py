"""Arrays as users hand them over, in memory or as .npy files."""

from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import ArrayLike, DTypeLike, NDArray

from stlwatch.errors import InputError
from stlwatch.explainer.attribution.settings import NAMED_REFERENCES


def numbers(given: ArrayLike, name: str, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    try:
        if np.iscomplexobj(given):
            raise TypeError("these are complex")
        with np.errstate(over="ignore"):
            array = np.asarray(given, dtype=dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise InputError(f"{name}{place} is not a finite number; drop or fill that window")
    return array


def read_array(path: Path) -> NDArray[Any]:
    try:
        # Mapped, so that a header that claims more than the file holds costs no memory.
        array = open_memmap(path, "r")
    except (ValueError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        raise InputError(f"{path} is not a complete .npy array of numbers; write it with numpy.save") from error
    if array.dtype.kind not in "fiub":
        raise InputError(f"{path} holds {array.dtype}, not real numbers; save it after .astype(float)")
    return numbers(array, str(path), array.dtype)


def read_reference(text: str) -> str | NDArray[Any]:
    """A reference's name, or the window in the file that it names."""
    if text.casefold() in NAMED_REFERENCES:
        return text.casefold()
    if not Path(text).exists():
        raise InputError(f'--reference "{text}" is no file, and none of {", ".join(NAMED_REFERENCES)}')
    return read_array(Path(text))


def write_array(path: Path | None, values: ArrayLike) -> None:
    if path:
        # Given a name, numpy would add .npy to it.
        with path.open("wb") as file:
            np.save(file, np.ascontiguousarray(values))
