"""The nine VertCAS networks: one for each previous advisory. The highest score is issued."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.networks.differentiable import Differentiable
from stlwatch.networks.nnet import Network, read_nnet
from stlwatch.networks.nnet_to_onnx import to_onnx
from stlwatch.networks.policy import Branch
from stlwatch.networks.runtime import Session
from stlwatch.networks.weights import vertcas_files
from stlwatch.signals import Floats, Ints
from stlwatch.simulators.vertcas.advisories import ADVISORIES, LEAST_TAU, TAU

PUBLISHED_STATE = (0.9460799408971383, 0.6943387056208997, 0.0, 6.0)
PUBLISHED_SCORE = -0.879875
"""That of DES1500 after COC."""


class Networks:
    """Each is read when it is first needed."""

    def __init__(self) -> None:
        self._files = vertcas_files()
        self.network = cache(self._read)
        self._session = cache(lambda previous: Session(to_onnx(self.network(previous))))
        self._differentiable = cache(lambda previous: Differentiable.of_nnet(self.network(previous)))

    def branches(self) -> list[Branch]:
        newest = tuple((0, column) for column in range(TAU + 1))
        return [Branch(partial(self.network, previous), newest, previous) for previous in range(len(ADVISORIES))]

    def differentiable(self, previous: int, _: Floats) -> Differentiable:
        return self._differentiable(previous)

    def check(self) -> None:
        scores = self.scores(np.array([[PUBLISHED_STATE]]), np.array([0]))[0]
        if abs(scores[ADVISORIES.index("DES1500")] - PUBLISHED_SCORE) > 1e-3:
            raise ModelError(f"{self._files[0]} fails a known example; fetch the networks again")

    def _read(self, previous: int) -> Network:
        network = read_nnet(self._files[previous])
        if network.weights[0].shape[1] != TAU + 1 or len(network.biases[-1]) != len(ADVISORIES):
            raise ModelError(f"{self._files[previous]} is no VertCAS network: it needs 4 inputs and 9 outputs")
        # The paper clamps tau, though the files that are published with a licence do not.
        return replace(network, input_low=np.append(network.input_low[:TAU], LEAST_TAU))

    def scores(self, samples: Floats, previous: Ints) -> Floats:
        inputs, scores = samples[:, -1].astype(np.float32), np.empty((len(samples), len(ADVISORIES)))
        for advisory in np.bincount(previous).nonzero()[0].tolist():
            rows = (previous == advisory).nonzero()[0]
            scores[rows] = self._session(advisory)(inputs.take(rows, axis=0))
        return scores

    def advise(self, samples: Floats, previous: Ints) -> Ints:
        return self.scores(samples, previous).argmax(axis=1)
