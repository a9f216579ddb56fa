"""A new baseline from what a run has learned provisionally."""

from collections.abc import Sequence
from dataclasses import replace

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.anchor import Anchor, scope_of
from stlwatch.explainer.anchors.search_data import SearchData
from stlwatch.explainer.anchors.settings import MAX_ANCHORS
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.baseline.learn import Progress, Recording, learn_baseline, library_record, tile_windows
from stlwatch.monitor.core.drift.fitting import fit_drift
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.watchers.anchor_library import Library

LEAST_SHARE_OF_OLD = 0.1
"""Of the old baseline's samples. With fewer, the new one would lose most of its anchors."""
LEAST_ROOM = 64
"""For anchors, in a baseline of drifted traffic. A quarter of the room is left for new ones."""


def accept(engine: Engine, drifted: Sequence[Traffic], progress: Progress = lambda _: None) -> Baseline:
    """If the fleet has drifted, its new traffic becomes the baseline's, and every anchor is certified again."""
    old, system = engine.baseline, engine.system
    # Where there is no room for all, the anchors that traffic uses most come first.
    live = engine.provisional.tallies.sum(axis=0).tolist()
    provisional = [
        anchor for _, anchor in sorted(zip(live, engine.provisional.anchors, strict=False), key=lambda pair: -pair[0])
    ]
    rates = {"rejected": old.manifest.rejected_rate, "mismatch": engine.drift.accepted_rate("mismatch")}
    if not engine.drift.oldest_episode:
        anchors = sorted([*old.anchors, *provisional][:MAX_ANCHORS], key=lambda anchor: -anchor.coverage)
        record = library_record(system, anchors, old.traffic.halves(system.window)[1])
        changes = {
            "anchors": anchors,
            "record": record,
            **{f"{kind}_rate": rate for kind, rate in rates.items()},
        }
        regions = engine.novelty.mined().calibrated(tile_windows(system, old.traffic)[1])
        drift = fit_drift(old.traffic, Library(system, anchors))
        return replace(
            old, manifest=old.manifest.model_copy(update=changes | {"format": 2}), drift=drift, regions=regions
        )

    samples, needed = sum(map(len, drifted)), round(LEAST_SHARE_OF_OLD * len(old.traffic))
    if samples < needed:
        raise InputError(f"only {samples:,} samples have come since the drift began; let it run to {needed:,} or more")
    settings, size = old.manifest.settings, max(LEAST_ROOM, len(old.anchors))

    def still_certified(search_data: SearchData) -> list[Anchor]:
        kept = []
        for anchor in (*old.anchors, *provisional):
            scope = scope_of(anchor.previous, system.decisions)
            again = search_data.score(anchor.condition, system.decisions.index(anchor.decision), scope, settings.risk)
            if again.precision_lower >= settings.certified_precision:
                kept.append(replace(again, formula=anchor.formula, ranges=anchor.ranges))
        return kept[: size - size // 4]

    recording = Recording(Traffic.joined(drifted), rates["rejected"], rates["mismatch"])
    return learn_baseline(system, recording, settings, progress, still_certified, engine.novelty.mined(), size)
