"""reelay's online monitor on each pattern: its CPU seconds, and the robustness that it gives."""

import json
import sys
import time

import numpy as np
import reelay

given = np.load(sys.argv[1])
samples = [{"x": x, "y": y} for x, y in zip(given["x"].tolist(), given["y"].tolist(), strict=True)]
results = []
for pattern in given["patterns"].tolist():
    runs = []
    for _ in range(3):
        update = reelay.discrete_timed_monitor(pattern=pattern, semantics="robustness", condense=False).update
        began = time.process_time()
        values = [update(sample)["value"] for sample in samples]
        runs.append(time.process_time() - began)
    results.append({"seconds": min(runs), "robustness": values})
print(json.dumps(results))
