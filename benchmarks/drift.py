"""False alarms and delays of drift detection on simulated fleets, beside river's ADWIN.

With --quick, it leaves out the peer and the other baselines, and makes fewer runs. With --costs, it only times the
watchers.
"""

import sys
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from common import SYSTEMS, default_baseline, header, headline, row, run_peer
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.learn import learn_baseline, record_simulation
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet
from stlwatch.simulators.sensors import scaled
from stlwatch.system import Fault

QUICK = "--quick" in sys.argv
HEALTHY_RUNS, FAULTY_RUNS = 20, 3 if QUICK else 5
HEALTHY_FIRST = 100 if QUICK else 1500
SHAPES = {
    "staggered": {"streams": 3000},
    "lockstep": {"streams": 3000, "lockstep": True},
    "one stream": {"streams": 1, "steps": 180_000},
}
BASELINES = {
    "4,000 streams, 1 % noise": {"streams": 4000, "noise": 0.01},
    "2,000 streams, 1 % noise": {"streams": 2000, "noise": 0.01},
    "300 streams, 1 % noise": {"streams": 300, "noise": 0.01},
    "20 streams of 12,000": {"streams": 20, "steps": 12_000},
    "1 stream of 3,000, 1 % noise": {"streams": 1, "steps": 3000, "noise": 0.01},
}


def late(values, _):
    return values[:, np.maximum(0, np.arange(values.shape[1]) - 1)]


# These are not bundled with the systems.
LATER_FAULTS = {
    "transmission": {
        "speed 3 mph high": Fault("", sensors={"speed": lambda x, _: x + 3}),
        "rpm 5 % high": Fault("", sensors={"rpm": scaled(1.05)}),
        "throttle a step late": Fault("", sensors={"throttle": late}),
        "speed in steps of 5": Fault("", sensors={"speed": lambda x, _: 5 * np.round(x / 5)}),
        "speed creeps 0.1 mph a step": Fault("", sensors={"speed": lambda x, _: x + 0.1 * np.arange(x.shape[1])}),
        "jerky drivers": Fault("", world={"throttle_step": 0.25}),
    },
    "acas-xu": {
        "theta in degrees": Fault("", sensors={"theta": scaled(180 / np.pi)}),
        "psi's sign flipped": Fault("", sensors={"psi": scaled(-1)}),
        "v_own in knots": Fault("", sensors={"v_own": scaled(0.5925)}),
        "rho a step late": Fault("", sensors={"rho": late}),
        "theta 0.1 rad off": Fault("", sensors={"theta": lambda x, _: x + 0.1}),
        "head-on intruders only": Fault("", world={"intruder_headings": (np.pi - 0.3, np.pi + 0.3)}),
    },
}


def watch(baseline, fleet):
    """The times of drift events, and whether any region turned suspect."""
    events = Engine(baseline).feed(Batch.of_fleet(fleet)).events
    return [event.time for event in events if event.type == "drift"], any(event.type == "suspect" for event in events)


def first_delay(baseline, fleet):
    """It stops at the first alarm after the fault."""
    engine = Engine(baseline)
    for part in Batch.of_fleet(fleet).parts(8192):
        if (found := delay(fleet, [each.time for each in engine.feed(part).events if each.type == "drift"])) < np.inf:
            return found
    return np.inf


def median(delays):
    """A missed fault counts as an endless delay."""
    found = sum(np.isfinite(delays))
    middle = f"{np.median(delays):g}" if np.isfinite(np.median(delays)) else "missed"
    return middle if found == len(delays) else f"{middle} ({found} of {len(delays)})"


def delay(fleet, times):
    return min([time - fleet.first_fault_time for time in times if time >= fleet.first_fault_time], default=np.inf)


def false_alarms(baseline):
    system = baseline.system
    header(
        f"{system.name}: healthy runs that alarm, of {HEALTHY_RUNS} (that make a region suspect)",
        *SHAPES,
        "First fault's delay",
    )
    for name, plan in {"default": None, **({} if QUICK else BASELINES)}.items():
        if plan:
            baseline = learn_baseline(system, record_simulation(system, FleetPlan(**plan, seed=999)), SearchSettings())
        noise, cells = (plan or {}).get("noise", 0), []
        for shape in SHAPES.values():
            fleets = (
                simulate_fleet(system, FleetPlan(**shape, noise=noise, seed=seed)) for seed in range(HEALTHY_RUNS)
            )
            runs = [watch(baseline, fleet) for fleet in fleets]
            cells.append(f"{sum(bool(times) for times, _ in runs)} ({sum(suspect for _, suspect in runs)})")
        shape = (
            {"streams": 1, "steps": 20_000, "fault_from_step": 6000} if "steps" in (plan or {}) else {"streams": 1500}
        )
        plans = (
            FleetPlan(**shape, noise=noise, fault=next(iter(system.faults)), seed=seed) for seed in range(FAULTY_RUNS)
        )
        fleets = (simulate_fleet(system, each) for each in plans)
        row(name, *cells, median([delay(fleet, watch(baseline, fleet)[0]) for fleet in fleets]))


