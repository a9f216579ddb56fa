"""Guards, model ranges, the status's counts, and systems with no model."""

import json
import re
from collections import Counter
from dataclasses import asdict, replace

import msgspec
import numpy as np
import pytest

from helpers.support import advance, batch_of, fleet_batch, of_type
from stlwatch.cli.common.printing import event_lines, status_lines
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.learn import learn_baseline, record
from stlwatch.monitor.core.batch import NOT_REPORTED
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.firings import Firing
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.storage.baseline_files import load_baseline, save_baseline
from stlwatch.system import Guard, Model


def overrevving(raw, previous, decisions):
    return (raw[:, 0] > 4000).astype(np.int64), np.full(len(raw), 0b1100, np.uint64)


GUARD = Guard("spare the engine", ("fine", "violation"), overrevving)


def changed(cars, **fields):
    return replace(cars, system=replace(cars.system, **fields))


def car(time, rpm=1000.0, speed=1.0, stream="a"):
    return (stream, time, rpm, speed, 0.5)


def test_a_violation_is_raised_on_entry_and_when_the_decision_changes_within_it(cars):
    rows = [*map(car, range(4)), car(4, 5000), car(5, 5000), car(6, 5000, 25), car(7, speed=25), car(8, 5000, 25)]
    engine = Engine(changed(cars, guard=GUARD))
    report = engine.feed(batch_of(*rows))
    violations = of_type(report.events, "violation")
    assert [(e.time, e.previous, e.decision) for e in violations] == [(4, "1", "1"), (6, "1", "2"), (8, "2", "2")]
    assert violations[0].alternatives == ["3", "4"] and "3 or 4 would pass" in event_lines(asdict(violations[0]))[0]
    assert [event.verdict for event in of_type(report.events, "decision")] == ["violation"]
    assert engine.status().guard == {"fine": 5, "violation": 4}
    assert [event.type for event in report.firings.events] == ["violation", "decision", "violation", "violation"]
    assert {0, 2, 3} <= set(report.firings.uncited())

    explainer, ids = cars.explainer(SearchSettings()), set()
    for firing in (report.firings[1], report.firings[2]):
        stored = Firing.of(json.loads(msgspec.json.encode(firing.event)), firing.window)
        assert stored.event == firing.event and firing.window[-1].tolist() == [5000, 25, 0.5]
        answer = engine.answer(stored, stored.explain(explainer)[0])
        assert (answer.decision_id, answer.decision) == (firing.event.id, "2")
        ids |= {answer.id, firing.event.id}
    assert len(ids) == 4


def test_the_status_counts_what_went_wrong(cars):
    engine = Engine(changed(cars, model_ranges={"rpm": (0, 6000), "speed": (0, 100)}))
    rows = [car(0), car(1), car(1), car(1.1), car(3, speed=120), car(4), car(5), car(6), car(2), car(7, np.inf)]
    batch = batch_of(*rows, car(8, 7000, 120), ("a", *[np.nan] * 4), car(20), car(0), car(1), car(2))
    events = engine.feed(replace(batch, problems={11: "not valid JSON"})).events
    causes = ["repeated", "value", "late", "undecodable"]
    assert [event.cause for event in of_type(events, "rejected")] == causes
    assert [event.cause for event in of_type(events, "data_quality")] == ["gap", "clock-step"]
    assert of_type(events, "decision")[0].out_of_range == ["speed"]
    status = engine.status()
    assert (status.gaps, status.held, status.clock_steps, status.between_ticks) == (3, 1, 1, 1)
    assert status.out_of_range == {"rpm": 1, "speed": 2}
    assert +Counter(status.rejections) == Counter(causes)
    printed = "\n".join(status_lines(status.model_dump()))
    assert "3 gaps, 1 held sample, 1 backward clock step" in printed
    assert "rpm 1, speed 2" in printed


