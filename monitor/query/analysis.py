"""Slow questions about a baseline. The service asks them in a worker process, and a report asks them directly."""

from dataclasses import asdict
from typing import Any

from stlwatch.explainer.anchors.explanation import Explanation, certified, too_short
from stlwatch.explainer.anchors.scoring import score_rule
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.firings import Firing


def without_search(baseline: Baseline, firing: Firing) -> Explanation | None:
    """The cited anchor alone, which needs no model and is quick enough for any thread. None if there is none."""
    system, event = baseline.system, firing.event
    if len(samples := firing.samples(system.window)) < system.depth:
        return too_short(event.decision, system.depth)
    # Release 0.3.0 also cited anchors that name no previous decision, which say little about a change.
    cited = next((anchor for anchor in baseline.anchors if anchor.id == event.anchor and anchor.previous), None)
    return certified(cited, "known", system.with_derived(samples), system.all_signals) if cited else None


def explain(baseline: Baseline, settings: SearchSettings, firing: Firing, prove: bool = False) -> Explanation:
    return firing.explain(baseline.explainer(settings), prove)[0]


def score(
    baseline: Baseline, settings: SearchSettings, rule: str, decision: str, previous: str | None
) -> dict[str, Any]:
    result = score_rule(baseline.search_data, rule, decision, previous, settings)
    return asdict(result) | {"kind": result.kind}
