"""A monitor in the caller's own loop, against the per-sample loop that a user would write."""

import json

from common import cpu_timed, default_baseline, header, headline, row
from per_sample_loop import PerSampleLoop
from stlwatch import Baseline, Monitor
from stlwatch.monitor.inputs.formats.writers import fleet_frame
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

ROUNDS, SAMPLES = 3, 3000
baseline = Baseline(default_baseline("acas-xu"))
system, loop = baseline.system, PerSampleLoop(baseline.core)


def cpu_seconds(work, *arguments):
    return cpu_timed(work, *arguments)[0]


def fleet(streams, steps, seed=0):
    return fleet_frame(system, simulate_fleet(system, FleetPlan(streams=streams, steps=steps, seed=seed)), False)


def stepped(monitor, lines):
    for line in lines:
        monitor.step(json.loads(line))


def fed(monitor, parts):
    for part in parts:
        monitor.feed(part)


def warmed():
    """Like the loop's, its rtamt monitors are built before the clock starts."""
    monitor = Monitor(system, baseline)
    monitor.feed(earlier)
    return monitor


def lines_of(frame):
    return frame.write_ndjson().splitlines()


many, large, earlier = fleet(SAMPLES // 60, 60), fleet(4000, 60), fleet(200, 60, seed=1)
CASES = {
    "`step`, 50 streams": (stepped, lines_of(many), SAMPLES),
    "`step`, one stream": (stepped, lines_of(fleet(1, SAMPLES)), SAMPLES),
    "`feed`, frames of 100 rows": (fed, list(many.iter_slices(100)), SAMPLES),
    "`feed`, a frame of 240,000 rows": (fed, [large], len(large)),
}
header("Call", "Samples a second", "The loop", "Times the loop")
for label, (work, given, count) in CASES.items():
    rounds = [(cpu_seconds(work, warmed(), given), cpu_seconds(loop.run, lines_of(many))) for _ in range(ROUNDS)]
    rate, peer = count / min(ours for ours, _ in rounds), SAMPLES / min(theirs for _, theirs in rounds)
    row(label, f"{rate:,.0f}", f"{peer:,.0f}", f"{rate / peer:.1f}")
    if label == "`step`, 50 streams":
        headline("`Monitor.step` on ACAS Xu", rate, "a loop with onnxruntime and rtamt", peer, "samples/s")
second = min(cpu_seconds(Monitor, system, baseline) for _ in range(ROUNDS))
print(f"\nA second monitor starts in {1000 * second:.1f} ms.")
