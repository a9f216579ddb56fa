"""Marabou on VertCAS queries: can the advisory score highest in the polytope? Only solving is timed."""

import json
import sys
import time
import warnings

import numpy as np

with warnings.catch_warnings(action="ignore"):
    from maraboupy import Marabou, MarabouCore
    from maraboupy.MarabouNetworkNNet import MarabouNetworkNNet

MAGNIFIED = 100
given = dict(np.load(sys.argv[1]))
options = Marabou.createOptions(verbosity=0, timeoutInSeconds=30)
wholes = [Marabou.read_nnet(str(path)) for path in given["files"]]


def over_box(whole, low, high):
    """The same network with every neuron's value magnified. Unmagnified, 3 of 300 queries wrongly come out "unsat"."""
    network = MarabouNetworkNNet()
    network.resetNetworkFromParameters(
        [(MAGNIFIED * np.array(whole.weights[0])).tolist(), *whole.weights[1:]],
        [(MAGNIFIED * np.array(bias)).tolist() for bias in whole.biases],
        inputMinimums=low.tolist(),
        inputMaximums=high.tolist(),
    )
    return network


verdicts, seconds = [], []
for previous, advisory, low, high, normals, limits in zip(
    *(given[name] for name in ("previous", "advisory", "low", "high", "normals", "limits")), strict=True
):
    mean, spread = np.array(wholes[previous].inputMeans), np.array(wholes[previous].inputRanges)
    network = over_box(wholes[previous], (low - mean) / spread, (high - mean) / spread)
    inputs, outputs = np.ravel(network.inputVars).tolist(), np.ravel(network.outputVars).tolist()
    # With tau fixed, the faces only repeat the box.
    for normal, limit in zip(normals, limits, strict=True) if low[3] < high[3] else ():
        slopes = normal * spread / spread[0]
        network.addInequality([inputs[0], inputs[-1]], [slopes[0], slopes[3]], (limit - normal @ mean) / spread[0])
    for rival in outputs:
        if rival != outputs[advisory]:
            network.addInequality([rival, outputs[advisory]], [1, -1], 0)
    query = network.getInputQuery()
    began = time.process_time()
    verdicts.append(MarabouCore.solve(query, options, "")[0])
    seconds.append(time.process_time() - began)
print(json.dumps({"verdicts": verdicts, "seconds": seconds}))
