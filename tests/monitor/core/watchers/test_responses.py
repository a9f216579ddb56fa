from dataclasses import replace

import numpy as np
import pytest

from helpers.support import batch_of, fleet_batch, holds, stored_snapshot
from stlwatch.explainer.anchors.response import Response
from stlwatch.explainer.anchors.search_data import Claim
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.search_data import search_data_of
from stlwatch.monitor.core.settings import EngineSettings


def by_hand(rule, system, values, decisions):
    """Whether each promise is kept, on streams (stream, step) of the same length."""
    names, last = np.array(system.decisions)[decisions], decisions.shape[1] - rule.within
    kept = []
    for step in range(system.window - 1, last):
        made = holds(rule.formula, system.all_signals, values[:, [step]]) & (names[:, step - 1] == rule.previous)
        kept += np.isin(names[made, step : step + rule.within + 1], rule.decisions).any(axis=1).tolist()
    return kept


def test_live_precision_is_that_of_a_plain_loop_and_bears_out_the_certificates(drones):
    system, engine = drones.system, Engine(drones)
    batch = fleet_batch(system, True, streams=3000, lockstep=True, seed=11)
    values = system.with_derived(batch.values).reshape(60, 3000, -1).swapaxes(0, 1)
    engine.feed(batch)
    for rule, live in zip(drones.responses, engine.status().responses, strict=True):
        kept = by_hand(rule, system, values, batch.reported.reshape(60, 3000).T)
        assert (live.live_matches, live.live_precision) == (len(kept), pytest.approx(np.mean(kept)))
        assert rule.previous not in rule.decisions
    assert np.median([live.live_precision for live in engine.status().responses]) >= 0.96


def test_a_response_rule_means_what_its_formula_does_as_a_requirement_in_rtamt(drones):
    rules, batch = drones.responses[:3], fleet_batch(drones.system, streams=60, fault="turning-intruders")
    system = replace(drones.system, window=1, requirements={rule.id: rule.stl for rule in rules})
    # The monitor judges a promise only once the stream has a full window, and a requirement needs one sample before.
    engine = Engine(replace(drones, system=replace(system, window=2)), EngineSettings(engine="rtamt"))
    engine.feed(batch)
    status = engine.status()
    broken = [round(live.live_matches * (1 - live.live_precision)) for live in status.responses[:3]]
    assert broken == [status.requirements[rule.id]["fails"] for rule in rules]
    assert sum(broken) > 0


@pytest.mark.parametrize(
    ("speeds", "gap_after", "record"),
    [
        ([5, 5, 5, 8, 11, 11], 9, (1, 1.0)),
        ([5, 5, 5, 8, 9, 9], 9, (1, 0.0)),
        ([5, 5, 5, 8, 11], 9, (0, None)),
        ([5, 5, 5, 8, 11, 11], 4, (0, None)),
    ],
    ids=["kept", "broken", "the stream ends first", "a gap comes first"],
)
def test_a_promise_is_judged_only_at_its_deadline(cars, speeds, gap_after, record):
    claims = {"precision": 1, "precision_lower": 0.99, "coverage": 0.5, "base_rate": 0.1, "firing_coverage": 1}
    rule = Response(decision="2", decisions=("2",), previous="1", within=2, formula="7 < speed < 8.5", **claims)
    baseline = replace(cars, manifest=cars.manifest.model_copy(update={"responses": [rule]}))
    engine = Engine(baseline)
    for time, speed in enumerate(speeds):
        snapshot, engine = stored_snapshot(engine), Engine(baseline)
        engine.restore(snapshot)
        engine.feed(batch_of(("car", time + 50 * (time > gap_after), 1000, speed, 0.1)))
    (live,) = engine.status().responses
    assert (live.live_matches, live.live_precision) == record


def test_more_traffic_is_drawn_only_from_the_simulator_that_made_the_baseline(cars):
    def heavier(rng, count, steps, changes, onset):
        return cars.system.simulator(rng, count, steps, {"mass_kg": 1700.0}, 0)

    def is_drawn(system, plan):
        data = search_data_of(system, cars.traffic, plan)
        return data.for_claim(Claim(0, (1,))) is not data

    assert is_drawn(cars.system, cars.manifest.simulated)
    assert not is_drawn(replace(cars.system, simulator=heavier), cars.manifest.simulated)
    assert not is_drawn(cars.system, None)
