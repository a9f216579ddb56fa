"""A new baseline from what a run has learned provisionally."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import bdtrc

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.anchor import Anchor, scope_of
from stlwatch.explainer.anchors.population import Population
from stlwatch.explainer.anchors.search_data import SearchData
from stlwatch.explainer.anchors.settings import MAX_ANCHORS
from stlwatch.explainer.formulas.verdicts import unpack
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.baseline.learn import Progress, Recording, learn_baseline, library_record, tumbling_windows
from stlwatch.monitor.core.drift.fitting import fit_drift
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.system import System

LEAST_SHARE_OF_OLD = 0.1
"""Of the old baseline's samples. With fewer, the new one would lose most of its anchors."""
LEAST_ROOM = 64
"""For anchors, in a baseline of drifted traffic. A quarter of the room is left for new ones."""
SURPRISE = 0.01


def accept(engine: Engine, drifted: Sequence[Traffic], progress: Progress = lambda _: None) -> Baseline:
    """If the fleet has drifted, its new traffic becomes the baseline's, and every anchor is certified again."""
    old, system = engine.baseline, engine.system
    settings, (_, held_out) = old.manifest.settings, old.traffic.halves(system.window)
    target = settings.certified_precision
    # Where there is no room for all, the anchors that traffic uses most come first.
    live = engine.provisional.tallies.sum(axis=0).tolist()
    uses = {anchor.id: count for anchor, count in zip(engine.provisional.anchors, live, strict=False)}
    provisional = sorted(engine.provisional.anchors, key=lambda anchor: -uses[anchor.id])
    rates = {"rejected": old.manifest.rejected_rate, "mismatch": engine.drift.accepted_rate("mismatch")}
    if not engine.drift.oldest_episode:
        failing = _failing_live(engine.library, target) | _failing_live(engine.provisional, target)
        approved, offered = ([each for each in own if each.id not in failing] for own in (old.anchors, provisional))
        anchors = _precise_together(system, approved, offered, held_out, target)[:MAX_ANCHORS]
        anchors.sort(key=lambda anchor: -anchor.coverage)
        record = library_record(system, anchors, held_out)
        changes = {
            "anchors": anchors,
            "record": record,
            **{f"{kind}_rate": rate for kind, rate in rates.items()},
        }
        regions = engine.novelty.mined().calibrated(tumbling_windows(system, old.traffic)[1])
        drift = fit_drift(old.traffic, Library(system, anchors))
        return replace(
            old, manifest=old.manifest.model_copy(update=changes | {"format": 2}), drift=drift, regions=regions
        )

    samples, needed = sum(map(len, drifted)), round(LEAST_SHARE_OF_OLD * len(old.traffic))
    if samples < needed:
        raise InputError(f"only {samples:,} samples have come since the drift began; let it run to {needed:,} or more")
    size = max(LEAST_ROOM, len(old.anchors))

    def still_certified(search_data: SearchData) -> list[Anchor]:
        kept = []
        for anchor in (*old.anchors, *provisional):
            scope = scope_of(anchor.previous, system.decisions)
            again = search_data.score(anchor.condition, system.decisions.index(anchor.decision), scope, settings.risk)
            if again.precision_lower >= target:
                kept.append(replace(again, formula=anchor.formula, ranges=anchor.ranges))
        # The anchors that are added next need room for misses of their own.
        return _precise_together(system, [], kept, search_data.held_out, (1 + target) / 2)[: size - size // 4]

    recording = Recording(Traffic.joined(drifted), rates["rejected"], rates["mismatch"])
    return learn_baseline(system, recording, settings, progress, still_certified, engine.novelty.mined(), size)


def _failing_live(library: Library, target: float) -> set[str]:
    """The anchors whose live precision is clearly under the target. Windows overlap, so only those apart count."""
    misses, hits = library.tallies // library.system.window
    chances = bdtrc(misses - 1, misses + hits, 1 - target)
    return {anchor.id for anchor, chance in zip(library.anchors, chances, strict=False) if chance < SURPRISE}


def _precise_together(
    system: System, kept: list[Anchor], offered: list[Anchor], population: Population, target: float
) -> list[Anchor]:
    """Each offered anchor is added if it meets the target, and the whole library still does or comes no further off.

    Anchors share their hits more than their misses, so a library of precise anchors can be imprecise.
    """
    if not offered:
        return kept
    library = Library(system, [*kept, *offered])
    verdicts = library.screen(population.windows, population.previous)
    holds, misses = (unpack(bits).T for bits in (verdicts, verdicts ^ library.right(verdicts, population.decisions)))
    covered, wrong, chosen = holds[: len(kept)].any(axis=0), misses[: len(kept)].any(axis=0), list(kept)
    for at, anchor in enumerate(offered, len(kept)):
        allowed = max(1 - target, wrong.sum() / max(1, covered.sum()))
        now_covered, now_wrong = covered | holds[at], wrong | misses[at]
        own_target = min(target, anchor.precision_lower)
        falls_short = bdtrc(misses[at].sum() - 1, holds[at].sum(), 1 - own_target) < SURPRISE
        if not falls_short and np.count_nonzero(now_wrong) <= allowed * np.count_nonzero(now_covered):
            covered, wrong = now_covered, now_wrong
            chosen.append(anchor)
    return chosen
