"""Slow questions about a baseline. The service asks them in a worker process, and a report asks them directly."""

from dataclasses import asdict
from typing import Any

import numpy as np

from stlwatch.explainer.anchors.explanation import Explanation, certified, too_short
from stlwatch.explainer.anchors.scoring import score_rule
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.firings import Firing


def without_search(baseline: Baseline, firing: Firing) -> Explanation | None:
    """Quick enough for any thread. None if it takes a search."""
    system, event = baseline.system, firing.event
    if not firing_is_full(firing):
        return too_short(event.decision, system.window)
    cited = next((anchor for anchor in baseline.anchors if anchor.id == event.anchor), None)
    return certified(cited, "known", system.with_derived(firing.window), system.all_signals) if cited else None


def firing_is_full(firing: Firing) -> bool:
    return not np.isnan(firing.window).any()


def score(
    baseline: Baseline, settings: SearchSettings, rule: str, decision: str, previous: str | None
) -> dict[str, Any]:
    result = score_rule(baseline.search_data, rule, decision, previous, settings)
    return asdict(result) | {"kind": result.kind}
