"""Arrays as users hand them over, in memory or as .npy files."""

from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import ArrayLike, DTypeLike, NDArray

from stlwatch.errors import InputError
from stlwatch.explainer.attribution.settings import NAMED_REFERENCES
from stlwatch.monitor.storage.atomic import replacing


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


def column_names(data: object) -> list[str] | None:
    """A data frame's. None for an array, and for a frame whose columns are only numbered."""
    names = list(getattr(data, "columns", ()))
    return [str(name) for name in names] if any(isinstance(name, str) for name in names) else None


def signals_of(data: object, signals: Any) -> Any:
    """A frame's columns name the signals, unless others are given. Units may be given for some, in any order."""
    names = column_names(data)
    if names and isinstance(signals, Mapping) and signals.keys() <= set(names):
        return {name: signals.get(name, "") for name in names}
    return names if signals is None or (names and set(signals) == set(names)) else signals


def in_order(given: Any, names: list[str] | None) -> Any:
    """A dict, a series or a frame as an array whose signals are in the order of `names`. An array stays as it is."""
    labels = list(given.keys() if hasattr(given, "keys") else getattr(given, "columns", ()))
    if not names or not any(isinstance(label, str) for label in labels):
        return given
    by_name = {str(label): label for label in labels}
    if lacking := [name for name in names if name not in by_name]:
        raise InputError(f'there is no value for "{lacking[0]}"; the data has {", ".join(names)}')
    values = np.stack([np.asarray(given[by_name[name]]) for name in names], axis=-1)
    return values[0] if values.shape[:-1] == (1,) else values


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
        with replacing(path) as file:
            np.save(file, np.ascontiguousarray(values))
