"""A feed-forward ReLU network, read from an ONNX graph in the form that the verifier takes.

Each tensor is followed as a linear function of the layer before it. Any operator that this does not describe exactly
is refused, since a proof about another function than the one that runs would be worse than none.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import onnx
from onnx import NodeProto, helper

from stlwatch.errors import NoNetworkError
from stlwatch.networks.backward.trace import Trace, Tracer
from stlwatch.networks.batching import LARGEST_INPUT
from stlwatch.networks.nnet import Network
from stlwatch.networks.onnx_file import Export, Slot
from stlwatch.networks.onnx_graph import RESHAPING, ancestors
from stlwatch.networks.verifier_arrays import MAX_INPUTS, MAX_WIDTH
from stlwatch.signals import LARGEST_VALUE, Floats

KEEPING = {"Cast", *RESHAPING}
"""They leave the values as they are."""


@dataclass(frozen=True, slots=True)
class Ending:
    """What the graph does to its last linear layer. It keeps the order of that layer's values."""

    kind: Literal["", "Sigmoid", "Softmax", "LogSoftmax", "ArgMax"] = ""
    gain: float = 1.0
    offset: float = 0.0
    """A sigmoid is multiplied by the gain, which is positive, and then this is added. A tanh is one such."""
    labels: tuple[Any, ...] = ()
    """What an ArgMax gives for each position."""


@dataclass(frozen=True, slots=True)
class _Tensor:
    terms: Floats
    """Along the first axis: the factor of each of the layer's neurons, and last a constant."""
    layer: int
    ending: Ending = Ending()


def read_network(export: Export, slot: Slot, output: str) -> tuple[Network, Ending]:
    """The network takes one row of the graph's only input, flattened. Raises NoNetworkError."""
    if len(export.inputs) > 1 or export.inputs[0].dtype.kind != "f":
        raise NoNetworkError("proofs need a network with one input, of floats")
    (source,), model = export.inputs, onnx.ModelProto()
    model.CopyFrom(export.model)
    inputs = [entry for entry in model.graph.input if entry.name == source.name]
    nodes, ends = ancestors(model.graph.node, output), [onnx.ValueInfoProto(name=output)]
    model.graph.CopyFrom(helper.make_graph(nodes, "network", inputs, ends, model.graph.initializer))
    model.ir_version = max(4, model.ir_version)
    return _Reader(Tracer(model)(np.zeros(slot.shape, source.dtype)), slot.rows).network()


