"""Pathway decodes and counts a topic, on two threads."""

import json
import os
import sys
import uuid
from time import perf_counter

os.environ["PATHWAY_THREADS"] = "2"

import numpy as np
import pathway as pw

given = np.load(sys.argv[1])
records, first = int(given["records"]), None
settings = {"bootstrap.servers": str(given["address"]), "group.id": uuid.uuid4().hex, "auto.offset.reset": "earliest"}
schema = pw.schema_from_types(stream=str, **dict.fromkeys(given["numbers"].tolist(), float))
table = pw.io.kafka.read(settings, str(given["topic"]), schema=schema, format="json", autocommit_duration_ms=100)


def tally(key, row, time, is_addition):
    global first
    if is_addition:
        first = first or (row["count"], perf_counter())
        if row["count"] >= records:
            print(json.dumps((row["count"] - first[0]) / (perf_counter() - first[1])), flush=True)
            # It has no other way to stop reading.
            os._exit(0)


pw.io.subscribe(table.reduce(count=pw.reducers.count()), tally)
pw.run(monitoring_level=pw.MonitoringLevel.NONE, default_logging=False)
