"""Drift in simulated fleets, against the default baselines."""

from dataclasses import replace

import numpy as np
import pytest

from helpers.support import fleet_batch, of_type, rows_of, stored_snapshot
from stlwatch.errors import InputError
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.accept import accept
from stlwatch.monitor.core.baseline.learn import learn_baseline, record, record_simulation
from stlwatch.monitor.core.engine import Engine
from stlwatch.simulators.fleet import FleetPlan
from stlwatch.system import Fault

QUICK = SearchSettings(budget=2)
CULPRITS = {"turning-intruders": "psi", "fast-intruders": "v_int"}
DIAGNOSES = {
    "speed-kmh": ("gain", "speed", 1.609),
    "throttle-percent": ("gain", "throttle", 100),
    "frozen-rpm": ("frozen", "rpm", None),
    "noisy-speed": ("noise", "speed", 3),
    "rho-metres": ("gain", "rho", 0.3048),
    "rho-tenfold": ("gain", "rho", 10),
    "frozen-theta": ("frozen", "theta", None),
    "noisy-rho": ("noise", "rho", 500),
}


def run(baseline, **plan):
    engine = Engine(baseline)
    return engine, of_type(engine.feed(fleet_batch(baseline.system, **plan)).events, "drift")


def of_drift(events):
    return [event for event in events if event.type.startswith("drift")]


def test_every_fault_is_one_episode_that_names_it(baseline):
    for fault in baseline.system.faults:
        engine = Engine(baseline)
        events = of_drift(
            engine.feed(fleet_batch(baseline.system, streams=250, fault=fault, fault_from_stream=100)).events
        )
        (drift,), (episode,) = of_type(events, "drift"), engine.status().drift.episodes
        assert 100 < drift.time < 160, fault
        assert episode.severity == "critical", fault
        assert 40 < episode.stream_count <= 165, fault
        assert set(events[-1].anchors) <= {anchor.id for anchor in baseline.anchors}
        assert fault != "heavy-foot" or episode.diagnosis is None
        if fault in CULPRITS:
            assert (episode.signals[0], episode.diagnosis) == (CULPRITS[fault], None), fault
        if fault in DIAGNOSES:
            kind, signal, value = DIAGNOSES[fault]
            size = value and pytest.approx(value, rel=0.05 if kind == "gain" else 0.2)
            found = episode.diagnosis
            assert found and (found.kind, found.signal, found.value) == (kind, signal, size), fault


@pytest.mark.parametrize("fault", ["rho-metres", "sluggish-turns", "bearing"])
def test_a_mild_fault_of_curved_dynamics_is_found_within_a_few_streams(drones, fault):
    faults = {**drones.system.faults, "bearing": Fault("", sensors={"theta": lambda values, _: values + 0.1})}
    batch = fleet_batch(replace(drones.system, faults=faults), streams=140, fault=fault, fault_from_stream=100)
    assert 100 < of_type(Engine(drones).feed(batch).events, "drift")[0].time < (140 if fault == "bearing" else 115)


def test_a_wrong_unit_is_said_in_one_plain_sentence(cars):
    engine, _ = run(cars, streams=60, lockstep=True, fault="speed-kmh", fault_from_stream=23)
    (episode,) = engine.status().drift.episodes
    assert (
        episode.summary
        == "speed reads as if multiplied by 1.61, as km/h for mph would be, in 37 of 60 streams, since 0 s"
    )
    assert sorted(int(name.rsplit("-")[-1]) for name in episode.streams) == list(range(23, 60))


@pytest.mark.parametrize(
    "plan", [{"streams": 2000}, {"streams": 2000, "lockstep": True}, {"streams": 4, "steps": 10_000}]
)
def test_a_healthy_fleet_is_quiet_and_trusted(baseline, plan):
    engine = Engine(baseline)
    events = engine.feed(fleet_batch(baseline.system, seed=11, **plan)).events
    assert not of_drift(events) + of_type(events, "suspect")
    assert engine.status().drift.state == "no-drift"


def test_a_files_rounding_is_not_drift(baseline):
    batch = fleet_batch(baseline.system, streams=1500)
    assert not of_type(Engine(baseline).feed(replace(batch, values=batch.values.round(3))).events, "drift")


def test_a_fault_late_in_a_stream_older_than_the_baselines_is_found(baseline):
    fault = "speed-kmh" if "speed-kmh" in baseline.system.faults else "rho-tenfold"
    _, drifts = run(baseline, streams=1, steps=3300, fault=fault, fault_from_step=3000)
    assert 3000 <= drifts[0].time < 3060


def test_an_episode_ends_with_its_streams_and_another_can_follow(cars):
    engine, events = Engine(cars), []
    for start, fault in enumerate(("trailer", None, "frozen-rpm")):
        events += engine.feed(fleet_batch(cars.system, streams=200, fault=fault, start=300 * start)).events
    first, cleared, second = [event for event in events if event.type in ("drift", "drift_cleared")]
    assert cleared.drift_id == first.id != second.id
    assert 300 < cleared.time < 450


def test_one_stuck_stream_does_not_hide_a_later_fault_of_the_fleet(cars):
    batch = fleet_batch(cars.system, streams=41, steps=300, lockstep=True, fault="speed-kmh", fault_from_step=200)
    stuck = np.flatnonzero((batch.streams == 7) & (batch.times >= 20))
    batch.values[stuck] = batch.values[stuck[0]]
    engine = Engine(cars)
    first, second = of_type(engine.feed(batch).events, "drift")
    assert (first.streams, first.severity) == ([batch.names[7]], "warning")
    assert 200 <= second.time < 215
    assert [(each.diagnosis.kind, each.stream_count) for each in engine.status().drift.episodes] == [
        ("frozen", 1),
        ("gain", 40),
    ]


