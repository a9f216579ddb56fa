"""Why decisions change, on fresh fleets: causes, flips, anchors, response rules and proved tolerances."""

import itertools
import sys
import time
from collections import Counter
from functools import cache

import numpy as np

import stlwatch
from common import default_baseline, header, row
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.screen import holds
from stlwatch.monitor.core.baseline.learn import learn_baseline, record, record_simulation
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.signals import Windows
from stlwatch.simulators.catalog import load_system
from stlwatch.simulators.fleet import Fleet, FleetPlan, simulate_fleet

FIRINGS, CHECK_STREAMS, STEPS = 400, 60_000, 60
LEAST_MATCHES = 20
SEED = 2027


def fleet_of(values, period=1.0):
    """From (stream, step, signal)."""
    streams, steps = np.indices(values.shape[:2]).reshape(2, -1)
    names = [str(stream) for stream in range(len(values))]
    return Batch.of_fleet(Fleet(names, streams, steps * period, values.reshape(len(steps), -1), 0 * steps, None))


def explained(baseline, count=FIRINGS, prove=False):
    """Random firings of a fresh fleet: each one's stream, step, explanation and CPU seconds; and the fleet."""
    system = baseline.system
    values, decisions = system.simulator(np.random.default_rng(SEED), 1000, STEPS, {}, 0)
    engine, explainer = Engine(baseline), baseline.explainer(SearchSettings())
    firings = engine.feed(fleet_of(values)).firings
    fired = [at for at, event in enumerate(firings.events) if event.type == "decision"]
    order = np.random.default_rng(SEED).permutation(fired).tolist()
    for at in order[-40:]:
        firings[at].explain(explainer, prove)
    runs = []
    for at in order[:count]:
        began, event = time.process_time(), firings.events[at]
        runs.append((int(event.stream), int(event.time), firings[at].explain(explainer, prove)[0]))
        runs[-1] += (time.process_time() - began,)
    return runs, values, decisions, engine.status().chatter / len(fired)


def is_borne_out(system, explanation, samples, decisions, step):
    """The model is run again, a sample at a time."""
    cause, now, decision = explanation.cause, samples[step], decisions[step]
    previous, two_back = np.append([0, 0], decisions)[[step + 1, step]]
    columns = {signal.name: column for column, signal in enumerate(system.signals)}

    def decide(sample, **changed):
        altered = sample.copy()
        altered[[columns[name] for name in changed]] = list(changed.values())
        return system.decide(altered[None, None], np.array([previous]))[0]

    if not all(system.decisions[decide(now, **{f.signal: f.value})] == f.decision for f in explanation.flips):
        return False
    if step == 0 or cause is None:
        return step == 0 and cause is not None and cause.kind == "start"
    before = samples[step - 1]
    if decide(before) == decision:
        return cause.kind == "memory" and cause.chatter == (two_back == decision)
    fewer = itertools.combinations(columns, max(0, len(cause.signals) - 1))
    if any(decide(before, **{name: now[columns[name]] for name in names}) == decision for names in fewer):
        return False
    for change in cause.signals:
        if change.threshold is None:
            sides = {change.before: True}
        else:
            room = 1e-3 * (change.now - change.before)
            sides = {change.threshold + room: True, change.threshold - room: False}
        if any((decide(now, **{change.signal: value}) == decision) != same for value, same in sides.items()):
            return False
    return cause.kind == "inputs" and decide(before, **{each.signal: each.now for each in cause.signals}) == decision


def judge(system):
    """A function from a rule to its precision on a fresh fleet, and to the share of like firings that it covers."""
    values, decisions = system.simulator(np.random.default_rng(SEED + 1), CHECK_STREAMS, STEPS, {}, 0)
    series = system.with_derived(values).reshape(CHECK_STREAMS * STEPS, -1)

    @cache
    def measured(condition, previous, promised, within):
        streams, steps = np.nonzero(decisions[:, 2 : STEPS - 1 - within] == system.decisions.index(previous))
        ends = streams * STEPS + steps + 3
        taken = np.isin(
            decisions.ravel()[ends[:, None] + np.arange(1 + within)], [*map(system.decisions.index, promised)]
        )
        matches = holds(condition, system.all_signals, Windows(series, ends, 4))
        precision = taken[matches].any(axis=1).mean() if matches.sum() >= LEAST_MATCHES else np.nan
        return precision, matches[taken[:, 0]].mean()

    return measured


def share(flags):
    return f"{np.mean(flags):.1%}" if len(flags) else "-"


def missing(precisions):
    known = [precision for precision in precisions if not np.isnan(precision)]
    return f"{sum(precision < 0.95 for precision in known)} of {len(known)}"


