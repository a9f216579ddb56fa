"""How a replay grows with its trace."""

import contextlib
import tempfile
from statistics import median

from common import default_baseline, header, row, stlwatch

SAMPLES = 1_000_000


def growth():
    header("System", "Samples", "Seconds", "Peak MB")
    for system in ("transmission", "acas-xu"):
        default_baseline(system)
        for streams in (10, SAMPLES // 60, 10 * SAMPLES // 60):
            stlwatch("simulate", system, "--streams", streams, "--out", "fleet.jsonl")
            runs = [
                stlwatch("replay", system, "fleet.jsonl", "--explain", "none") for _ in range(5 if streams == 10 else 1)
            ]
            row(system, f"{60 * streams:,}", f"{median(s for s, _ in runs):.1f}", f"{runs[-1][1]:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        growth()
