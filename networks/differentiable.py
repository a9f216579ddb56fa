"""The network behind a system's model, for the attribution methods that need gradients."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stlwatch.networks.nnet import Network
from stlwatch.signals import Floats, Ints

# onnx and onnxruntime are slow to import, so they wait until a network is opened.
if TYPE_CHECKING:
    from stlwatch.networks.backward.gradients import Gradients
    from stlwatch.networks.backward.scorer import Graph, Scorer


@dataclass(frozen=True, slots=True)
class Differentiable:
    """Takes the system's windows, (window, depth, signal)."""

    scorer: "Scorer"
    gradients: "Gradients"
    cells: Ints
    """In the shape of the network's input: the flat position in a window that each entry reads."""
    mean: Floats
    scale: Floats
    """Both per signal; the network gets (value - mean) / scale."""

    @classmethod
    def of(cls, graph: "Graph", cells: Ints, mean: Floats, scale: Floats) -> "Differentiable":
        from stlwatch.networks.backward.gradients import Gradients
        from stlwatch.networks.backward.scorer import Scorer

        shape = graph.sizes[1:]
        if len(shape) != cells.ndim or None not in shape:
            cells = cells.reshape([size or -1 for size in shape])
        scorer = Scorer(graph, cells.shape)
        return cls(scorer, Gradients(scorer), cells, mean, scale)

    @classmethod
    def of_nnet(cls, network: Network) -> "Differentiable":
        """For a network that reads the first signals of one sample."""
        import onnx

        from stlwatch.networks.backward.scorer import Graph
        from stlwatch.networks.nnet_to_onnx import to_onnx

        graph = Graph(onnx.load_from_string(to_onnx(network)), "the network")
        return cls.of(graph, np.arange(len(network.input_low)), np.zeros(1), np.ones(1))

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
