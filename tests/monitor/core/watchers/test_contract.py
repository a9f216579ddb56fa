"""Every watcher in the core is found and held to the same checks, so a new one cannot lose its state unnoticed.

A new watcher fails the first test until `engine` and `traffic` give it something to see.
"""

import importlib
import inspect
import pkgutil
from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pytest

from helpers.support import fleet_batch, messy, of_type, rows_of, stored_snapshot
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.monitor import core
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.settings import EngineSettings
from stlwatch.monitor.core.watchers.anchors import AnchorWatcher
from stlwatch.monitor.core.watchers.watcher import FleetWatcher, Watcher
from stlwatch.system import Guard

MODULES = [importlib.import_module(each.name) for each in pkgutil.walk_packages(core.__path__, f"{core.__name__}.")]
CLASSES = dict.fromkeys(kind for module in MODULES for _, kind in inspect.getmembers(module, inspect.isclass))
WATCHERS = [kind for kind in CLASSES if issubclass(kind, Watcher) and not inspect.isabstract(kind)]
PER_STREAM = [AnchorWatcher, *(kind for kind in WATCHERS if not issubclass(kind, FleetWatcher))]
"""Those whose events follow from one stream's samples alone."""
CLAIMS = {"precision": 1, "precision_lower": 0.99, "coverage": 0.5, "base_rate": 0.1}
REQUIREMENTS = {
    "calm": "rpm > 3000 implies eventually[0,3](rpm < 3000)",
    "moved": "once(speed > 60) implies speed > 50",
}


class Observed:
    """Makes engines, and keeps what each kind of watcher raises and counts in any of them."""

    def __init__(self, cars, extra=None):
        def judge(raw, previous, decisions):
            return (raw[:, 0] > 3500).astype(np.int64), np.zeros(len(raw), np.uint64)

        guard = Guard("spare the engine", ("fine", "violation"), judge)
        system = replace(cars.system, guard=guard, model_ranges={"speed": (0, 70)}, requirements=REQUIREMENTS)
        self._baseline, self._extra = replace(cars, system=system), extra
        self.events = {kind: [] for kind in [*WATCHERS, extra]}
        self.counts = {kind: Counter() for kind in self.events}

    def engine(self, with_anchors=False):
        engine = Engine(self._baseline, EngineSettings(false_alarm_every=10_000))
        engine.watchers += [self._extra()] if self._extra else []
        for watcher in engine.watchers:
            watcher.observe = self._recording(type(watcher), watcher.observe)
        if with_anchors:
            engine.join(Anchor(decision="4", formula="once[0,0](speed > 50)", **CLAIMS))
            engine.candidates.admit(Anchor(decision="4", previous="4", formula="once[0,0](speed > 70)", **CLAIMS))
        return engine

    def _recording(self, kind, observe):
        def record(step):
            before, placed = Counter(step.totals), list(observe(step))
            self.events[kind] += [event for _, event in placed]
            self.counts[kind] += Counter(step.totals) - before
            return placed

        return record

    def of(self, kind):
        return sorted(self.events[kind], key=lambda event: event.id), self.counts[kind]


@pytest.fixture(scope="module")
def traffic(cars):
    batch = messy(cars.system, count=300, fault="speed-kmh")
    batch.reported[np.random.default_rng(1).random(len(batch)) < 0.01] = 0
    return batch


def run(observed, parts, between):
    """`between` gives the engine for the next part."""
    engine = observed.engine(with_anchors=True)
    for part in parts:
        engine.feed(part)
        engine = between(observed, engine)
    return observed, engine


def left_running(_, engine):
    return engine


def restarted(observed, engine):
    (new := observed.engine()).restore(stored_snapshot(engine))
    return new


def handed_over(observed, engine):
    given = stored_snapshot(engine)
    (new := observed.engine()).take(given, np.ones(len(given.streams.names), bool), same_baseline=True, is_first=True)
    return new


@pytest.fixture(scope="module")
def runs(cars, traffic):
    return {each: run(Observed(cars), traffic.parts(1777), each) for each in (left_running, restarted, handed_over)}


@pytest.fixture(scope="module")
def shared_run(cars, traffic):
    """Two engines, which pass some of their streams to each other after every part."""
    observed, rng = Observed(cars), np.random.default_rng(0)
    engines, owner = [observed.engine(), observed.engine()], rng.integers(0, 2, len(traffic.names))
    for part in traffic.parts(1777):
        for number, engine in enumerate(engines):
            engine.feed(rows_of(part, owner[part.streams] == number))
        giver = rng.integers(2)
        moving = (owner == giver) & (rng.random(len(owner)) < 0.5)
        owner[moving], names = 1 - giver, set(np.array(traffic.names)[moving])
        given = stored_snapshot(engines[giver])
        chosen = np.array([name in names for name in given.streams.names])
        engines[1 - giver].take(given, chosen, same_baseline=True, is_first=False)
        engines[giver].streams.give_up(names)
    return observed


