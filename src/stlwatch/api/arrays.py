"""Arrays as users hand them over."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from stlwatch.errors import InputError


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
