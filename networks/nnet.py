"""Kyle Julian's .nnet text format for ReLU networks."""

from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.signals import LARGEST_VALUE, Floats


@dataclass(frozen=True, slots=True)
class Network:
    """Inputs are clipped, then normalised; a ReLU follows every layer but the last."""

    weights: tuple[Floats, ...]
    """Per layer, of shape (outputs, inputs)."""
    biases: tuple[Floats, ...]
    input_low: Floats
    input_high: Floats
    input_mean: Floats
    input_range: Floats
    output_mean: float
    output_range: float

    def folded(self, output_range: float, output_mean: float) -> tuple[list[Floats], list[Floats]]:
        """Weights and biases for raw, clipped inputs. Scaling is linear, so it folds into the first and last layers."""
        weights, biases = list(self.weights), list(self.biases)
        weights[0] = weights[0] / self.input_range
        biases[0] = biases[0] - weights[0] @ self.input_mean
        weights[-1] = weights[-1] * output_range
        biases[-1] = biases[-1] * output_range + output_mean
        return weights, biases


def read_nnet(path: Path) -> Network:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    rows = (
        np.array(line.strip().rstrip(",").split(","), dtype=np.float64)
        for line in lines
        if line.strip() and not line.startswith("//")
    )
    try:
        _, sizes, _, low, high, means, ranges = islice(rows, 7)
        weights, biases = [], []
        if len(sizes) < 2 or not all(1 <= size < 1 << 31 and size.is_integer() for size in sizes):
            raise ValueError("its second row must give each layer's size")
        for inputs, outputs in pairwise(sizes.astype(int)):
            weights.append(np.array(list(islice(rows, outputs))).reshape(outputs, inputs))
            biases.append(np.array(list(islice(rows, outputs))).reshape(outputs))
    except ValueError as error:
        raise ModelError(f"{path}: not a complete .nnet file ({error})") from error
    if not len(low) == len(high) == len(means) - 1 == len(ranges) - 1 == sizes[0]:
        raise ModelError(f"{path}: its header needs limits for {sizes[0]:g} inputs, and one more mean and range")
    network = Network(tuple(weights), tuple(biases), low, high, means[:-1], ranges[:-1], means[-1], ranges[-1])
    with np.errstate(all="ignore"):
        folded = chain(*network.folded(network.output_range, network.output_mean))
        if not ((low <= high).all() and all((np.abs(each) <= LARGEST_VALUE).all() for each in folded)):
            raise ModelError(f"{path}: it has a weight that is not finite, a range of 0, or limits out of order")
    return network
