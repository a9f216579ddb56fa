from dataclasses import replace

import numpy as np
import pytest

from helpers.support import batch_of, fleet_batch, matches, messy, of_type, stored_snapshot
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.settings import EngineSettings
from stlwatch.monitor.core.streams import streams
from stlwatch.monitor.live.metrics import Metrics
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

EAGER = EngineSettings(false_alarm_every=10_000)


def test_any_batching_and_any_restart_give_the_same_events(baseline):
    batch = messy(baseline.system)
    whole = Engine(baseline, EAGER)
    expected = whole.feed(batch).events
    assert {"decision", "uncovered", "rejected", "mismatch", "drift", "drift_cleared"} <= {
        event.type for event in expected
    }
    assert len({event.id for event in expected}) == len(expected)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        engine, events, start = Engine(baseline, EAGER), [], 0
        while start < len(batch):
            size = int(rng.choice([0, 1, 2, 17, 300, 3000]))
            events += engine.feed(batch.part(start, start + size)).events
            start += size
            if rng.random() < 0.08:
                snapshot = stored_snapshot(engine)
                engine = Engine(baseline, EAGER)
                engine.restore(snapshot)
        assert events == expected
        assert engine.status() == whole.status()
        assert engine.novelty.certificate() == whole.novelty.certificate()


def test_many_streams_with_long_windows_are_laid_out_a_few_at_a_time(cars):
    lockstep = fleet_batch(cars.system, streams=20_000, steps=1, lockstep=True)
    many = streams.Streams(replace(cars.system, window=200))
    sizes = [len(arrivals.traffic) for arrivals in many.feed(lockstep)]
    assert sum(sizes) == 20_000 * 200 and max(sizes) < 1_000_000


def test_both_engines_give_the_same_events(baseline):
    batch = messy(baseline.system, count=30).part(0, 2500)
    batched, online = (
        [event for part in batch.parts(900) for event in engine.feed(part).events]
        for engine in (Engine(baseline, EAGER.model_copy(update={"engine": name})) for name in ("batched", "rtamt"))
    )
    assert batched == online and of_type(online, "uncovered") and of_type(online, "drift")


@pytest.mark.parametrize("plan", [{"streams": 300}, {"streams": 1050, "lockstep": True}, {"streams": 1, "steps": 5000}])
def test_decisions_are_those_of_the_closed_loop(baseline, plan):
    events = Engine(baseline).feed(fleet_batch(baseline.system, True, **plan)).events
    assert len(of_type(events, "decision")) > 5 and not of_type(events, "mismatch")


def test_events_match_a_plain_loop_over_the_samples(baseline):
    system, fleet = baseline.system, simulate_fleet(baseline.system, FleetPlan(streams=25))
    expected, anchors = set(), {anchor.id: anchor for anchor in baseline.anchors}
    for number, name in enumerate(fleet.names):
        own = fleet.streams == number
        values, times = system.with_derived(fleet.values[own]), fleet.times[own]
        decided = np.array(system.decisions)[np.append(0, fleet.decisions[own])]
        windows = np.stack([values[end - 3 : end + 1] for end in range(3, 60)])
        held = np.array([matches(anchor, system, windows, decided[3:-1]) for anchor in baseline.anchors])
        inside = [[]] * 3 + [[baseline.anchors[at] for at in np.flatnonzero(column)] for column in held.T]
        for step, time in enumerate(times):
            if decided[step + 1] != decided[step]:
                cited = any(anchor.decision == decided[step + 1] for anchor in inside[step])
                expected.add(("decision", name, time, decided[step], decided[step + 1], cited))
            if step > 3 and inside[step - 1] and not inside[step]:
                expected.add(("uncovered", name, time, max(inside[step - 1], key=lambda anchor: anchor.coverage).id))
    events = Engine(baseline).feed(fleet_batch(system, streams=25)).events
    found = {("uncovered", e.stream, e.time, e.anchor) for e in of_type(events, "uncovered")}
    found |= {
        ("decision", e.stream, e.time, e.previous, e.decision, bool(e.anchor)) for e in of_type(events, "decision")
    }
    assert found == expected
    assert all(anchors[e.anchor].decision == e.decision for e in of_type(events, "decision") if e.anchor)


