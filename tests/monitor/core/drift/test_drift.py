from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.support import fleet_batch, of_type
from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.accept import accept
from stlwatch.monitor.core.baseline.learn import learn_baseline, record, record_simulation
from stlwatch.monitor.core.drift import scores
from stlwatch.monitor.core.drift.bets import calibrate
from stlwatch.monitor.core.drift.cohorts import Cohorts
from stlwatch.monitor.core.engine import Engine
from stlwatch.simulators.fleet import FleetPlan

QUICK = SearchSettings(budget=2)
NAMED = {
    "speed-kmh": "speed",
    "throttle-percent": "throttle",
    "frozen-rpm": "rpm",
    "noisy-speed": "speed",
    "heavy-foot": "throttle",
    "rho-metres": "rho",
    "rho-tenfold": "rho",
    "frozen-theta": "theta",
    "noisy-rho": "rho",
    "turning-intruders": "psi",
    "fast-intruders": "v_int",
}


def run(baseline, **plan):
    engine = Engine(baseline)
    return engine, of_type(engine.feed(fleet_batch(baseline.system, **plan)).events, "drift")


def test_every_fault_raises_one_event_that_names_it(baseline):
    ids = {anchor.id for anchor in baseline.anchors}
    for fault in baseline.system.faults:
        engine, (drift,) = run(baseline, streams=500, fault=fault, fault_from_stream=200)
        assert 200 < drift.time < 320, fault
        assert drift.moved and set(drift.anchors) <= ids and drift.contrast.text
        assert fault not in NAMED or NAMED[fault] in drift.signals, fault
        assert engine.status().drift.state == "drift"


@pytest.mark.parametrize("plan", [{"streams": 3000}, {"streams": 3000, "lockstep": True}])
def test_a_healthy_fleet_is_quiet_and_trusted(baseline, plan):
    engine, drifts = run(baseline, seed=11, **plan)
    assert not drifts and engine.status().drift.state == "no-drift"
    assert set(engine.novelty.certificate().anchors.values()) == {"trusted"}


def test_a_files_rounding_is_not_drift(baseline):
    batch = fleet_batch(baseline.system, streams=1500)
    assert not of_type(Engine(baseline).feed(replace(batch, values=batch.values.round(3))).events, "drift")


def test_a_stream_older_than_the_baselines_is_checked_only_for_gross_drift(baseline):
    engine, drifts = run(baseline, streams=1, steps=100_000)
    status = engine.status().drift
    assert not drifts and status.state == "uncalibrated" and "more samples" in status.lacking[0]
    _, (drift,) = run(baseline, streams=1, steps=9000, fault=next(iter(baseline.system.faults)), fault_from_step=6000)
    assert 6000 < drift.time < 6600


def test_a_tenfold_range_is_drift_though_coverage_looks_better(drones):
    engine, (drift,) = run(drones, streams=200, fault="rho-tenfold")
    assert engine.status().covered / engine.status().windows > drones.manifest.record.covered
    level = next(each for each in drift.moved if (each.subject, each.measure, each.unit) == ("rho", "level", "ft"))
    assert 5 < level.now / level.baseline < 25 and "(rho > " in drift.contrast.formula


def test_a_turn_is_reported_at_its_true_rate(drones):
    _, (drift,) = run(drones, streams=100, fault="turning-intruders")
    bias = next(each for each in drift.moved if each.measure == "bias")
    assert (bias.subject, bias.now) == ("psi", pytest.approx(np.radians(3), rel=0.05))


def test_an_episode_clears_and_another_can_follow(cars):
    engine, events = Engine(cars), []
    for start, fault in enumerate(("trailer", None, "frozen-rpm")):
        events += engine.feed(fleet_batch(cars.system, streams=700, fault=fault, start=1000 * start)).events
    first, cleared, second = [event for event in events if event.type.startswith("drift")]
    assert cleared.drift_id == first.id != second.id and 1000 < cleared.time < 2000 < second.time


@pytest.mark.parametrize("kind", ["rejected", "mismatch"])
def test_a_rise_in_bad_records_is_drift_and_a_few_are_not(cars, kind):
    def spoiled(rows):
        batch = fleet_batch(cars.system, True, streams=400)
        if kind == "rejected":
            batch.values[rows, 0] = np.nan
        else:
            batch.reported[rows] = (batch.reported[rows] + 1) % 4
        return [event for event in Engine(cars).feed(batch).events if event.type.startswith("drift")]

    assert not spoiled([5, 6, 7, 9000])
    drift, cleared = spoiled(slice(2000, 8000, 20))
    assert (drift.kind, cleared.drift_id) == (kind, drift.id)
    assert drift.moved[0].now == pytest.approx(0.05, abs=0.01)


def test_a_changed_model_is_drift_in_precision(cars):
    def early(samples, previous):
        return cars.system.model.decide(samples * [1, 1.4, 1], previous)

    engine = Engine(replace(cars, system=replace(cars.system, model=replace(cars.system.model, decide=early))))
    (drift,) = of_type(engine.feed(fleet_batch(cars.system, streams=400)).events, "drift")
    assert drift.anchors and min(anchor.live_precision or 1 for anchor in engine.status().anchors) < 0.8