def test_with_no_model_the_recorded_decisions_are_learned_and_explained(transmission, tmp_path):
    system = replace(transmission, model=None, simulator=None)
    recording = record(system, [fleet_batch(transmission, True, streams=1500)])
    save_baseline(learn_baseline(system, recording, SearchSettings(), library_size=4), tmp_path / "b")
    baseline, batch = load_baseline(system, tmp_path / "b"), fleet_batch(transmission, True, streams=1, seed=3)
    batch.reported[30], batch.reported[40] = 3 - batch.reported[30], NOT_REPORTED
    report = Engine(baseline).feed(batch)
    said = np.array(system.decisions)[np.append(0, batch.reported[batch.reported != NOT_REPORTED])]
    assert [event.decision for event in report.firings.events] == said[1:][said[1:] != said[:-1]].tolist()
    assert not of_type(report.events, "rejected")
    assert not of_type(report.events, "mismatch")
    explainer = baseline.explainer(SearchSettings())
    firings = Engine(baseline).feed(fleet_batch(transmission, True, streams=8, seed=4)).firings
    answers = [firings[at].explain(explainer)[0] for at in np.flatnonzero(firings.full)]
    assert {answer.status for answer in answers} <= {"certified", "missed"}
    assert any(answer.status == "certified" for answer in answers)
    assert all(answer.cause is None and not answer.flips for answer in answers)
    assert "local" not in {answer.source for answer in answers}


def test_a_deep_model_that_reads_its_previous_decision_gets_whole_windows_in_a_wide_fleet(transmission):
    def climbing(windows, previous):
        return np.where(windows[:, -1, 1] > windows[:, 0, 1], np.minimum(previous + 1, 3), 0)

    batch = batch_of(*(car(time, speed=time, stream=str(stream)) for time in range(5) for stream in range(200)))
    arrivals = advance(Streams(replace(transmission, model=Model(climbing, depth=3))), batch)
    assert (arrivals.accepted().decisions.reshape(5, 200).T == [0, 0, 1, 2, 3]).all()


@pytest.mark.parametrize(("before", "after", "full"), [(4, 6, [6]), (6, 3, [4, 5, 6]), (2, 4, [5, 6])])
def test_a_snapshot_of_another_depth_restores(transmission, before, after, full):
    old, new = (Streams(replace(transmission, window=window)) for window in (before, after))
    advance(old, batch_of(*map(car, range(4))))
    snapshot = old.snapshot()
    new.restore(snapshot)
    traffic = advance(new, batch_of(*map(car, range(4, 7)))).traffic
    assert traffic.ages[traffic.is_full(after)].tolist() == full


def test_a_gap_or_a_late_start_raises_no_false_mismatch(baseline):
    whole = fleet_batch(baseline.system, True, streams=100)
    kept = np.random.default_rng(0).random(len(whole)) < 0.6
    columns = {name: getattr(whole, name)[kept] for name in ("streams", "times", "values", "reported")}
    batch = replace(whole, **columns)
    arrivals = next(Streams(baseline.system).feed(batch))
    said = arrivals.batch.reported[arrivals.rows]
    assert ((arrivals.accepted().decisions != said) & (said != NOT_REPORTED)).sum() > 10
    engine = Engine(baseline)
    assert not [event for part in batch.parts(97) for event in of_type(engine.feed(part).events, "mismatch")]


def test_each_wrong_report_is_a_mismatch_even_after_a_gap(cars):
    batch = batch_of(car(0), car(1), car(2), car(3), *map(car, range(9, 13)))
    batch.reported[:] = [0, 2, 0, NOT_REPORTED, 3, 0, 0, 0]
    events = of_type(Engine(cars).feed(batch).events, "mismatch")
    assert [(event.time, event.decision, event.reported) for event in events] == [(1, "1", "3"), (9, "1", "4")]


@pytest.mark.parametrize(("noise", "cause"), [(0.0, "too little of it"), (0.3, "tells it apart")])
def test_with_no_model_a_miss_says_why(transmission, noise, cause):
    system, rng = replace(transmission, model=None, simulator=None), np.random.default_rng(0)
    batch = fleet_batch(transmission, True, streams=200 if noise else 12)
    batch.reported[:] = (batch.values[:, 1] > 40) ^ (rng.random(len(batch)) < noise)
    baseline = learn_baseline(system, record(system, [batch]), SearchSettings(budget=2), library_size=0)
    window = np.tile(batch.values[batch.values[:, 1].argmax()], (system.window, 1))
    answer, _ = baseline.explainer(SearchSettings()).explain(window, 0, 1)
    assert answer.status == "missed" and answer.as_anchor() is None and cause in answer.summary
    assert noise or re.search(r"best guess, not certified: .*speed.* (above|>)", answer.summary)
