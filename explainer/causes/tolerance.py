"""A box around a decision's input, proved to give that decision throughout: how much sensor error it would bear."""

from collections.abc import Callable
from functools import cache

import numpy as np

from stlwatch.explainer.anchors.anchor import Ranges
from stlwatch.networks.verifier import Polytopes, Verdict, Verifier
from stlwatch.signals import Bools, Floats
from stlwatch.system import System

WIDEST = 0.1
"""No side reaches further than this share of its signal's range. Wider boxes are much slower to prove."""
SCALES = 0.85 ** np.arange(96)
CORNERS, INNER_POINTS = 64, 32
BUDGET = 400
"""Of the verifier's boxes, for one try."""
TRIES = 24


class ToleranceProver:
    def __init__(self, system: System) -> None:
        """Raises NoNetworkError unless the verifier can read the model."""
        self._system, self._branches = system, system.branches()
        self._verifier = cache(lambda at: Verifier(self._branches[at].network()))

    def prove(self, window: Floats, previous: int, decision: int, spans: Floats) -> Ranges | None:
        """`window` and `spans` include the derived signals. None if the decision rests on a tie, or nearly."""
        at = next(
            at
            for at, branch in enumerate(self._branches)
            if branch.previous in (None, previous)
            and all(low <= window[-1, column] <= high for column, (low, high) in branch.ranges.items())
        )
        lags, columns = np.array(self._branches[at].inputs).T
        box = _proved_box(self._verifier(at), window[-1 - lags, columns], decision, WIDEST * spans[columns])
        if box is None:
            return None
        signals = self._system.all_signals
        names = [signals[column].name + f"[-{lag}]" * bool(lag) for lag, column in self._branches[at].inputs]
        return {name: (low, high) for name, (low, high) in zip(names, box.T.tolist(), strict=True)}


def _proved_box(verifier: Verifier, point: Floats, decision: int, widest: Floats) -> Floats | None:
    """Guesses the box by running the network, which is quick, and leaves the last word to the verifier."""

    def agrees(inputs: Floats) -> Bools:
        return (verifier.scores(inputs.reshape(-1, len(point))).argmax(axis=1) == decision).reshape(inputs.shape[:-1])

    if not agrees(point[None])[0]:
        return None
    network = verifier.network
    room = np.array([point - network.input_low, network.input_high - point])
    # Past its clamp an input changes nothing, so the box ends there, unless the point itself lies beyond.
    sides = _sides_alone(agrees, point, np.where(room < 0, widest, np.minimum(room, widest)))
    for _ in range(TRIES):
        sides = sides * _largest_scale(agrees, point, sides)
        box = _rounded_inwards(point, sides)
        verdict = verifier.search(Polytopes.of(*box), decision, "loses", BUDGET).verdicts[0]
        if verdict == Verdict.PROVED:
            return box
        # Out of budget, the widest sides give way, so that the box still comes close to the boundary.
        shares = sides / widest
        sides = 0.8 * sides if verdict == Verdict.WITNESS else widest * np.minimum(shares, shares.max() / 2)
    return None


def _sides_alone(agrees: Callable[[Floats], Bools], point: Floats, limits: Floats) -> Floats:
    """How far each input can go down and up by itself, of shape (2, input)."""
    moves = (limits * [[-1], [1]])[:, :, None] * np.eye(len(point))
    return limits * _first_of_agreeing(agrees(point + SCALES[:, None] * moves[:, :, None]))


def _largest_scale(agrees: Callable[[Floats], Bools], point: Floats, sides: Floats) -> float:
    rng, inputs = np.random.default_rng(0), len(point)
    corners = (
        np.arange(2**inputs)[:, None] >> np.arange(inputs) & 1
        if 2**inputs <= CORNERS
        else rng.integers(0, 2, (CORNERS, inputs))
    )
    offsets = np.vstack([corners, rng.random((INNER_POINTS, inputs))]) * sides.sum(axis=0) - sides[0]
    return next((float(scale) for scale in SCALES if agrees(point + scale * offsets).all()), float(SCALES[-1]))


def _first_of_agreeing(agreed: Bools) -> Floats:
    """Along the last axis: the largest scale at which, and below which, the decision stands."""
    return SCALES[np.minimum((~agreed * np.arange(1, len(SCALES) + 1)).max(axis=-1), len(SCALES) - 1)]


def _rounded_inwards(point: Floats, sides: Floats) -> Floats:
    box = np.array([point, point])
    for end, column in np.argwhere(sides > 0).tolist():
        sign, digits = 2 * end - 1, 1 - int(np.floor(np.log10(sides[end, column])))
        edge = np.floor((sign * point[column] + sides[end, column]) * 10.0**digits) / 10.0**digits
        box[end, column] = sign * max(sign * point[column], round(float(edge), digits))
    return box + 0.0