@pytest.mark.parametrize("streams", [200, 1000, 4000])
def test_bets_are_fair_on_new_data_whatever_the_baselines_size(streams):
    rng, means = np.random.default_rng(streams), []
    cohorts = Cohorts.of(
        np.repeat(np.arange(streams), 4), np.tile(np.arange(4), streams), np.repeat(np.arange(streams) % 2 == 0, 4)
    )
    for _ in range(40):
        odds = calibrate(rng.random(4 * streams), cohorts)
        chances = np.diff(np.concatenate([[0], odds.edges[1, :-1], [1]]))
        means += (chances @ np.exp(odds.winnings[1])).tolist()
    assert np.mean(means) < 1 and np.quantile(means, 0.9) < 1.02


@pytest.mark.parametrize("share", [0.02, 0.4])
def test_coverage_is_watched_in_both_directions(share):
    cohorts = Cohorts.of(np.arange(4000), np.zeros(4000, np.int64), np.ones(4000, bool))
    odds = calibrate(1.0 * (np.arange(4000) % 10 == 0), cohorts, binary=True)
    growth = {rate: (np.array([1 - rate, rate]) @ odds.winnings[1, :2]).max() for rate in (share, 0.1)}
    assert growth[share] > 0.03 and growth[0.1] < 0


def test_a_small_noisy_baseline_stays_quiet_and_still_finds_a_fault(transmission):
    small = learn_baseline(
        transmission, record_simulation(transmission, FleetPlan(streams=300, noise=0.01, seed=9)), QUICK
    )
    assert not any(run(small, streams=3000, noise=0.01, seed=seed, lockstep=seed == 0)[1] for seed in range(3))
    assert run(small, streams=300, noise=0.01, fault="speed-kmh")[1]


def test_one_short_recording_is_uncalibrated_and_says_what_it_lacks(transmission):
    thin = learn_baseline(transmission, record_simulation(transmission, FleetPlan(streams=1, steps=900, seed=9)), QUICK)
    engine, drifts = run(thin, streams=1, steps=5000)
    assert not drifts and engine.status().drift.state == "uncalibrated"
    assert any("more samples" in need for need in engine.status().drift.lacking)
    assert "more samples" in engine.novelty.certificate().lacking
    with pytest.raises(InputError, match="record at least"):
        learn_baseline(transmission, record_simulation(transmission, FleetPlan(streams=1, steps=20)), QUICK)


@pytest.mark.parametrize("plan", [{"streams": 1, "steps": 3000}, {"streams": 20, "steps": 3000}, {"streams": 60}])
def test_streams_that_start_together_are_not_drift_against_a_few_recordings(transmission, plan):
    few = learn_baseline(transmission, record_simulation(transmission, FleetPlan(**plan, seed=9)), QUICK)
    for lockstep in (False, True):
        engine, drifts = run(few, streams=2000, lockstep=lockstep)
        assert not drifts and engine.status().drift.state == "uncalibrated"


def test_a_trait_of_long_streams_counts_once(acas_xu):
    long = learn_baseline(acas_xu, record_simulation(acas_xu, FleetPlan(streams=20, steps=3000, seed=9)), QUICK)
    assert not any(run(long, streams=1, steps=20_000, seed=seed)[1] for seed in range(10))


def test_a_long_recording_is_thinned_by_whole_streams(transmission):
    traffic = record(transmission, [fleet_batch(transmission, streams=12_000)]).traffic
    assert 350_000 < len(traffic) <= 500_000 and len(traffic) == 60 * traffic.stream_count()


def test_learning_is_provisional_until_it_is_accepted(cars):
    engine = Engine(cars)
    report = engine.feed(fleet_batch(cars.system, streams=100, fault="speed-kmh"))
    with pytest.raises(InputError, match="let it run"):
        accept(engine, report.drifted)
    later = engine.feed(fleet_batch(cars.system, streams=1500, fault="speed-kmh", seed=1))
    certificate, suspects = engine.novelty.certificate(), of_type(report.events + later.events, "suspect")
    assert {region.region for region in certificate.regions if region.state == "suspect"} <= {
        e.region for e in suspects
    }
    assert certificate.provisional_regions and "suspect" in certificate.anchors.values()
    assert suspects[0].novelty.novel and engine.status().drift.state == "drift"

    new = accept(engine, report.drifted + later.drifted)
    assert set(certificate.provisional_regions) <= set(new.regions.tree.leaves)
    assert all(anchor.precision_lower >= 0.95 for anchor in new.anchors)
    after, drifts = run(new, streams=1500, fault="speed-kmh", seed=2)
    assert not drifts and after.status().drift.state == "no-drift"
    assert run(new, streams=300, seed=3)[1]


@given(st.lists(st.integers(-3, 3).map(float) | st.floats(-1e9, 1e9), min_size=1, max_size=300))
def test_a_tiles_median_is_numpys(values):
    assert scores._median(np.array(values)) == np.median(values)
