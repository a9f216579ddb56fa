"""Writes a made-up recording of 400 pumps: record.py FILE [--worn]"""

import sys

import numpy as np

worn = "--worn" in sys.argv
rng = np.random.default_rng(int(worn))
with open(sys.argv[1], "w") as file:
    print("stream,time,pressure,flow", file=file)
    for pump in range(400):
        pressure = rng.normal(5, 1)
        for step in range(100):
            pressure += 0.1 * (5 - pressure) + rng.normal(0, 0.4)
            flow = (4 if worn else 6) * pressure + rng.normal(0, 0.2)
            print(f"pump-{pump},{step / 10},{pressure:.3f},{flow:.3f}", file=file)
