"""Saliency, Integrated Gradients (Sundararajan, Taly and Yan, 2017) and DeepLift, on a batch of windows."""

from functools import cache
from typing import Protocol

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.explainer.attribution.cells import Cells, Method, batches

STEPS = 50


class Backward(Protocol):
    def __call__(self, windows: Cells, seeds: Cells, references: Cells | None = None) -> Cells:
        """Per window, the gradient of its scores weighted by its row of `seeds`; with references, the multipliers."""


def by_gradient(
    method: Method, backward: Backward, windows: Cells, seeds: Cells, reference: Cells, steps: int = STEPS
) -> Cells:
    """Saliency keeps its sign here."""
    if method == "saliency":
        values = backward(windows, seeds)
    elif method == "deeplift":
        values = backward(windows, seeds, reference[None].repeat(len(windows), axis=0)) * (windows - reference)
    else:
        parts = batches(len(windows), steps * reference.size)
        values = np.concatenate([_integrated(backward, windows[rows], seeds[rows], reference, steps) for rows in parts])
    if not np.isfinite(values).all():
        raise ModelError("the model has no finite gradient here; try another reference, or the method lime or shap")
    return values


def _integrated(backward: Backward, windows: Cells, seeds: Cells, reference: Cells, steps: int) -> Cells:
    nodes, weights = _gauss_legendre(steps)
    moves = (windows - reference).reshape(len(windows), 1, -1)
    path = reference.ravel() + nodes[:, None] * moves
    slopes = backward(path.reshape(-1, *reference.shape), seeds.repeat(steps, axis=0))
    return (weights @ slopes.reshape(path.shape) * moves[:, 0]).reshape(windows.shape)


@cache
def _gauss_legendre(steps: int) -> tuple[Cells, Cells]:
    """On 0..1."""
    nodes, weights = np.polynomial.legendre.leggauss(steps)
    return ((nodes + 1) / 2).astype(np.float32), (weights / 2).astype(np.float32)
