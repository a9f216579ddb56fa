"""Slow questions about a baseline. The service asks them in a worker process, and a report asks them directly."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from stlwatch.explainer.anchors.explanation import Explanation, certified, too_short
from stlwatch.explainer.anchors.firing import Explainer
from stlwatch.explainer.anchors.scoring import score_rule
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.adapters.journal import Journal
from stlwatch.monitor.core.baseline import Baseline
from stlwatch.monitor.core.firings import Firing
from stlwatch.monitor.core.traffic import Traffic
from stlwatch.monitor.web.charts.dag import Dag, dag_of
from stlwatch.monitor.web.charts.shift import Shift, shifts


def without_search(baseline: Baseline, firing: Firing) -> Explanation | None:
    """Quick enough for any thread. None if it takes a search."""
    system, event = baseline.system, firing.event
    if not firing_is_full(firing):
        return too_short(event.decision, system.window)
    cited = next((anchor for anchor in baseline.anchors if anchor.id == event.anchor), None)
    return certified(cited, "known", system.with_derived(firing.window), system.all_signals) if cited else None


def firing_is_full(firing: Firing) -> bool:
    return not np.isnan(firing.window).any()


def search_afresh(baseline: Baseline, settings: SearchSettings, firing: Firing) -> tuple[Explanation, Dag | None]:
    """It passes over the known anchors, which leave no search to draw."""
    explanation, searches = firing.explain(Explainer(baseline.ground, (), settings))
    drawable = [search for search in searches if search.steps]
    return explanation, dag_of(drawable[-1]) if drawable else None


def score(
    baseline: Baseline, settings: SearchSettings, rule: str, decision: str, previous: str | None
) -> dict[str, Any]:
    result = score_rule(baseline.ground, rule, decision, previous, settings)
    return asdict(result) | {"kind": result.kind}


def stored_shifts(baseline: Baseline, folder: Path, drift: dict[str, Any]) -> list[Shift]:
    """From the open episode's traffic."""
    with closing(Journal(folder)) as journal:
        parts = journal.drifted()
    return shifts(baseline, Traffic.chained(parts).values, drift) if parts else []
