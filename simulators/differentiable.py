"""The network behind a system's model, for the attribution methods that need gradients."""

import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stlwatch.errors import StlwatchError
from stlwatch.signals import Floats, Ints
from stlwatch.simulators.system import System

if TYPE_CHECKING:
    from stlwatch.networks.backward.gradients import Gradients
    from stlwatch.networks.backward.scorer import Scorer

PROBES = 16


@dataclass(frozen=True, slots=True)
class Network:
    """Takes the system's windows, (window, depth, signal)."""

    scorer: "Scorer"
    gradients: "Gradients"
    cells: Ints
    """In the shape of the network's input: the flat position in a window that each entry reads."""

    def scores(self, windows: Floats) -> Floats:
        return self.scorer(self._inputs(windows))

    def of_lead(self, decision: int, rival: int) -> Callable[..., Floats]:
        """The backward pass of one score less another."""
        lead = np.subtract(*np.eye(self.scorer.outputs)[[decision, rival]])

        def backward(windows: Floats, seeds: Floats, references: Floats | None = None) -> Floats:
            flows = np.zeros((len(windows), windows[0].size))
            starts = None if references is None else self._inputs(references)
            flows[:, self.cells] = self.gradients(self._inputs(windows), seeds * lead, starts)
            return flows.reshape(windows.shape)

        return backward

    def _inputs(self, windows: Floats) -> Floats:
        return windows.reshape(len(windows), -1)[:, self.cells]


def has_network(system: System) -> bool:
    return network_of(system, 0, np.zeros((1, len(system.signals)))) is not None


def network_of(system: System, previous: int, window: Floats) -> Network | None:
    """The one that decides on this window, if the system feeds it raw signals and every operator has a rule."""
    if system.file is None and system.name == "acas-xu":
        from stlwatch.simulators.acas_xu import TAU, TAU_MIDPOINTS

        return _acas_xu(f"{previous + 1}_{TAU_MIDPOINTS.searchsorted(window[-1, TAU]) + 1}", TAU)
    if system.file is None or system.model is None or system.model.scores is None or system.model.uses_previous:
        return None
    return _described(system.file, system.model.scores, system.depth, len(system.signals))


@lru_cache(maxsize=64)
def _acas_xu(name: str, inputs: int) -> Network:
    from stlwatch.networks.weights import acas_xu_files

    return _opened(acas_xu_files()[name], np.arange(inputs), negated=True)


@lru_cache(maxsize=8)
def _described(file: Path, scores: Callable[[Floats, Ints], Floats], depth: int, signals: int) -> Network | None:
    """A layout counts only if the network then gives the system's own scores, so a scaled input rules it out."""
    with suppress(StlwatchError, OSError, KeyError, ValueError):
        entry: dict[str, Any] = tomllib.loads(file.read_text(encoding="utf-8-sig"))["model"]
        path = file.parent / (entry.get("onnx") or entry["nnet"])
        from scipy.special import log_softmax, softmax

        from stlwatch.networks.backward.scorer import agree

        probes = np.random.default_rng(0).normal(size=(PROBES, depth, signals))
        probes *= np.geomspace(0.1, 1e3, PROBES)[:, None, None]
        expected, cells = scores(probes, np.zeros(PROBES, np.int64)), np.arange(depth * signals).reshape(depth, signals)
        for order in (cells, cells.T):
            network = _opened(path, order, negated=entry.get("pick") == "min")
            found = network.scores(probes)
            forms = (found, softmax(found, axis=1), log_softmax(found, axis=1))
            if any(all(map(agree, form, expected)) for form in forms):
                network.of_lead(0, 1)(probes[:1], np.ones((1, 1)))
                return network
    return None


def _opened(path: Path, cells: Ints, negated: bool) -> Network:
    # onnx and onnxruntime are slow to import.
    from stlwatch.networks.backward.gradients import Gradients
    from stlwatch.networks.backward.scorer import Graph, Scorer

    graph = Graph.read(path, negated)
    shape = graph.sizes[1:]
    if len(shape) != cells.ndim or None not in shape:
        cells = cells.reshape([size or -1 for size in shape])
    scorer = Scorer(graph, cells.shape)
    return Network(scorer, Gradients(scorer), cells)
