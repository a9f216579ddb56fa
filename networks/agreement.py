"""Whether two runs of a model gave the same."""

import numpy as np

from stlwatch.signals import Bools

TOLERANCE = 1e-3
"""Of a row's largest output. Kernels may add in another order for a batch, while mixed rows differ grossly."""


def agreeing_rows(found: np.ndarray, expected: np.ndarray, tolerance: float = TOLERANCE) -> Bools:
    """For outputs of shape (row, value). Labels must be equal."""
    if found.shape != expected.shape:
        return np.zeros(len(expected), bool)
    equal = np.asarray((found == expected) | ((found != found) & (expected != expected)))
    if expected.dtype.kind == found.dtype.kind == "f" and not equal.all():
        largest = np.where(np.isfinite(expected), np.abs(expected), 0).max(axis=1, keepdims=True)
        with np.errstate(invalid="ignore", over="ignore"):
            equal |= np.abs(found - expected) <= tolerance * (largest + 1e-3)
    return np.asarray(equal.all(axis=1))
