"""Baselines learned from recordings of 4,000 streams by the command line, measured on 20,000 fresh streams."""

import tempfile
from pathlib import Path

from common import SYSTEMS, fresh_fleet, header, row, stlwatch
from stlwatch.monitor.core.baseline.learn import library_record
from stlwatch.monitor.storage.baseline_files import read_manifest
from stlwatch.simulators.catalog import load_system

header("System", "Anchors", "Windows covered", "Precision", "Changes explained", "Changes contradicted")
with tempfile.TemporaryDirectory() as folder:
    trace, baseline = Path(folder, "trace.jsonl"), Path(folder, "baseline")
    for name in SYSTEMS:
        system = load_system(name)
        fleet = fresh_fleet(system, 20_000, seed=99)
        stlwatch("simulate", name, "--streams", 4000, "--seed", 1, "--out", trace)
        stlwatch("learn", name, "--from", trace, "--out", baseline)
        anchors = read_manifest(baseline).anchors
        record = library_record(system, anchors, fleet)
        shares = (record.covered, record.precision, record.firings_explained, record.firings_contradicted)
        row(name, len(anchors), *(f"{share:.1%}" for share in shares))
