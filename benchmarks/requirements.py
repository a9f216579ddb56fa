"""Requirements beside rtamt and reelay, in samples per CPU second; then their cost in the engine."""

import time
from dataclasses import replace

import numpy as np
import rtamt

from common import default_baseline, header, headline, row, run_peer
from stlwatch.api.check import check
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

SAMPLES, PEER_SAMPLES, RTAMT_SAMPLES = 1_000_000, 50_000, 4000
# Ours and rtamt's text, then reelay's, which has no future operators.
FORMULAS = {
    "(once[0,5](x > 0.5)) and (historically[1,4](y < 1.5))": "once[0:5]{x > 0.5} and historically[1:4]{y < 1.5}",
    "(x > 1) implies (once[0,100](y < 0))": "{x > 1} implies once[0:100]{y < 0}",
    "historically[0,1000](x < 3)": "historically[0:1000]{x < 3}",
    "(x > -1) since[2,20] (y > 1)": "{x > -1} since[2:20] {y > 1}",
    "(x > -1) since (y > 1)": "{x > -1} since {y > 1}",
    "(x > 1) implies (eventually[0,20](y < 0))": None,
    "(x > -1) until[2,20] (y > 1)": None,
}
FLEET_REQUIREMENTS = {
    "none": {},
    "one, 5 samples back": {"revs": "once[0,5](rpm < 5000)"},
    "ten, 2 to 20 samples ahead": {str(n): f"rpm > 4500 -> eventually[0,{2 * n}](rpm < 4500)" for n in range(1, 11)},
}


def cpu_seconds(work, rounds=3):
    runs = []
    for _ in range(rounds):
        began = time.process_time()
        result = work()
        runs.append(time.process_time() - began)
    return min(runs), result


def parsed(specification, formula):
    for name in "xy":
        specification.declare_var(name, "float")
    specification.spec = formula
    specification.parse()
    return specification


def offline(formula, x, y):
    specification = parsed(rtamt.StlDiscreteTimeOfflineSpecification(), formula)
    return [value for _, value in specification.evaluate({"time": list(range(len(x))), "x": x, "y": y})]


def online(formula, x, y):
    specification = parsed(rtamt.StlDiscreteTimeOnlineSpecification(), formula)
    specification.pastify()
    return [specification.update(step, [("x", x[step]), ("y", y[step])]) for step in range(len(x))]


def share_differing(table, theirs):
    ours = table["robustness"].to_numpy()
    known = ~np.isnan(ours)
    return (np.abs(ours[known] - np.array(theirs)[known]) > 1e-12).mean()


def beside_peers(formula, trace, reelay):
    def first(count):
        return {name: values[:count] for name, values in trace.items()}

    rate = SAMPLES / cpu_seconds(lambda: check(formula, trace))[0]
    x, y = (values.tolist() for values in first(RTAMT_SAMPLES).values())
    short, table = cpu_seconds(lambda: check(formula, first(RTAMT_SAMPLES)))
    seconds, expected = cpu_seconds(lambda: offline(formula, x, y))
    assert share_differing(table, expected) == 0
    peers = [RTAMT_SAMPLES / cpu_seconds(lambda: online(formula, x, y))[0], RTAMT_SAMPLES / seconds]
    if reelay:
        peers.append(PEER_SAMPLES / reelay["seconds"])
    if formula == next(iter(FORMULAS)):
        for name, peer in zip(("rtamt, offline", "reelay"), peers[1:], strict=True):
            headline("`check` of a two-term formula", rate, name, peer, "samples/s")
    cells = [f"{peer:,.0f} ({rate / peer:,.0f}x)" for peer in peers]
    if reelay and (share := share_differing(check(formula, first(PEER_SAMPLES)), reelay["robustness"])):
        cells[-1] += f", differs on {share:.0%}"
    row(f"`{formula}`", f"{rate:,.0f}", *cells, *["none"] * (not reelay), f"{seconds / short:.0f}x")


def in_the_engine(baseline, label, fleet):
    baseline = replace(baseline, system=replace(baseline.system, requirements=FLEET_REQUIREMENTS[label]))
    cells = []
    for parts in (fleet.parts(65_536), fleet.parts(500)[:100]):
        engines = [Engine(baseline) for _ in range(3)]
        seconds, _ = cpu_seconds(lambda: list(map(engines.pop().feed, parts)))  # noqa: B023
        cells.append(f"{sum(map(len, parts)) / seconds:,.0f}")
    row(label, *cells, f"{sum(event.type == 'violation' for event in Engine(baseline).feed(fleet).events):,}")


noise = np.random.default_rng(0).normal(size=(2, SAMPLES))
signals = dict(zip("xy", (np.convolve(each, np.ones(25) / 5, "same") for each in noise), strict=True))
patterns = [pattern for pattern in FORMULAS.values() if pattern]
opening = {name: values[:PEER_SAMPLES] for name, values in signals.items()}
by_reelay = dict(zip(patterns, run_peer("reelay", patterns=patterns, **opening), strict=True))
header("Formula", "`check`", "rtamt online", "rtamt offline", "reelay", "On 4,000 samples, against rtamt offline")
for text, pattern in FORMULAS.items():
    beside_peers(text, signals, by_reelay.get(pattern))

cars = default_baseline("transmission")
header("Requirements", "Batches of 65,536", "Batches of 500", "Violations")
for name in FLEET_REQUIREMENTS:
    in_the_engine(cars, name, Batch.of_fleet(simulate_fleet(cars.system, FleetPlan(streams=5000, steps=60))))