class _Reader:
    def __init__(self, trace: Trace, rows: int) -> None:
        """An export for a fixed number of `rows` is given that many copies of the one row."""
        self._trace, self._rows = trace, rows
        self._layers: list[Floats] = []
        given = trace.tensors[trace.source]
        if (width := given.size // rows) > MAX_INPUTS:
            raise NoNetworkError(f"proofs take up to {MAX_INPUTS} inputs, and the network has {width}")
        largest = LARGEST_VALUE if given.dtype == np.float64 else LARGEST_INPUT
        self._limits = np.array([[-largest], [largest]]).repeat(width, axis=1)
        self._found = {trace.source: self._neurons(given.shape)}

    def network(self) -> tuple[Network, Ending]:
        for node in self._trace.nodes:
            self._found[node.output[0]] = self._apply(node)
        last = self._found[self._trace.output]
        layers, ones = [*self._layers, self._one_row(last)], np.ones(self._limits.shape[1])
        weights, biases = tuple(each[:-1].T for each in layers), tuple(each[-1] for each in layers)
        return Network(weights, biases, self._limits[0], self._limits[1], 0 * ones, ones, 0.0, 1.0), last.ending

    def _neurons(self, shape: tuple[int, ...]) -> _Tensor:
        width = int(np.prod(shape)) // self._rows
        return _Tensor(np.tile(np.eye(width + 1, width), self._rows).reshape(width + 1, *shape), len(self._layers))

    def _one_row(self, tensor: _Tensor) -> Floats:
        rows = tensor.terms.reshape(len(tensor.terms), self._rows, -1)
        if tensor.layer != len(self._layers) or not np.allclose(rows, rows[:, :1], rtol=1e-12, atol=0):
            raise NoNetworkError("proofs need layers that follow each other, and this network has side branches")
        if rows.shape[2] > MAX_WIDTH:
            raise NoNetworkError(f"proofs take up to {MAX_WIDTH:,} neurons a layer, and this has {rows.shape[2]:,}")
        return rows[:, 0]

    def _apply(self, node: NodeProto) -> _Tensor:
        operands = [self._found.get(name, self._trace.tensors.get(name)) for name in node.input]
        varying = [each for each in operands if isinstance(each, _Tensor)]
        settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        result, kind = self._trace.tensors[node.output[0]], node.op_type
        if len({each.layer for each in varying}) != 1:
            raise NoNetworkError("proofs need layers that follow each other, and this network skips one")
        first, ending = varying[0], varying[0].ending
        found: _Tensor | None
        if kind in KEEPING and operands[0] is first and ending.kind == "ArgMax":
            found = first if kind != "Cast" or result.dtype.kind != "b" else None
        elif kind in KEEPING and operands[0] is first:
            shaped = replace(first, terms=first.terms.reshape(-1, *result.shape))
            found = shaped if result.dtype in (np.float32, np.float64) else None
        elif any(each.ending.kind for each in varying):
            found = self._after_ending(kind, operands, settings, result.shape)
        elif kind == "Relu":
            self._layers.append(self._one_row(first))
            found = self._neurons(result.shape)
        elif kind in ("Clip", "Max", "Min") and len(varying) == 1:
            found = self._clamp(kind, first, [each for each in operands if each is not first], settings)
        elif (terms := _linear(kind, operands, settings, result.shape)) is not None:
            found = _Tensor(terms, first.layer)
        else:
            found = self._ended(kind, first, settings)
        if found is None:
            what = "goes on after its sigmoid, tanh or softmax" if ending.kind else f"has a {kind}"
            raise NoNetworkError(f"proofs need linear layers with ReLUs between them, and this network {what}")
        return found

    def _clamp(self, kind: str, tensor: _Tensor, others: list[Any], settings: dict[str, Any]) -> _Tensor | None:
        """Limits on the inputs, before any layer mixes them. No other node may read them without the limits."""
        terms = self._one_row(tensor)
        slopes, readers = terms[:-1].diagonal(), [name for node in self._trace.nodes for name in node.input]
        is_shared = any(readers.count(name) > 1 for name in self._found)
        if self._layers or is_shared or not slopes.all() or not np.array_equal(terms[:-1], np.diag(slopes)):
            return None
        given = {"Clip": [*others, None, None][:2], "Max": [*others, None], "Min": [None, *others]}[kind]
        if len(given) != 2:
            return None
        ends = [settings.get("min", -np.inf), settings.get("max", np.inf)]
        ends = [end if own is None else own for end, own in zip(ends, given, strict=True)]
        flat = np.array([np.broadcast_to(end, tensor.terms.shape[1:]).ravel()[: len(slopes)] for end in ends])
        self._limits = self._limits.clip(*np.sort((flat - terms[-1]) / slopes, axis=0))
        return tensor

    def _ended(self, kind: str, tensor: _Tensor, settings: dict[str, Any]) -> _Tensor | None:
        shape, width = tensor.terms.shape[1:], self._one_row(tensor).shape[1]
        if kind in ("Sigmoid", "Tanh") and width == 1:
            # Of several values, two may both round to 1, and the larger would no longer win.
            gain = 2.0 if kind == "Tanh" else 1.0
            return _Tensor(tensor.terms * gain, tensor.layer, Ending("Sigmoid", gain, 1 - gain))
        is_arg = kind in ("ArgMax", "ArgMin")
        if (is_arg or kind in ("Softmax", "LogSoftmax")) and shape[settings.get("axis", 0 if is_arg else -1)] == width:
            ending = Ending("ArgMax", labels=tuple(range(width))) if is_arg else Ending(kind)  # type: ignore[arg-type]
            return _Tensor(-tensor.terms if kind == "ArgMin" else tensor.terms, tensor.layer, ending)
        return None

    def _after_ending(
        self, kind: str, operands: list[Any], settings: dict[str, Any], shape: tuple[int, ...]
    ) -> _Tensor | None:
        first = next(each for each in operands if isinstance(each, _Tensor))
        ending, constants = first.ending, [each for each in operands if not isinstance(each, _Tensor)]
        if ending.kind == "ArgMax":
            if kind not in ("ArrayFeatureExtractor", "Gather") or first is not operands[1] or operands[0].ndim != 1:
                return None
            return replace(first, ending=replace(ending, labels=tuple(operands[0][list(ending.labels)].tolist())))
        if kind == "ArgMax":
            return self._ended(kind, first, settings)
        if ending.kind != "Sigmoid":
            return None
        if kind == "Concat":
            # The two classes' probabilities, 1 - p and p.
            other = operands[-1]
            is_pair = len(operands) == 2 and not constants and other.ending == ending and shape[-1] == 2
            if is_pair and np.array_equal(first.terms, -other.terms):
                return replace(first, terms=np.concatenate([first.terms, other.terms], axis=-1))
        elif len(constants) == 1 and np.size(constants[0]) == 1:
            # The sigmoid itself stands in as the one neuron of a linear function.
            alone = _Tensor(np.array([ending.gain, ending.offset]), first.layer)
            line = _linear(kind, [alone if each is first else each.reshape(()) for each in operands], settings, ())
            if line is not None and line[0]:
                gain, offset = line.tolist()
                mirrored = Ending("Sigmoid", abs(gain), offset + min(gain, 0))
                return _Tensor(first.terms * np.sign(gain), first.layer, mirrored)
        return None


def _linear(kind: str, operands: list[Any], settings: dict[str, Any], shape: tuple[int, ...]) -> Floats | None:
    """The terms of the result, if the operator is linear in what varies."""
    is_varying = [isinstance(each, _Tensor) for each in operands]
    count = len(operands[is_varying.index(True)].terms)

    def terms(operand: Any) -> Floats:
        """With as many axes as the result, so that it broadcasts as it does in ONNX."""
        if isinstance(operand, _Tensor):
            own = operand.terms
        else:
            own = np.zeros((count, *np.shape(operand)))
            own[-1] = operand
        return own.reshape(count, *[1] * (len(shape) + 1 - own.ndim), *own.shape[1:])

    left, right = operands[0], operands[min(1, len(operands) - 1)]
    only_left = is_varying[0] and not any(is_varying[1:])
    if kind in ("Add", "Sub"):
        return terms(left) + terms(right) * (1 if kind == "Add" else -1)
    if kind == "Neg":
        return -terms(left)
    if kind == "Mul" and not all(is_varying):
        return terms(left) * right if only_left else terms(right) * left
    if not only_left:
        return None
    if kind == "Div":
        return terms(left) / right
    if kind == "MatMul" and right.ndim in (1, 2):
        return left.terms @ right
    if kind == "Gemm" and not settings.get("transA"):
        product = settings.get("alpha", 1.0) * left.terms @ (right.T if settings.get("transB") else right)
        return product + sum(settings.get("beta", 1.0) * terms(bias) for bias in operands[2:] if bias is not None)
    if kind == "Scaler":
        return (terms(left) - terms(settings.get("offset", 0.0))) * np.array(settings.get("scale", 1.0))
    if kind == "BatchNormalization" and len(shape) == 2 and not settings.get("training_mode"):
        gain, bias, mean, variance = operands[1:]
        return (terms(left) - terms(mean)) * gain / np.sqrt(variance + settings.get("epsilon", 1e-5)) + terms(bias)
    return None
