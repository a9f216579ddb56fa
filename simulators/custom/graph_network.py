"""A user's ONNX or .nnet model as a network that can be proved, or differentiated."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stlwatch.errors import NoNetworkError, StlwatchError
from stlwatch.networks.differentiable import Differentiable
from stlwatch.networks.nnet import Network
from stlwatch.networks.nnet_to_onnx import to_onnx
from stlwatch.networks.onnx_file import Export, Slot
from stlwatch.networks.onnx_to_nnet import Ending, read_network
from stlwatch.networks.policy import Branch
from stlwatch.networks.runtime import Session
from stlwatch.signals import Floats
from stlwatch.simulators.custom.model_inputs import ModelInputs
from stlwatch.simulators.custom.model_outputs import Picker
from stlwatch.simulators.custom.predictor import Run

LEAST_AGREEMENT = 0.99
"""float32 may break a near tie the other way."""
GRADIENT_PROBES = 16


@dataclass(frozen=True)
class GraphNetwork:
    export: Export
    nnet: Network | None
    """What the export was made from, if it was a .nnet file."""
    slot: Slot
    deciding: list[str]
    """The outputs that the decision is picked from."""
    model_inputs: ModelInputs
    picker: Picker
    run: Run
    run_scores: Run | None

    def branches(self) -> list[Branch]:
        return [self._branch]

    def differentiable(self, _previous: int, _window: Floats) -> Differentiable | None:
        return self._differentiable

    @cached_property
    def _branch(self) -> Branch:
        if len(self.deciding) > 1:
            raise NoNetworkError("proofs need the decision to be picked from one output")
        network, ending = (self.nnet, Ending()) if self.nnet else read_network(self.export, self.slot, self.deciding[0])
        network = self._on_raw_signals(self._by_decision(network, ending))
        branch = Branch(lambda: network, self.model_inputs.places())
        self._check_agreement(branch)
        return branch

    def _by_decision(self, network: Network, ending: Ending) -> Network:
        """With an output for each decision, of which the highest wins."""
        picker, last = self.picker, np.column_stack([network.weights[-1], network.biases[-1]]) * network.output_range
        last[:, -1] += network.output_mean
        order = picker.order
        if ending.kind == "ArgMax":
            if picker.pick == "threshold":
                raise NoNetworkError('proofs cannot put a threshold on a label; use pick = "label"')
            order = picker.label_decisions(np.array(ending.labels))
        elif picker.pick == "threshold":
            last, order = _bands(last, ending, picker)
        elif picker.pick == "min" and not ending.kind:
            last = -last
        elif picker.pick not in (None, "max") or len(last) != len(order):
            raise NoNetworkError('proofs need pick = "max", "min" or "threshold" on the values of the last layer')
        if len(set(order.tolist())) < len(order):
            raise NoNetworkError("proofs need one score for each decision, and two of its scores have the same label")
        # A decision that the model never learned stays just behind another.
        rows = np.tile(last[0] - np.eye(last.shape[1])[-1], (len(picker.decisions), 1))
        rows[order] = last
        weights, biases = (*network.weights[:-1], rows[:, :-1]), (*network.biases[:-1], rows[:, -1])
        return replace(network, weights=weights, biases=biases, output_mean=0.0, output_range=1.0)

    def _on_raw_signals(self, network: Network) -> Network:
        """The system's own limits and scaling come before the network's, so the two merge."""
        mean, scale, limits = self.model_inputs.per_place()
        own = np.sort([network.input_low * scale + mean, network.input_high * scale + mean], axis=0)
        low, high = limits.clip(*own)
        return replace(
            network,
            input_low=low,
            input_high=high,
            input_mean=network.input_mean * scale + mean,
            input_range=network.input_range * scale,
        )

    def _check_agreement(self, branch: Branch) -> None:
        windows, (lags, columns) = np.concatenate(self.model_inputs.made_up()), np.array(branch.inputs).T
        scores = Session(to_onnx(branch.network()))(self.model_inputs.with_derived(windows)[:, -1 - lags, columns])
        decided = self.picker.decide(self.run(self.model_inputs(windows)))
        if (scores[np.arange(len(scores)), decided] == scores.max(axis=1)).mean() < LEAST_AGREEMENT:
            raise NoNetworkError("the model does not decide as the network that was read from its file does")

    @cached_property
    def _differentiable(self) -> Differentiable | None:
        """It counts only if it gives the system's own scores, so whatever else the system asks for rules it out."""
        from scipy.special import log_softmax, softmax

        from stlwatch.networks.backward.scorer import Graph, agree

        inputs, width = self.model_inputs, self.model_inputs.width
        (feed, *others), (lags, columns) = inputs.by_input.values(), np.array(inputs.places()).T
        cells = (inputs.depth - 1 - lags) * width + columns
        if others or not self.run_scores or inputs.clips or columns.max() >= width or len(set(cells)) < len(cells):
            return None
        mean, scale = np.zeros(width), np.ones(width)
        mean[columns], scale[columns], _ = inputs.per_place()
        with suppress(StlwatchError, ValueError):
            graph = Graph(copy.deepcopy(self.export.model), "the model", negated=self.picker.pick == "min")
            network = Differentiable.of(
                graph, cells.reshape(1, -1) if feed.layout == "last" else cells.reshape(feed.shape), mean, scale
            )
            spreads = np.geomspace(0.1, 1e3, GRADIENT_PROBES)[:, None, None]
            probes = mean + scale * spreads * np.random.default_rng(0).normal(
                size=(GRADIENT_PROBES, inputs.depth, width)
            )
            found, expected = network.scores(probes), self.picker.scores(self.run_scores(inputs(probes)))
            forms = (found, softmax(found, axis=1), log_softmax(found, axis=1))
            if any(all(map(agree, form, expected)) for form in forms):
                # Raises if an operator has no rule.
                network.of_lead(0, 1)(probes[:1], np.ones((1, 1)))
                return network
        return None


def _bands(last: Floats, ending: Ending, picker: Picker) -> tuple[Floats, np.ndarray]:
    """Each band's score leads the one below it by the value less the threshold between them."""
    from scipy.special import logit

    level, order, cuts = last[0], picker.order, picker.thresholds
    if len(last) == 2:
        second = int(order.argmax())
        level, order = last[second] - last[1 - second] * (ending.kind == "Softmax"), np.arange(2)
    if ending.kind in ("Sigmoid", "Softmax"):
        cuts = logit((cuts - ending.offset) / ending.gain)
    if ending.kind == "LogSoftmax" or (ending.kind == "Softmax" and len(last) != 2) or not np.isfinite(cuts).all():
        raise NoNetworkError("proofs need thresholds on a plain value, or strictly between the ends of a probability")
    rows = np.arange(len(order))[:, None] * level
    rows[1:, -1] -= cuts.cumsum()
    return rows, order
