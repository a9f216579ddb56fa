"""A complete search for inputs at which one output of a small ReLU network wins, or loses."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from stlwatch.errors import InputError
from stlwatch.networks.nnet import Network
from stlwatch.networks.nnet_to_onnx import to_onnx
from stlwatch.networks.runtime import Session
from stlwatch.networks.verifier_arrays import padded, scratch_for
from stlwatch.networks.verifier_kernels import explore
from stlwatch.signals import LARGEST_VALUE, Floats, Ints

DEFAULT_BUDGET = 100_000
MAX_BUDGET = 10_000_000


class Verdict(IntEnum):
    PROVED = 0
    """No input of the polytope meets the goal."""
    WITNESS = 1
    """One does, in onnxruntime too."""
    UNKNOWN = 2
    """The budget ran out, or the answer turns on rounding."""


@dataclass(frozen=True, slots=True)
class Polytopes:
    """For each query, the inputs x with low <= x <= high and normals @ x <= limits."""

    low: Floats
    """(query, input)"""
    high: Floats
    normals: Floats
    """(query, face, input); a face of zeros stands for none."""
    limits: Floats

    @classmethod
    def of(
        cls, low: ArrayLike, high: ArrayLike, normals: ArrayLike | None = None, limits: ArrayLike | None = None
    ) -> "Polytopes":
        """From one polytope or a stack of them. Without faces, they are boxes."""
        try:
            lows, highs = np.broadcast_arrays(*(np.atleast_2d(np.asarray(end, float)) for end in (low, high)))
            count, inputs = lows.shape
            bounds = np.atleast_1d(np.asarray(() if limits is None else limits, float))
            sides = np.empty((0, inputs)) if normals is None or not np.size(normals) else np.asarray(normals, float)
            faces = bounds.shape[-1]
            if np.atleast_2d(sides).shape[-2:] != (faces, inputs):
                raise ValueError(f"{faces} limits need normals of shape ({faces}, {inputs})")
            sides, bounds = np.broadcast_to(sides, (count, faces, inputs)), np.broadcast_to(bounds, (count, faces))
        except ValueError as error:
            raise InputError(f"the arrays do not describe polytopes: {error}") from error
        return cls(lows, highs, sides, bounds)


@dataclass(frozen=True, slots=True)
class Answers:
    verdicts: Ints
    witnesses: Floats
    """(query, input); NaN where there is none."""
    boxes: Ints
    """How many boxes each query took."""


class Verifier:
    """Splits the inputs, not the neurons, so it suits networks with up to about ten inputs that vary."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._inputs, self._outputs = network.weights[0].shape[1], len(network.biases[-1])
        self._layers = padded(network)

    @cached_property
    def _session(self) -> Session:
        return Session(to_onnx(self.network))

    def scores(self, inputs: Floats) -> Floats:
        """By onnxruntime, of shape (row, output)."""
        return self._session(inputs).astype(float)

    def search(
        self, polytopes: Polytopes, output: ArrayLike, goal: Literal["wins", "loses"], budget: int = DEFAULT_BUDGET
    ) -> Answers:
        """Looks in each polytope for an input where `output` is the highest ("wins"), or another is ("loses").

        A tie meets either goal. `budget` is the most boxes for one query.
        """
        outputs = np.asarray(output)
        if outputs.dtype.kind not in "iu" or ((outputs < 0) | (outputs >= self._outputs)).any():
            raise InputError(f"an output is a whole number from 0 to {self._outputs - 1}")
        if outputs.size != 1 and outputs.shape != (len(polytopes.low),):
            raise InputError("give one output, or one for each polytope")
        if goal not in ("wins", "loses") or not 1 <= budget <= MAX_BUDGET:
            raise InputError(f'the goal is "wins" or "loses", and the budget from 1 to {MAX_BUDGET:,} boxes')
        starts, faces = self._checked(polytopes)
        outputs = np.full(len(starts), outputs, np.int64)
        best, effort = np.full((len(starts), self._inputs + 1), -np.inf), np.zeros(len(starts), np.int64)
        scratch = scratch_for(self._layers, self._outputs, faces.shape[1], budget)
        explore(self._layers, scratch, starts, faces, outputs, goal == "wins", best, effort)

        verdicts = np.where((effort > 0) & (best[:, -1] < 0), Verdict.PROVED, Verdict.UNKNOWN)
        if len(found := np.flatnonzero(best[:, -1] >= 0)):
            scores = self.scores(best[found, :-1])
            own = scores[np.arange(len(found)), outputs[found]]
            scores[np.arange(len(found)), outputs[found]] = -np.inf
            verdicts[found[own >= scores.max(axis=1) if goal == "wins" else own <= scores.max(axis=1)]] = (
                Verdict.WITNESS
            )
        return Answers(verdicts, np.where((verdicts == Verdict.WITNESS)[:, None], best[:, :-1], np.nan), np.abs(effort))

    def _checked(self, polytopes: Polytopes) -> tuple[Floats, Floats]:
        """Boxes (query, 2, input), and faces (query, face, input + 1) that are at most zero inside."""
        low, high = polytopes.low[:, None], polytopes.high[:, None]
        if low.shape[2] != self._inputs:
            raise InputError(f"the network has {self._inputs} inputs, and the polytope {low.shape[2]}")
        if not (low <= high).all():
            raise InputError("each low end of a polytope must be a number, and at most its high end")
        faces = np.concatenate([polytopes.normals, -polytopes.limits[:, :, None]], axis=2)
        # Past its clamp an input changes nothing, unless a face ties it to another.
        tied = polytopes.normals.any(axis=1, keepdims=True)
        starts = np.where(tied, np.concatenate([low, high], axis=1), self._layers.clamp.clip(low, high))
        if not ((np.abs(starts) <= LARGEST_VALUE).all() and np.isfinite(faces).all()):
            raise InputError("faces must be finite, and so must each input that a face names or that has no clamp")
        # The search's margins are absolute, so each face gets a steepest slope of 1.
        steepest = np.abs(polytopes.normals).max(axis=2, keepdims=True)
        faces /= np.where(steepest > 0, steepest, 1.0)
        return np.ascontiguousarray(starts), np.ascontiguousarray(faces)
