"""Quix Streams decodes and counts a topic."""

import json
import sys
import tempfile
import time
import uuid

import numpy as np
from quixstreams import Application

given = np.load(sys.argv[1])
records, count, began = int(given["records"]), 0, 0.0
with tempfile.TemporaryDirectory() as folder:
    app = Application(
        str(given["address"]),
        consumer_group=uuid.uuid4().hex,
        auto_offset_reset="earliest",
        state_dir=folder,
        loglevel="ERROR",
    )

    def tally(_):
        global count, began
        count += 1
        if count == 1:
            began = time.perf_counter()
        elif count == records:
            print(json.dumps(records / (time.perf_counter() - began)))
            app.stop()

    app.dataframe(app.topic(str(given["topic"]), value_deserializer="json")).update(tally)
    app.run()