def delays(baseline):
    system = replace(baseline.system, faults={**baseline.system.faults, **LATER_FAULTS[baseline.system.name]})
    fleets = {
        (fault, share, seed): simulate_fleet(
            system,
            FleetPlan(
                streams=HEALTHY_FIRST + 1500,
                fault=fault,
                fault_share=share,
                fault_from_stream=HEALTHY_FIRST,
                seed=100 + seed,
            ),
        )
        for fault in system.faults
        for share in (1.0, 0.1)
        for seed in range(FAULTY_RUNS)
    }
    ours = {key: first_delay(baseline, fleet) for key, fleet in fleets.items()}
    if QUICK:
        header(f"{system.name}: median delay, s", "All faulty", "A tenth faulty")
        groups = {"**bundled faults**": baseline.system.faults, "**later faults**": LATER_FAULTS[system.name]}
        for label, faults in ({fault: [fault] for fault in system.faults} | groups).items():
            row(
                label,
                *(
                    median([d for key, d in ours.items() if key[0] in faults and key[1] == share])
                    for share in (1.0, 0.1)
                ),
            )
        return
    raw = baseline.traffic.values[:, : len(system.signals)]
    varying = raw.std(axis=0) > 0

    def standardised(runs):
        return np.array(
            [((run.values - raw.mean(axis=0))[:, varying] / raw.std(axis=0)[varying]).astype("f4") for run in runs]
        )

    peer = run_peer(
        "river",
        healthy=standardised(
            simulate_fleet(system, FleetPlan(streams=3000, seed=seed)) for seed in range(HEALTHY_RUNS)
        ),
        faulty=standardised(fleets.values()),
        onsets=[fleet.times.searchsorted(fleet.first_fault_time) for fleet in fleets.values()],
    )
    theirs = {
        key: np.inf if at is None else delay(fleet, [fleet.times[at]])
        for (key, fleet), at in zip(fleets.items(), peer["alarms"], strict=True)
    }

    def line(label, faults):
        columns = ((delays, share) for share in (1.0, 0.1) for delays in (ours, theirs))
        row(
            label,
            *(
                median([d for (fault, part, _), d in delays.items() if fault in faults and part == share])
                for delays, share in columns
            ),
        )

    header(f"{system.name}: median delay, s", "All faulty", "ADWIN", "A tenth faulty", "ADWIN")
    for label, faults in (
        ("**bundled faults**", baseline.system.faults),
        ("**later faults**", LATER_FAULTS[system.name]),
    ):
        for fault in faults:
            line(fault, [fault])
        line(label, faults)
    bundled = [key for key in fleets if key[0] in baseline.system.faults and key[1] == 1]
    own, adwins = (np.median([each[key] for key in bundled]) for each in (ours, theirs))
    headline(f"Delay of a drift alarm, {system.name}", own, "river's ADWIN", adwins, "s")
    print(f"\nADWIN's delta is {peer['delta']:g}; it alarms in {peer['false_alarms']} of {HEALTHY_RUNS} healthy runs.")


def watcher_seconds(baseline, batch, size, most):
    """The CPU time of the drift and novelty watchers for each million samples."""
    engine, spent, count = Engine(baseline), Counter(), 0

    def observe(watcher, own, step):
        began = time.thread_time()
        events = list(own(step))
        spent[watcher.name] += time.thread_time() - began
        return events

    for watcher in (engine.drift, engine.novelty):
        watcher.observe = partial(observe, watcher, watcher.observe)
    for part in islice(batch.parts(size), most):
        engine.feed(part)
        count += len(part.times)
    return [1e6 * spent[name] / count for name in ("drift", "novelty")]


def costs(baseline):
    header(f"{baseline.system.name}: CPU seconds for a million samples", "Drift", "Novelty")
    for label, plan, size, most in (
        ("batches of 32,768 from staggered streams", {"streams": 8000}, 32_768, None),
        ("the same with a fault in every stream", {"streams": 8000, "fault": "noisy-rho"}, 32_768, None),
        ("batches of 1,000 from as many streams", {"streams": 10_000, "steps": 20, "lockstep": True}, 1000, None),
        ("one sample at a time", {"streams": 1, "steps": 600}, 1, 600),
    ):
        batch = Batch.of_fleet(simulate_fleet(baseline.system, FleetPlan(**plan)))
        best = np.min([watcher_seconds(baseline, batch, size, most) for _ in range(3)], axis=0)
        row(label, *(f"{each:.2g}" for each in best))


if __name__ == "__main__":
    costs(default_baseline("acas-xu"))
    for name in () if "--costs" in sys.argv else SYSTEMS:
        delays(default_baseline(name))
        false_alarms(default_baseline(name))
