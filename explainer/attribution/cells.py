"""What the methods share. A cell is one signal at one time; a window is an array of cells, in the model's layout."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from stlwatch.errors import InputError, ModelError
from stlwatch.signals import Bools, Floats

Cells = NDArray[Any]
"""Floats, in the precision that the model takes."""
Score = Callable[[Cells], Cells]
"""From a batch of windows to the one number of each that is explained."""

Method = Literal["saliency", "ig", "deeplift", "lime", "shap"]
METHODS: tuple[Method, ...] = get_args(Method)
GRADIENT_METHODS, SAMPLING_METHODS = METHODS[:3], METHODS[3:]
TITLES = {"saliency": "Saliency", "ig": "Integrated Gradients", "deeplift": "DeepLift", "lime": "LIME", "shap": "SHAP"}

BATCH_CELLS = 1 << 22
"""Bounds the memory that one call of the model takes."""


def method_named(name: str) -> Method:
    for method in METHODS:
        if str(name).casefold() == method:
            return method
    raise InputError(f'there is no method "{name}"; choose from {", ".join(METHODS)}')


def batches(count: int, cells: int) -> Iterator[slice]:
    rows = max(1, BATCH_CELLS // cells)
    return (slice(start, min(count, start + rows)) for start in range(0, count, rows))


def finite(scores: Cells) -> Floats:
    if not np.isfinite(scores).all():
        raise ModelError("the model gave NaN or infinity on a changed window; choose a reference nearer its data")
    return np.asarray(scores, np.float64)


def score_mixtures(score: Score, window: Cells, reference: Cells, kept: Bools) -> Floats:
    """Per row of `kept`, the score of the window with every other cell taken from the reference."""
    masks = kept.reshape(-1, *window.shape)
    parts = [score(np.where(masks[rows], window, reference)) for rows in batches(len(masks), window.size)]
    return finite(np.concatenate(parts))


def named_reference(name: str, windows: Cells) -> Cells:
    """The typical window is the real one nearest the median, which may itself be a state that never occurs."""
    if name == "zero":
        return np.zeros_like(windows[0])
    if name == "mean":
        return windows.mean(axis=0, dtype=np.float64).astype(windows.dtype)
    spread = windows.std(axis=0)
    distances = np.abs(windows - np.median(windows, axis=0)) / np.where(spread > 0, spread, 1)
    return windows[distances.reshape(len(windows), -1).sum(axis=1).argmin()]
