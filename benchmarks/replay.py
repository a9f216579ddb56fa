"""Replay of a million ACAS Xu samples by the command line, against bare inference and a per-sample loop."""

import tempfile
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np

from common import default_baseline, fresh_fleet, header, headline, row, stlwatch, timed
from per_sample_loop import PerSampleLoop

ROUNDS = 5
LOOP_SAMPLES = 3000
TRACES = {
    "16,667 streams of 60, JSON Lines": ("a.jsonl", "--streams", 16_667),
    "the same with a fault": ("b.jsonl", "--streams", 16_667, "--fault", "noisy-rho"),
    "the same in lockstep": ("c.jsonl", "--streams", 16_667, "--lockstep"),
    "the same in CSV": ("d.csv", "--streams", 16_667),
    "one stream, JSON Lines": ("e.jsonl", "--streams", 1, "--steps", 1_000_020),
}
baseline = default_baseline("acas-xu")
system = baseline.system
per_sample = PerSampleLoop(baseline)


def bare_rate():
    inputs = {"input": fresh_fleet(system, 100, seed=0).windows.series[:4096, :5].astype(np.float32)}
    return 250 * 4096 / timed(lambda: [per_sample.sessions[0].run(None, inputs) for _ in range(250)])[0]


def loop_rate(trace):
    with trace.open() as file:
        return LOOP_SAMPLES / timed(lambda: per_sample.run(islice(file, LOOP_SAMPLES)))[0]


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)

    def replay(trace):
        return stlwatch("replay", "acas-xu", folder / trace, "--explain", "none", "--events", folder / "events")

    stlwatch("simulate", "acas-xu", "--streams", 10, "--out", folder / "tiny.jsonl")
    header("Trace", "Samples a second", "Of bare onnxruntime", "Times the loop", "Peak memory")
    limits = []
    for label, (trace, *plan) in TRACES.items():
        stlwatch("simulate", "acas-xu", "--out", folder / trace, *plan)
        rounds = [
            (*replay(trace), replay("tiny.jsonl")[0], bare_rate(), loop_rate(folder / "a.jsonl")) for _ in range(ROUNDS)
        ]
        # The best of each: start-up is subtracted, so a slow one would flatter the rate.
        (seconds, _, start_up, _, _), (_, memory, _, bare, loop) = np.min(rounds, axis=0), np.max(rounds, axis=0)
        rate = (1_000_020 - 600) / (seconds - start_up)
        limits.append((bare, loop, start_up))
        if trace == "a.jsonl":
            headline("Replay of ACAS Xu", rate, "a loop with onnxruntime and rtamt", loop, "samples/s")
            headline("Replay of ACAS Xu", rate, "limit: batched onnxruntime", bare, "samples/s")
        row(label, f"{rate:,.0f}", f"1/{bare / rate:.1f}", f"{rate / loop:.0f}", f"{memory:.0f} MB")
    print(
        "\nBare onnxruntime: {:,.0f} a second. The loop: {:,.0f}. Start-up: {:.1f} s.".format(
            *map(median, zip(*limits, strict=True))
        )
    )