def test_anchors_beyond_the_first_word_of_a_verdict_act_alike(cars):
    """Anchors that never hold are put first, and so must change nothing."""
    never = [replace(cars.anchors[0], formula=f"once[0,0](rpm < {-1 - at})") for at in range(452)]
    large = replace(cars, manifest=cars.manifest.model_copy(update={"anchors": never + cars.anchors}))
    plain, (first, second) = Engine(cars, EAGER), (batch := messy(cars.system)).parts(len(batch) // 2 + 1)
    events = (engine := Engine(large, EAGER)).feed(first).events
    (resumed := Engine(large, EAGER)).restore(stored_snapshot(engine))
    assert events + resumed.feed(second).events == plain.feed(batch).events
    status = resumed.status()
    assert status.anchors[len(never) :] == plain.status().anchors
    scrape = (metrics := Metrics(status)).render(status, metrics.totals(status), 1.0)
    assert scrape.count(b"stlwatch_anchor_live_matches{") == 64 + len(status.responses)


def watching(cars, formula, previous=None):
    anchor = Anchor(
        decision="1", previous=previous, formula=formula, precision=1, precision_lower=1, coverage=1, base_rate=1
    )
    return Engine(replace(cars, manifest=cars.manifest.model_copy(update={"anchors": [anchor]})))


def idle(time, rpm=1000.0, stream="a", speed=1.0):
    return (stream, time, rpm, speed, 0.5)


def test_leaving_an_anchor_names_the_term_and_its_robustness(cars):
    engine = watching(cars, "once[0,0](speed < 5) and historically[1,2](rpm > 900)")
    (event,) = of_type(
        engine.feed(batch_of(*map(idle, range(4)), idle(4, rpm=10), idle(5), idle(6))).events, "uncovered"
    )
    assert (event.type, event.time, event.term, event.robustness) == (
        "uncovered",
        5,
        "historically[1,2](rpm > 900)",
        -890,
    )


def test_an_ended_scope_has_no_failing_term(cars):
    engine = watching(cars, "once[0,0](rpm > 900)", previous="1")
    events = engine.feed(batch_of(*map(idle, range(4)), idle(4, speed=25), idle(5, speed=25))).events
    assert [(e.time, e.term, e.robustness) for e in of_type(events, "uncovered")] == [(5, None, 100)]


def test_a_gap_or_a_bad_value_makes_coverage_unknown_until_the_window_refills(cars):
    engine = watching(cars, "historically[2,3](rpm > 900)")
    known = []
    for row in [*map(idle, (0, 1, 2, 3, 9, 10, 11, 12)), idle(13, rpm=np.inf), *map(idle, (14, 15, 16, 17))]:
        before = engine.status().covered
        assert not of_type(engine.feed(batch_of(row)).events, "uncovered")
        known += [row[1]] * (engine.status().covered - before)
    assert known == [3, 12, 17]


def test_a_rejected_sample_leaves_the_decision_standing(cars):
    fast = [idle(time, speed=120) for time in (0, 2)]
    events = Engine(cars).feed(batch_of(fast[0], idle(1, rpm=1e39), fast[0], fast[1])).events
    assert [event.type for event in events] == ["decision", "rejected", "rejected"]
    assert '"rpm" is 1e+39' in events[1].reason
    assert "has come before" in events[2].reason


def test_a_held_sample_fills_a_window_and_fires_no_decision(cars):
    def climbing(windows, previous):
        return np.minimum(previous + 1, 3)

    engine = Engine(replace(cars, system=replace(cars.system, model=replace(cars.system.model, decide=climbing))))
    events = engine.feed(batch_of(idle(0), idle(3), idle(4))).events + engine.flush().events
    assert [(event.time, event.decision) for event in of_type(events, "decision")] == [(0, "2"), (3, "3"), (4, "4")]
    assert (engine.status().samples, engine.status().held, engine.status().windows) == (3, 2, 2)


def test_a_key_that_comes_back_with_its_old_times_gets_new_ids(cars):
    run = [idle(time, speed=120 * (time % 2)) for time in range(6)]
    engine = Engine(cars)
    events = engine.feed(batch_of(*run, *run)).events
    engine.streams.forget({"a"})
    ids = [event.id for event in of_type(events + engine.feed(batch_of(*run)).events, "decision")]
    assert len(set(ids)) == len(ids) == 5 + 6 + 5
    assert "decision:transmission:a:1.0~2" in ids


def test_a_busy_stream_does_not_evict_a_quiet_one(cars):
    engine = Engine(cars)
    engine.feed(batch_of(idle(0, speed=120), idle(0, stream="busy")))
    engine.streams.records += 10 * streams.IDLE_RECORDS
    assert not of_type(engine.feed(batch_of(idle(1, speed=120))).events, "decision")


def test_among_very_many_streams_the_idle_are_forgotten(cars, monkeypatch):
    monkeypatch.setattr(streams, "MANY_STREAMS", 1)
    engine = Engine(cars)
    engine.feed(batch_of(idle(5, speed=120), idle(0, stream="b")))
    engine.streams.records += streams.IDLE_RECORDS
    (event,) = engine.feed(batch_of(idle(0, speed=120))).events
    assert (event.previous, event.decision, len(engine.streams)) == ("1", "4", 1)
