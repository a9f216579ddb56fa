"""BnBAD on auto93 repeated with 2 % noise. The original took 2.6 s or more to read and cluster 39,800 such rows."""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import stlwatch
from common import data, header, row, stlwatch_cpu

ORIGINAL_SECONDS = {"goals": 0.2 + 2.4 + 0.019, "inputs": 0.2 + 3.0 + 0.019}
"""Its best processor times to read, grow the tree and learn two lists, on an AMD EPYC. It is not run here."""


def processor_seconds(path, cluster_on):
    began = time.process_time()
    found = stlwatch.rules(path, cluster_on=cluster_on)
    assert found.best.rules and found.worst.rules
    return time.process_time() - began


cars, rng = pl.read_csv(data("tables/auto93.csv"), null_values="?", infer_schema_length=None), np.random.default_rng(0)
header("Rows", "Tree on", "Processor time", "Times the original", "Whole command")
with tempfile.TemporaryDirectory() as folder:
    for copies in (1, 100, 2500):
        table, path = pl.concat([cars] * copies), Path(folder, "cars.csv")
        noisy = (table[name] * rng.normal(1, 0.02, len(table)) for name in table.columns if name[0] in "$<>")
        table.with_columns(each.round(2) for each in noisy).write_csv(path, null_value="?")
        for cluster_on, original in ORIGINAL_SECONDS.items():
            seconds = np.median([processor_seconds(path, cluster_on) for _ in range(3)])
            whole, _ = stlwatch_cpu("rules", path, "--cluster-on", cluster_on)
            ratio = f"{original / seconds:.0f}" if copies == 100 else ""
            row(f"{len(table):,}", cluster_on, f"{1000 * seconds:.0f} ms", ratio, f"{whole:.1f} s")
