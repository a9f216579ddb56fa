from dataclasses import replace

import numpy as np
import pytest

from helpers.support import fleet_batch, of_type, stored_snapshot
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.explanation import certified
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.accept import accept
from stlwatch.monitor.core.drift.fitting import fit_drift
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.monitor.search.queue import SearchQueue


def provisional(engine):
    return [anchor for anchor in engine.status().anchors if anchor.provisional]


@pytest.fixture(scope="module")
def holding(cars):
    """With no anchors of changes, so that every firing takes a search."""
    holding = [anchor for anchor in cars.anchors if anchor.kind != "changes"]
    record = cars.manifest.record.model_copy(update={"firings_explained": 0})
    manifest = cars.manifest.model_copy(update={"anchors": holding, "record": record})
    return replace(cars, manifest=manifest, drift=fit_drift(cars.traffic, Library(cars.system, holding)))


@pytest.fixture
def taught(holding):
    """An engine that has searched its first hundred firings."""
    engine, explainer = Engine(holding), holding.explainer(SearchSettings())
    firings = engine.feed(fleet_batch(holding.system, streams=30)).firings
    for index in firings.uncited()[:100]:
        engine.answer(firings[index], firings[index].explain(explainer)[0])
    return engine


def test_provisional_anchors_are_tracked_and_change_no_baseline_verdict(holding, taught):
    untaught = Engine(holding)
    untaught.feed(fleet_batch(holding.system, streams=30))
    restored = Engine(holding)
    restored.restore(stored_snapshot(taught))
    batch = fleet_batch(holding.system, streams=2000, seed=1)
    expected = untaught.feed(batch).events
    assert taught.feed(batch).events == restored.feed(batch).events == expected and not of_type(expected, "drift")
    assert len(provisional(taught)) > 10 and taught.status() == restored.status()
    for anchor in provisional(taught):
        assert anchor.live_matches / taught.status().windows == pytest.approx(anchor.coverage, abs=0.03)

    accepted = accept(taught, [])
    assert len(accepted.anchors) == len(holding.anchors) + len(provisional(taught))
    assert {anchor.id for anchor in accepted.anchors} > {anchor.id for anchor in holding.anchors}
    assert accepted.manifest.record.firings_explained > holding.manifest.record.firings_explained


def test_a_provisional_anchor_flags_a_model_that_now_decides_otherwise(holding, taught):
    def skipping_third(samples, previous):
        gears = holding.system.model.decide(samples, previous)
        return np.where((previous == 1) & (gears == 2), 3, gears)

    changed = Engine(
        replace(holding, system=replace(holding.system, model=replace(holding.system.model, decide=skipping_third)))
    )
    changed.restore(taught.snapshot())
    events = changed.feed(fleet_batch(holding.system, streams=1500, seed=1)).events
    (drift,) = of_type(events, "drift")
    named = {name for event in [drift, *of_type(events, "drift_updated")] for name in event.anchors}
    assert named & {anchor.id for anchor in provisional(taught)}


def test_a_local_anchor_is_promoted_only_if_traffic_bears_it_out(cars):
    engine = Engine(cars)
    firings = engine.feed(fleet_batch(cars.system, streams=100)).firings
    # With no known anchors and too little traffic to certify on, every explanation is local.
    thin = replace(
        cars,
        traffic=cars.traffic[np.arange(2400)],
        manifest=cars.manifest.model_copy(update={"anchors": [], "simulated": None}),
    )
    explainer = thin.explainer(SearchSettings())
    answers = [
        engine.answer(firings[at], firings[at].explain(explainer)[0]) for at in np.flatnonzero(firings.full)[:30]
    ]
    local = {answer.anchor for answer in answers if answer.source == "local"}
    claims = {"precision": 1, "precision_lower": 0.99, "coverage": 0.5, "base_rate": 0.1}
    false = Anchor(decision="3", previous="2", formula="once[0,0](speed > 20)", ranges={"speed": (0, 200)}, **claims)
    engine.answer(firings[0], certified(false, "local", np.ones((4, 3)), cars.system.signals))
    assert len(local) > 20 and not provisional(engine)

    promoted = of_type(engine.feed(fleet_batch(cars.system, streams=8000, seed=1)).events, "promoted")
    assert promoted and {event.anchor for event in promoted} == {anchor.id for anchor in provisional(engine)} <= local
    engine.feed(fleet_batch(cars.system, streams=4000, seed=2))
    assert all(anchor.live_precision >= 0.95 for anchor in provisional(engine) if anchor.live_matches > 50)


async def test_covered_searches_are_shed_first(holding, taught):
    firings = taught.feed(fleet_batch(holding.system, streams=50, seed=1)).firings
    asking = [at for at in firings.uncited() if firings.full[at]]
    uncovered = [firings.events[at].id for at in asking if not firings.covered[at]]
    queue = SearchQueue(capacity=len(uncovered))
    assert queue.add(firings) == len(asking) - len(uncovered) > 0
    assert [(await queue.take()).event.id for _ in uncovered] == uncovered
