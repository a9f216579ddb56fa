"""Baselines learned from recordings of 4,000 streams by the command line, measured on 20,000 fresh streams."""

import tempfile
from pathlib import Path

from common import SYSTEMS, fresh_fleet, header, row, stlwatch
from stlwatch.monitor.core.baseline.learn import library_record
from stlwatch.monitor.storage.baseline_files import read_manifest
from stlwatch.simulators.catalog import load_system

header(
    "System",
    "Seed",
    "Learned in",
    "Anchors",
    "Covered",
    "Precision",
    "Firings explained",
    "Contradicted",
)
with tempfile.TemporaryDirectory() as folder:
    trace, baseline = Path(folder, "trace.jsonl"), Path(folder, "baseline")
    for name in SYSTEMS:
        system = load_system(name)
        fleet = fresh_fleet(system, 20_000, seed=99)
        for seed in (1, 2, 3):
            stlwatch("simulate", name, "--streams", 4000, "--seed", seed, "--out", trace)
            seconds, _ = stlwatch("learn", name, "--from", trace, "--out", baseline)
            anchors = read_manifest(baseline).anchors
            record = library_record(system, anchors, fleet)
            shares = (record.covered, record.precision, record.firings_explained, record.firings_contradicted)
            row(name, seed, f"{seconds:.0f} s", len(anchors), *(f"{share:.3f}" for share in shares))
