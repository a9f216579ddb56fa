"""The verifier against Marabou on the same queries, the full sweep, and what the runtime check costs a replay."""

import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from common import cpu_timed, default_baseline, header, headline, row, run_peer, stlwatch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.inputs.read import read_trace
from stlwatch.networks.verifier import Polytopes, Verdict, Verifier
from stlwatch.networks.weights import vertcas_files
from stlwatch.simulators.vertcas.advisories import ADVISORIES
from stlwatch.simulators.vertcas.networks import Networks
from stlwatch.simulators.vertcas.regions import allowed_after, checked_region
from stlwatch.simulators.vertcas.slices import approximate, queries
from stlwatch.simulators.vertcas.sweep import rate_cells, sweep

QUERIES = 300
PAPERS_STEP = 1 / 16
ROUNDS = 3
STREAMS = 5000
MARABOUS_WORDS = {Verdict.PROVED: "unsat", Verdict.WITNESS: "sat", Verdict.UNKNOWN: "unknown"}


def against_marabou():
    cells = [
        (previous, ADVISORIES.index(advisory), rates)
        for previous, name in enumerate(ADVISORIES)
        for advisory in allowed_after(name)
        for rates in rate_cells()
    ]
    regions = (checked_region(ADVISORIES[before], ADVISORIES[advisory], rates) for before, advisory, rates in cells)
    shapes = [approximate(region, "over", PAPERS_STEP).as_seen() for region in regions]
    every, owners = queries(shapes, [rates for _, _, rates in cells])
    drawn = np.random.default_rng(0).choice(len(owners), QUERIES, replace=False)
    arrays = {name: values[drawn] for name, values in asdict(every).items()}
    previous, advisory = np.array([cells[owner][:2] for owner in owners[drawn]]).T
    verifiers = [Verifier(network) for network in map(Networks().network, range(len(ADVISORIES)))]

    def solve():
        """One query at a time, as Marabou takes them."""
        verdicts = np.empty(QUERIES, int)
        for rows in np.arange(QUERIES)[:, None]:
            polytopes = Polytopes(**{name: values[rows] for name, values in arrays.items()})
            verdicts[rows] = verifiers[previous[rows[0]]].search(polytopes, advisory[rows], "wins").verdicts
        return [MARABOUS_WORDS[verdict] for verdict in verdicts]

    files = np.array([str(path) for path in vertcas_files()])
    peer = run_peer("marabou", files=files, previous=previous, advisory=advisory, **arrays)
    theirs = sum(peer["seconds"])
    header(
        f"{QUERIES} queries, {peer['verdicts'].count('sat')} with a counter-example",
        "CPU",
        "Times Marabou",
        "Same verdict",
    )
    row("Marabou 2.0.0", f"{theirs:.1f} s", 1, "")
    solve()
    seconds, verdicts = cpu_timed(solve)
    same = sum(ours == other for ours, other in zip(verdicts, peer["verdicts"], strict=True))
    row("stlwatch", f"{seconds:.3f} s", f"{theirs / seconds:,.0f}", f"{same} of {QUERIES}")
    headline(f"{QUERIES} VertCAS proofs", seconds, "Marabou", theirs, "s")
    print(f"\nAll {len(owners):,} such queries would take Marabou {theirs / QUERIES * len(owners) / 3600:.1f} hours.")


def full_sweep():
    sweep()
    seconds, result = cpu_timed(sweep)
    print(f"\nThe full sweep takes {seconds:.1f} s of CPU.")
    print(
        f"\nProved: {result.count('U'):,}. With a counter-example: {result.count('S'):,}. Unknown: {result.count('?')}."
    )


def runtime_check(trace):
    checked = default_baseline("vertcas")
    unchecked = replace(checked, system=replace(checked.system, guard=None))

    def rate(baseline):
        engine = Engine(baseline)
        batches = (batch for batch, _ in read_trace(trace, baseline.system))
        return STREAMS * 60 / cpu_timed(lambda: sum(len(engine.feed(batch).events) for batch in batches))[0]

    header("Fleet", "Samples a CPU second, without the check", "With it", "Ratio")
    for label, fault in (("healthy", ()), ("pop-ups", ("--fault", "pop-ups"))):
        stlwatch("simulate", "vertcas", "--streams", STREAMS, "--out", trace, *fault)
        without, with_it = np.max([(rate(unchecked), rate(checked)) for _ in range(ROUNDS)], axis=0)
        row(label, f"{without:,.0f}", f"{with_it:,.0f}", f"{with_it / without:.2f}")


against_marabou()
full_sweep()
with tempfile.TemporaryDirectory() as folder:
    runtime_check(Path(folder, "trace.jsonl"))