@pytest.mark.parametrize("kind", WATCHERS)
def test_the_traffic_gives_it_something_to_see(runs, kind):
    assert any(runs[left_running][0].of(kind))


@pytest.mark.parametrize("between", [restarted, handed_over])
@pytest.mark.parametrize("kind", WATCHERS)
def test_it_goes_on_from_a_checkpoint_as_if_it_had_not_stopped(runs, kind, between):
    (expected, running), (found, resumed) = runs[left_running], runs[between]
    assert found.of(kind) == expected.of(kind)
    if issubclass(kind, FleetWatcher):
        np.testing.assert_equal(*(asdict(getattr(each.snapshot(), kind.name)) for each in (resumed, running)))


@pytest.mark.parametrize("kind", PER_STREAM)
def test_streams_can_move_between_busy_engines(runs, shared_run, kind):
    assert shared_run.of(kind) == runs[left_running][0].of(kind)


def test_the_checks_catch_a_watcher_that_keeps_state_to_itself(cars, traffic):
    class Forgetful(Watcher):
        def __init__(self):
            self.seen = set()

        def observe(self, step):
            names = {step.batch.names[at] for at in step.batch.streams}
            step.totals["new streams"] += len(names - self.seen)
            self.seen |= names
            return ()

    parts = traffic.parts(500)[:2]
    steady, moved = (run(Observed(cars, Forgetful), parts, between)[0] for between in (left_running, handed_over))
    assert moved.of(Forgetful) != steady.of(Forgetful)


def test_a_snapshot_is_not_changed_by_later_samples(cars, traffic):
    engine = Observed(cars).engine(with_anchors=True)
    engine.feed(traffic.part(0, 3000))
    snapshot, copy = engine.snapshot(), stored_snapshot(engine)
    engine.feed(traffic.part(3000, 9000))
    assert snapshot.streams.columns.pop("clock").tobytes() == copy.streams.columns.pop("clock").tobytes()
    np.testing.assert_equal(asdict(snapshot), asdict(copy))


@pytest.mark.parametrize("gives_up", [False, True])
def test_a_snapshot_that_is_begun_early_is_as_one_taken_at_once(cars, traffic, gives_up):
    engine = Observed(cars).engine(with_anchors=True)
    for part in traffic.parts(1777):
        engine.streams.begin_snapshot()()
        engine.feed(part.part(0, 300))
        engine.flush()
        if gives_up:
            engine.streams.give_up(traffic.names[:3])
        early, at_once = engine.snapshot().streams.columns, engine.snapshot().streams.columns
        for name, column in at_once.items():
            assert early.pop(name).tobytes() == column.tobytes(), name
        assert not any(column.any() for column in early.values())
        engine.feed(part.part(300, 1777))


def test_an_engine_that_gives_all_away_is_as_a_new_one(cars, traffic):
    observed = Observed(cars)
    (engine := observed.engine(with_anchors=True)).feed(traffic.part(0, 15_000))
    engine.streams.give_up(set(traffic.names))
    engine.forget_fleet()
    for watcher in observed.engine().watchers:
        if isinstance(watcher, FleetWatcher):
            np.testing.assert_equal(asdict(getattr(engine.snapshot(), watcher.name)), asdict(watcher.snapshot()))


@pytest.mark.parametrize("own_fault", [None, "trailer"])
def test_a_given_episode_ends_in_the_engine_that_takes_its_streams(cars, own_fault):
    giver, taker = Engine(cars), Engine(cars)
    drifts = of_type(giver.feed(fleet_batch(cars.system, streams=60, fault="trailer")).events, "drift")
    drifts += of_type(taker.feed(fleet_batch(cars.system, streams=60, fault=own_fault, seed=1)).events, "drift")
    taker.take(stored_snapshot(giver), np.ones(60, bool), same_baseline=True, is_first=False)
    (resumed := Engine(cars)).restore(stored_snapshot(taker))
    cleared = of_type(resumed.feed(fleet_batch(cars.system, streams=1000, seed=9)).events, "drift_cleared")
    assert len(drifts) == 1 + bool(own_fault)
    assert sorted(event.drift_id for event in cleared) == sorted(event.id for event in drifts)


def test_two_other_instances_episodes_about_one_fault_become_one_here(cars):
    engine, batch = Engine(cars), fleet_batch(cars.system, streams=400, fault="trailer")
    engine.feed(batch.part(0, 12_000))
    snapshot = stored_snapshot(engine)
    (episodes,) = (each.group.episodes for each in snapshot.drift.groups)
    episodes[:] = [replace(episodes[0], id=name, is_guest=True) for name in ("first", "second")]
    engine.restore(snapshot)
    assert len(of_type(engine.feed(batch.part(12_000, len(batch))).events, "drift")) == 1
