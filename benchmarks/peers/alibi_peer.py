"""alibi's AnchorTabular on flattened ACAS Xu windows. It explains why the advisory leaves SR."""

import json
import logging
import re
import sys
import time

import numpy as np
import onnxruntime
from alibi.explainers import AnchorTabular

logging.disable(logging.WARNING)
given = np.load(sys.argv[1])
train, fresh, fresh_labels = given["train"], given["fresh"], given["fresh_labels"]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(given["graph"].tobytes(), options)
CONDITION = re.compile(r"(?:(\S+) < )?f(\d+) (<=|>) (\S+)")


def leaves_strong_right(windows):
    inputs = np.column_stack([windows[:, -3:], np.broadcast_to([300, 100], (len(windows), 2))]).astype(np.float32)
    return (session.run(None, {"input": inputs})[0].argmin(axis=1) != 4).astype(int)


def on_fresh(conditions, percentiles):
    """alibi prints thresholds to two decimals, so each is snapped back to its percentile."""
    matched = np.ones(len(fresh), bool)
    for text in conditions:
        low, column, relation, bound = CONDITION.fullmatch(text).groups()
        cuts, values = np.percentile(train[:, int(column)], percentiles), fresh[:, int(column)]
        above, up_to = (bound, None) if relation == ">" else (low, bound)
        if above:
            matched &= values > cuts[np.abs(cuts - float(above)).argmin()]
        if up_to:
            matched &= values <= cuts[np.abs(cuts - float(up_to)).argmin()]
    return float(fresh_labels[matched].mean()) if matched.any() else 0.0, float(matched.mean())


results = {}
for target, percentiles in ((0.95, (25, 50, 75)), (0.99, tuple(range(10, 100, 10)))):
    explainer = AnchorTabular(leaves_strong_right, [f"f{column}" for column in range(train.shape[1])], seed=0)
    explainer.fit(train, disc_perc=percentiles)
    results[target] = []
    for instance in given["instances"]:
        began = time.process_time()
        result = explainer.explain(instance, threshold=target)
        seconds = time.process_time() - began
        results[target].append([seconds, float(result.precision), *on_fresh(result.anchor, percentiles)])
print(json.dumps(results))
