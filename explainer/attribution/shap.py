"""KernelSHAP (Lundberg and Lee, 2017): absent cells take the reference's values."""

import math
from dataclasses import dataclass

import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.attribution.cells import Cells, Score, score_mixtures
from stlwatch.signals import Bools, Floats, Ints

ENUMERATED_PLAYERS = 11
MOST_PLAYERS = 1024


@dataclass(frozen=True, slots=True)
class Shapley:
    values: Floats
    """Per cell; a player's value is shared equally among its cells. They sum to the change in score."""
    exact: bool


def kernel_shap(
    score: Score, window: Cells, reference: Cells, players: Ints, rng: np.random.Generator, samples: int | None = None
) -> Shapley:
    """`players` numbers the cells; those of one number come and go together."""
    # A cell that equals the reference's changes nothing, so its value is exactly zero.
    differs = (window != reference).ravel()
    _, player_of, sizes = np.unique(players.ravel()[differs], return_inverse=True, return_counts=True)
    count, values = len(sizes), np.zeros(window.size)
    if count == 0:
        return Shapley(values.reshape(window.shape), exact=True)
    if count > 2 * MOST_PLAYERS:
        raise InputError(f"SHAP takes at most {2 * MOST_PLAYERS:,} segments, not {count:,}; make them longer")
    exact = count <= ENUMERATED_PLAYERS or 2**count <= (samples or 0)
    if not exact and samples is not None and samples < 4 * count:
        raise InputError(f"SHAP needs at least {4 * count:,} samples for {count:,} segments, not {samples:,}")
    masks, weights = _every_mask(count) if exact else _drawn_masks(count, samples or 2 * count + 2048, rng)

    column_of = np.zeros(window.size, np.int64)
    column_of[differs] = player_of
    ends = np.array([[False], [True]]).repeat(count, axis=1)
    scores = score_mixtures(score, window, reference, np.concatenate([ends, masks]).take(column_of, axis=1))
    change = float(scores[1] - scores[0])
    values[differs] = (_fit(masks, weights, scores[2:] - scores[0], change) / sizes)[player_of]
    return Shapley(values.reshape(window.shape), exact)


def _every_mask(count: int) -> tuple[Bools, Floats]:
    masks = (np.arange(1, 2**count - 1)[:, None] >> np.arange(count) & 1).astype(bool)
    by_size = np.array([(count - 1) / (math.comb(count, size) * size * (count - size)) for size in range(1, count)])
    return masks, by_size[masks.sum(axis=1) - 1]


def _drawn_masks(count: int, samples: int, rng: np.random.Generator) -> tuple[Bools, Floats]:
    """Sizes are drawn by the Shapley kernel, so a mask's weight is its count. Complements cancel much of the noise."""
    sizes = np.arange(1, count)
    chances = 1 / (sizes * (count - sizes))
    drawn = rng.choice(sizes, samples // 2, p=chances / chances.sum())
    masks = rng.permuted(np.arange(count) < drawn[:, None], axis=1)
    # The kernel favours the few smallest and largest masks, so many repeat, and the model need see each only once.
    packed = np.packbits(masks ^ masks[:, :1], axis=1)
    _, firsts, counts = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True, return_counts=True)
    return np.concatenate([masks[firsts], ~masks[firsts]]), np.tile(counts, 2).astype(float)


def _fit(masks: Bools, weights: Floats, gains: Floats, change: float) -> Floats:
    """Weighted least squares with the sum held at `change`: equal shares, plus deviations that sum to zero."""
    count = masks.shape[1]
    if count == 1:
        return np.array([change])
    present, roots = masks.mean(axis=1), np.sqrt(weights)
    design = (masks - present[:, None]) * roots[:, None]
    # The design is blind to a common shift. Adding one to every entry pins that shift at zero.
    return change / count + np.linalg.solve(design.T @ design + 1, design.T @ (roots * (gains - present * change)))
