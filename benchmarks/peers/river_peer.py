"""river's ADWIN, one per standardised signal, as eager as it can be with at most 1 healthy run in 20 alarming."""

import json
import sys

import numpy as np
from river.drift import ADWIN

DELTAS = [10.0**-power for power in (2, 5, 10, 20, 30, 40, 60, 80, 100, 125, 150, 200, 250, 300)]
given = np.load(sys.argv[1])
healthy, faulty, onsets = given["healthy"], given["faulty"], given["onsets"]


def first_alarm(run, delta, after=0):
    first = len(run)
    for signal in run.T:
        detector = ADWIN(delta=delta)
        for row, value in enumerate(signal[:first].tolist()):
            detector.update(value)
            if detector.drift_detected and row >= after:
                first = row
                break
    return first if first < len(run) else None


def false_alarms(delta):
    count = 0
    for run in healthy:
        count += first_alarm(run, delta) is not None
        if count > len(healthy) / 20:
            return None
    return count


delta, count = next((delta, count) for delta in DELTAS if (count := false_alarms(delta)) is not None)
alarms = [first_alarm(run, delta, onset) for run, onset in zip(faulty, onsets, strict=True)]
print(json.dumps({"delta": delta, "false_alarms": count, "alarms": alarms}))