def test_only_the_instance_with_the_faulty_stream_ends_its_episode(cars):
    batch = fleet_batch(cars.system, streams=20, steps=400, lockstep=True)
    batch.values[(batch.streams == 3) & (batch.times < 300), 1] *= 1.609
    giver, taker, is_given = Engine(cars), Engine(cars), np.arange(20) < 10
    (drift,) = of_type(giver.feed(rows_of(batch, batch.times < 100)).events, "drift")
    bystander = Engine(cars)
    bystander.take(stored_snapshot(giver), ~is_given, same_baseline=True, is_first=True)
    taker.take(stored_snapshot(giver), is_given, same_baseline=True, is_first=True)
    giver.drift.give_up(names := set(batch.names[:10]))
    giver.streams.give_up(names)
    later = batch.times >= 100
    for engine in (giver, bystander):
        assert engine.status().drift.state == "no-drift"
        assert not of_drift(engine.feed(rows_of(batch, later & ~is_given[batch.streams])).events)
    (cleared,) = of_type(taker.feed(rows_of(batch, later & is_given[batch.streams])).events, "drift_cleared")
    assert cleared.drift_id == drift.id
    assert 300 < cleared.time < 360


def test_an_episode_ends_when_its_streams_are_forgotten(cars):
    engine, (drift,) = run(cars, streams=3, fault="speed-kmh")
    engine.streams.forget(set(engine.streams.table.slots))
    assert [event.drift_id for event in engine.drift.end_forgotten()] == [drift.id]


def test_a_rise_in_mismatches_is_drift_and_a_few_are_not(cars):
    def spoiled(rows):
        batch = fleet_batch(cars.system, True, streams=200)
        batch.reported[rows] = (batch.reported[rows] + 1) % 4
        return [event for event in Engine(cars).feed(batch).events if event.type in ("drift", "drift_cleared")]

    assert not spoiled([5, 6, 7, 9000])
    drift, cleared = spoiled(slice(2000, 8000, 20))
    assert (drift.kind, cleared.drift_id) == ("mismatch", drift.id)
    assert drift.moved[0].now == pytest.approx(0.05, abs=0.01)


def test_the_mismatches_that_a_sensors_fault_causes_are_no_second_episode(cars):
    events = Engine(cars).feed(fleet_batch(cars.system, True, streams=100, fault="speed-kmh")).events
    assert len(of_type(events, "mismatch")) > 100
    assert len(of_type(events, "drift")) == 1


def test_rejected_records_are_not_drift(cars):
    batch = fleet_batch(cars.system, streams=400)
    batch.values[2000:20_000:10, 0] = np.inf
    assert not of_drift(Engine(cars).feed(batch).events)


def test_a_changed_model_is_drift_that_names_its_anchors(cars):
    def early(samples, previous):
        return cars.system.model.decide(samples * [1, 1.4, 1], previous)

    engine = Engine(replace(cars, system=replace(cars.system, model=replace(cars.system.model, decide=early))))
    events = of_drift(engine.feed(fleet_batch(cars.system, streams=400)).events)
    assert events[0].kind in ("precision", "coverage")
    assert any(event.anchors for event in events if event.type != "drift_cleared")


def test_a_small_noisy_fleet_stays_quiet_and_still_finds_a_fault(transmission):
    small = learn_baseline(
        transmission, record_simulation(transmission, FleetPlan(streams=300, noise=0.01, seed=9)), QUICK
    )
    assert not any(run(small, streams=1500, noise=0.01, seed=seed, lockstep=seed == 0)[1] for seed in range(2))
    assert run(small, streams=300, noise=0.01, fault="speed-kmh")[1]


def test_too_short_a_recording_is_refused(transmission):
    with pytest.raises(InputError, match="record at least"):
        learn_baseline(transmission, record_simulation(transmission, FleetPlan(streams=1, steps=20)), QUICK)


def test_a_long_recording_is_thinned_by_whole_streams(transmission, monkeypatch):
    monkeypatch.setattr("stlwatch.monitor.core.baseline.learn.MOST_VALUES", 1_500_000)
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


def test_accepting_leaves_out_anchors_that_fall_short(cars):
    claims = {"precision": 1, "precision_lower": 0.99, "coverage": 0.5, "base_rate": 0.1}
    false = Anchor(decision="4", formula="once[0,0](speed > 30)", **claims)
    true = Anchor(decision="4", previous="4", formula="once[0,0](speed > 85)", **claims)
    engine = Engine(cars)
    engine.join(false)
    engine.join(true)
    # Live traffic has shown the broadest approved anchor to be right on only 80 % of its windows.
    engine.library.tallies[:, 0] = 2000, 8000
    new = accept(engine, [])
    assert {anchor.id for anchor in new.anchors} == {true.id, *(anchor.id for anchor in cars.anchors[1:])}
    assert new.manifest.record.precision >= 0.95


def test_the_starts_of_streams_are_not_suspect_against_a_few_long_recordings(transmission):
    long = learn_baseline(
        transmission, record_simulation(transmission, FleetPlan(streams=4, steps=3000, seed=9)), QUICK
    )
    assert not of_type(Engine(long).feed(fleet_batch(transmission, streams=300)).events, "suspect")
