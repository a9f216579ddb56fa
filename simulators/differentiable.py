"""The network behind a system's model, for the attribution methods that need gradients."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stlwatch.errors import StlwatchError
from stlwatch.signals import Floats, Ints
from stlwatch.simulators.custom.files import find_file, read_description
from stlwatch.simulators.custom.spec import position_of
from stlwatch.system import System

if TYPE_CHECKING:
    from stlwatch.networks.backward.gradients import Gradients
    from stlwatch.networks.backward.scorer import Graph, Scorer

PROBES = 16


@dataclass(frozen=True, slots=True)
class Network:
    """Takes the system's windows, (window, depth, signal)."""

    scorer: "Scorer"
    gradients: "Gradients"
    cells: Ints
    """In the shape of the network's input: the flat position in a window that each entry reads."""
    mean: Floats
    scale: Floats
    """Both per signal; the network gets (value - mean) / scale."""

    def scores(self, windows: Floats) -> Floats:
        return self.scorer(self._inputs(windows))

    def of_lead(self, decision: int, rival: int) -> Callable[..., Floats]:
        """The backward pass of one score less another."""
        lead = np.subtract(*np.eye(self.scorer.outputs)[[decision, rival]])

        def backward(windows: Floats, seeds: Floats, references: Floats | None = None) -> Floats:
            flows = np.zeros((len(windows), windows[0].size))
            starts = None if references is None else self._inputs(references)
            flows[:, self.cells] = self.gradients(self._inputs(windows), seeds * lead, starts)
            return flows.reshape(windows.shape) / self.scale

        return backward

    def _inputs(self, windows: Floats) -> Floats:
        return ((windows - self.mean) / self.scale).reshape(len(windows), -1)[:, self.cells]


def has_network(system: System) -> bool:
    return network_of(system, 0, np.zeros((1, len(system.signals)))) is not None


def network_of(system: System, previous: int, window: Floats) -> Network | None:
    """The one that decides on this window, if the system feeds it no derived signal and every operator has a rule."""
    if system.file is None and system.name == "acas-xu":
        from stlwatch.simulators.acas_xu import TAU, TAU_MIDPOINTS

        return _acas_xu(f"{previous + 1}_{TAU_MIDPOINTS.searchsorted(window[-1, TAU]) + 1}", TAU)
    if system.file is None and system.name == "vertcas":
        return _vertcas(previous, len(system.signals))
    if system.file is None or system.model is None or system.model.scores is None or system.model.uses_previous:
        return None
    return _described(system.file, system.model.scores, system.depth, tuple(signal.name for signal in system.signals))


@lru_cache(maxsize=64)
def _acas_xu(name: str, inputs: int) -> Network:
    from stlwatch.networks.backward.scorer import Graph
    from stlwatch.networks.weights import acas_xu_files

    return _opened(Graph.read(acas_xu_files()[name], negated=True), np.arange(inputs), np.zeros(1), np.ones(1))


@lru_cache(maxsize=16)
def _vertcas(previous: int, inputs: int) -> Network:
    import onnx

    from stlwatch.networks.backward.scorer import Graph
    from stlwatch.networks.nnet_to_onnx import to_onnx
    from stlwatch.simulators.vertcas.networks import Networks

    graph = Graph(onnx.load_from_string(to_onnx(Networks().network(previous))), "vertcas")
    return _opened(graph, np.arange(inputs), np.zeros(1), np.ones(1))


@lru_cache(maxsize=8)
def _described(
    file: Path, scores: Callable[[Floats, Ints], Floats], depth: int, signals: tuple[str, ...]
) -> Network | None:
    """It counts only if it gives the system's own scores, so whatever else the file asks for rules it out."""
    with suppress(StlwatchError, OSError, ValueError):
        entry = read_description(file).model
        if entry is None or entry.python or entry.inputs or entry.clip:
            return None
        from scipy.special import log_softmax, softmax

        from stlwatch.networks.backward.scorer import Graph, agree

        read = [position_of(name, list(signals)) for name in entry.signals or signals]
        cells = np.arange(depth)[:, None] * len(signals) + read
        mean, scale = np.zeros(len(signals)), np.ones(len(signals))
        mean[read], scale[read] = entry.mean or 0, entry.scale or 1
        graph = Graph.read(find_file(file.parent, entry.onnx or entry.nnet or ""), negated=entry.pick == "min")
        network = _opened(graph, cells.T if entry.input == "signal,time" else cells, mean, scale)

        spreads = np.geomspace(0.1, 1e3, PROBES)[:, None, None]
        probes = mean + scale * spreads * np.random.default_rng(0).normal(size=(PROBES, depth, len(signals)))
        found, expected = network.scores(probes), scores(probes, np.zeros(PROBES, np.int64))
        forms = (found, softmax(found, axis=1), log_softmax(found, axis=1))
        if len(set(read)) == len(read) and any(all(map(agree, form, expected)) for form in forms):
            # Raises if an operator has no rule.
            network.of_lead(0, 1)(probes[:1], np.ones((1, 1)))
            return network
    return None


def _opened(graph: "Graph", cells: Ints, mean: Floats, scale: Floats) -> Network:
    # onnx and onnxruntime are slow to import.
    from stlwatch.networks.backward.gradients import Gradients
    from stlwatch.networks.backward.scorer import Scorer

    shape = graph.sizes[1:]
    if len(shape) != cells.ndim or None not in shape:
        cells = cells.reshape([size or -1 for size in shape])
    scorer = Scorer(graph, cells.shape)
    return Network(scorer, Gradients(scorer), cells, mean, scale)
