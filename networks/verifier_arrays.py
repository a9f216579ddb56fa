"""A network, and the room to bound it in, laid out for the verifier's kernels."""

from typing import NamedTuple

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.networks.nnet import Network
from stlwatch.signals import Floats, Ints

MAX_WIDTH = 1024
MAX_INPUTS = 64


class Layers(NamedTuple):
    """A network on raw inputs, with every layer padded to one width."""

    backward: Floats
    """(layer, output, input)"""
    forward: Floats
    """(layer, input, output)"""
    magnitudes: Floats
    biases: Floats
    clamp: Floats
    """(2, input): the least and greatest."""
    gains: Floats
    """Times the inputs' sizes and then 1, a bound on the size of all that is summed into one score."""


class Scratch(NamedTuple):
    """A linear function has a term for each input, then a constant. Rows are multiplied in pairs, so one is spare."""

    middle: Floats
    """(layer + 1, term, width): the mean of each neuron's lower and upper linear function."""
    spread: Floats
    """(3, term, width): half their difference, before a layer and after it; and the inputs', which is zero."""
    active: Floats
    """(term, width): `middle` after the ReLU."""
    relaxed: Floats
    """(layer, 3, width): each ReLU's lower slope, upper slope and upper offset."""
    live: Ints
    """(layer, width + 1): the layer's inputs, those that can be non-zero first; and last, how many those are."""
    span: Floats
    """(2, width): the current layer's least and greatest values."""
    rows: Floats
    """(2, 2 * width, width): weights on neurons, before and after a step back."""
    bounds: Floats
    """(2 * width, term): the linear lower bound of each row."""
    pull: Floats
    """(layer, output, width): each rival's weights on each layer."""
    faces: Floats
    """(face, term): the polytope's, at most zero inside it."""
    boxes: Floats
    """(budget, 2, input): a queue, so that the widest go first."""
    spare: Floats
    """(3, 2, input)"""
    values: Floats
    """(2, 2, width): two trial points, before and after a layer."""


def padded(network: Network) -> Layers:
    widest, inputs = max(max(weight.shape) for weight in network.weights), network.weights[0].shape[1]
    if widest > MAX_WIDTH or inputs > MAX_INPUTS or len(network.biases[-1]) < 2:
        raise ModelError(
            f"the verifier takes up to {MAX_INPUTS} inputs, up to {MAX_WIDTH} neurons a layer, and two or more outputs"
        )
    width, count = -(-widest // 8) * 8, len(network.weights)
    weights, biases = np.zeros((count, width, width)), np.zeros((count, width))
    for layer, (weight, bias) in enumerate(zip(*network.folded(np.sign(network.output_range), 0.0), strict=True)):
        weights[layer, : weight.shape[0], : weight.shape[1]], biases[layer, : len(bias)] = weight, bias
    clamp = np.array([network.input_low, network.input_high], float)
    if not (np.isfinite(weights).all() and np.isfinite(biases).all() and (clamp[0] <= clamp[1]).all()):
        raise ModelError("the network has a weight that is not finite, or an input whose minimum exceeds its maximum")
    forward = np.ascontiguousarray(weights.swapaxes(1, 2))
    sizes = np.eye(inputs + 1, width)
    sizes[-1] = 0
    for weight, bias in zip(np.abs(forward), np.abs(biases), strict=True):
        sizes = sizes @ weight
        sizes[-1] += bias
    return Layers(weights, forward, np.abs(forward), biases, clamp, sizes.max(axis=1))


def scratch_for(net: Layers, outputs: int, faces: int, budget: int) -> Scratch:
    (layers, width), inputs = net.biases.shape, net.clamp.shape[1]
    terms = inputs + 1
    return Scratch(
        middle=np.zeros((layers + 1, terms + 1, width)),
        spread=np.zeros((3, terms + 1, width)),
        active=np.zeros((terms + 1, width)),
        relaxed=np.zeros((layers, 3, width)),
        live=np.tile([*range(width), inputs], (layers, 1)),
        span=np.zeros((2, width)),
        rows=np.zeros((2, 2 * width, width)),
        bounds=np.zeros((2 * width, terms)),
        pull=np.zeros((layers, outputs, width)),
        faces=np.zeros((faces, terms)),
        boxes=np.empty((budget, 2, inputs)),
        spare=np.zeros((3, 2, inputs)),
        values=np.zeros((2, 2, width)),
    )