def fleets(baselines):
    tables = {name: [] for name in ("causes", "anchors", "responses")}
    for label, baseline in baselines:
        system, (runs, values, decisions, chatter) = baseline.system, explained(baseline)
        found, measured = [each for _, _, each, _ in runs], judge(system)
        borne_out = sum(is_borne_out(system, e, values[at], decisions[at], step) for at, step, e, _ in runs)
        kinds, sources = Counter(e.cause.kind for e in found), Counter(e.source or e.status for e in found)
        seconds = [seconds for *_, seconds in runs]
        tables["causes"].append([
            label, f"{borne_out} of {len(runs)}",
            *(f"{kinds[kind] / len(runs):.0%}" for kind in ("inputs", "memory", "start")),
            f"{chatter:.1%}", sources["too-short"],
            f"{1000 * np.mean(seconds):.0f}, {1000 * np.median(seconds):.0f} ms",
        ])  # fmt: skip
        cited = [
            (e.source, measured(e.as_anchor().condition, e.previous, (e.decision,), 0)[0]) for e in found if e.source
        ]
        tables["anchors"].append([
            label, *(f"{sources[source] / len(runs):.1%}" for source in ("known", "fleet", "local", "missed")),
            *(missing([p for source, p in cited if (source == "local") == is_local]) for is_local in (False, True)),
        ])  # fmt: skip
        rules = [e.response for e in found if e.response]
        records = [measured(parse_formula(r.formula), r.previous, tuple(r.decisions), r.within) for r in rules]
        known = {rule.id for rule in baseline.responses}
        tables["responses"].append([
            label, len(known), share([e.response is not None for e in found]),
            share([e.response is not None for e in found if e.decision != system.decisions[0]]),
            share([rule.id in known for rule in rules]), missing([precision for precision, _ in records]),
            f"{np.median([covered for _, covered in records]):.0%}",
        ])  # fmt: skip
    heads = {
        "causes": ("Borne out", "Inputs", "Memory", "Start", "Chatter", "Too short", "Mean, median time"),
        "anchors": ("Known", "New fleet-wide", "Local", "None", "Fleet-wide under target", "Local under target"),
        "responses": (
            "Learned",
            "Firings with one",
            "Not to the first decision",
            "Known",
            "Under target",
            "Median covers",
        ),
    }
    for name, rows in tables.items():
        header("Baseline", *heads[name])
        for cells in rows:
            row(*cells)


def proofs():
    header("System", "Proved", "Median, ninth decile", "Draws inside that differ", "Tight at twice the size")
    for name in ("acas-xu", "vertcas"):
        baseline, rng = default_baseline(name), np.random.default_rng(SEED)
        (runs, values, decisions, _), system = explained(baseline, 200, prove=True), baseline.system
        prover, seconds, wrong, tight = baseline.explainer(SearchSettings())._prover, [], 0, []
        spans = baseline.search_data.spans
        for at, step, explanation, _ in runs:
            previous, sample = decisions[at, step - 1] if step else 0, values[at, step]
            for _ in range(2):
                began = time.process_time()
                prover.prove(system.with_derived(sample[None]), previous, decisions[at, step], spans)
            seconds.append(time.process_time() - began)
            if explanation.proved:
                low, high = np.array(list(explanation.proved.values())).T
                shares = np.vstack([rng.random((2000, len(low))), rng.integers(0, 2, (500, len(low)))])
                differs = []
                for scale in (1, 2):
                    draws, centre = np.tile(sample, (len(shares), 1)), sample[: len(low)]
                    draws[:, : len(low)] = centre + scale * (low + shares * (high - low) - centre)
                    differs.append(system.decide(draws[:, None], np.full(len(draws), previous)) != decisions[at, step])
                wrong += differs[0].sum()
                tight.append(differs[1].any())
        times = "{:.0f}, {:.0f} ms".format(*1000 * np.quantile(seconds, [0.5, 0.9]))
        row(name, f"{len(tight)} of {len(runs)}", times, wrong, share(tight))


def cart_pole(policy, streams, steps, seed):
    """Barto, Sutton and Anderson's equations, at 50 Hz."""
    state, states = np.random.default_rng(seed).uniform(-0.05, 0.05, (streams, 4)), []
    for _ in range(steps):
        states.append(state)
        (_, speed, angle, spin), force = state.T, np.where(policy(state), 10.0, -10.0)
        push = (force + 0.05 * spin**2 * np.sin(angle)) / 1.1
        turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (0.5 * (4 / 3 - 0.1 * np.cos(angle) ** 2 / 1.1))
        state = state + 0.02 * np.column_stack([speed, push - 0.05 * turn * np.cos(angle) / 1.1, spin, turn])
    return np.stack(states, axis=1)


def cart_poles():
    header("Policy", "Episodes", "Anchors", "Response rules", "About the past", "Signals read", "Windows covered")
    names = ("x", "x_dot", "theta", "theta_dot")
    policies = {
        "theta + 0.5 theta_dot > 0": (0, 0, 1, 0.5),
        "theta + 0.1 theta_dot > 0": (0, 0, 1, 0.1),
        "0.1 x + 0.3 x_dot + 3 theta + theta_dot > 0": (0.1, 0.3, 3, 1),
    }
    for (text, gains), episodes in itertools.product(policies.items(), (40, 400)):

        def policy(rows, gains=gains):
            return rows @ gains > 0

        system = stlwatch.System(signals=names, period=0.02, model=policy, decisions=["left", "right"])
        recording = record(system, [fleet_of(cart_pole(policy, episodes, 500, 1), system.period)])
        baseline = learn_baseline(system, recording, SearchSettings())
        (engine := Engine(baseline)).feed(fleet_of(cart_pole(policy, 200, 500, SEED), system.period))
        terms = [term for rule in (*baseline.anchors, *baseline.responses) for term in rule.condition.terms]
        read = {term.signal for anchor in baseline.anchors for term in anchor.condition.terms}
        row(
            *(text, episodes, len(baseline.anchors), len(baseline.responses)),
            *(sum(term.lookback.oldest > 0 for term in terms), len(read)),
            f"{engine.status().covered / engine.status().windows:.1%}",
        )


def defaults():
    fleets((name, default_baseline(name)) for name in ("transmission", "acas-xu", "vertcas"))


def large():
    system, plan = load_system("acas-xu"), FleetPlan(streams=20_000, seed=1)
    recordings = {
        "acas-xu, 20,000 simulated": lambda: record_simulation(system, plan),
        "acas-xu, 20,000 recorded": lambda: record(system, [Batch.of_fleet(simulate_fleet(system, plan))]),
    }
    fleets((label, learn_baseline(system, made(), SearchSettings())) for label, made in recordings.items())


if __name__ == "__main__":
    for part in (defaults, large, proofs, cart_poles):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
