"""Small networks for the verifier's tests, and their scores computed apart from the product."""

import numpy as np

from stlwatch.networks.nnet import Network


def network_of(weights, biases, clamp):
    weights, biases = (tuple(np.array(each, float) for each in arrays) for arrays in (weights, biases))
    ones = np.ones(weights[0].shape[1])
    return Network(weights, biases, -clamp * ones, clamp * ones, 0 * ones, ones, 0.0, 1.0)


def scores_of(network, points):
    values = (np.clip(points, network.input_low, network.input_high) - network.input_mean) / network.input_range
    for layer, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        values = (np.maximum(values, 0) if layer else values) @ weight.T + bias
    return values * network.output_range + network.output_mean


def nnet_text(network):
    sizes = [len(network.input_low), *map(len, network.biases)]
    rows = [[len(sizes) - 1, sizes[0], sizes[-1], max(sizes)], sizes, [0], network.input_low, network.input_high]
    rows += [[*network.input_mean, network.output_mean], [*network.input_range, network.output_range]]
    for weight, bias in zip(network.weights, network.biases, strict=True):
        rows += [*weight, *bias[:, None]]
    return "".join(",".join(map(str, row)) + ",\n" for row in rows)
