"""The engine on a recording."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.event_batch import EventBatch
from stlwatch.monitor.core.firings import Firing, Firings
from stlwatch.monitor.search.workers import Workers

ROWS_BETWEEN_SEARCHES = 16_384
Searcher = Callable[[list[Firing]], Iterable[Explanation]]


@contextmanager
def searcher(
    baseline: Baseline, baseline_file: Path | None, settings: SearchSettings, workers: int
) -> Iterator[Searcher]:
    """In this process for one worker. Either way, nothing is set up until the first search."""
    if workers == 1 or baseline_file is None:
        explainer = cache(lambda: baseline.explainer(settings))
        yield lambda firings: (firing.explain(explainer())[0] for firing in firings)
        return
    with closing(Workers(baseline.system.source, baseline_file, settings, workers)) as pool:
        yield lambda firings: [future.result() for future in [pool.submit(firing) for firing in firings]]


def replay(
    engine: Engine, pieces: Iterable[tuple[Batch, float]], search: Searcher, most_searches: int | None
) -> Iterator[EventBatch]:
    """Each piece comes with the share of the recording read so far, which paces the searches. None is all."""
    searched: Counter[str] = Counter()
    for result, share in _fed(engine, pieces if most_searches == 0 else _finer(pieces)):
        if most_searches is None:
            chosen = result.firings.uncited()
        else:
            chosen = _spread(result.firings, int(most_searches * share) - searched.total(), searched, last=share == 1)
        firings = [result.firings[index] for index in chosen]
        answers = [engine.answer(*pair) for pair in zip(firings, search(firings), strict=True)]
        yield replace(result, events=[*result.events, *answers])


def _fed(engine: Engine, pieces: Iterable[tuple[Batch, float]]) -> Iterator[tuple[EventBatch, float]]:
    for batch, share in pieces:
        yield engine.feed(batch), share
    if engine.streams.waiting():
        yield engine.flush(), 1.0


def _finer(pieces: Iterable[tuple[Batch, float]]) -> Iterator[tuple[Batch, float]]:
    """So that an anchor starts watching soon after the firing that it was learned from."""
    before = 0.0
    for batch, share in pieces:
        parts = batch.parts(ROWS_BETWEEN_SEARCHES)
        yield from zip(parts, np.linspace(before, share, len(parts) + 1)[1:].tolist(), strict=True)
        before = share


def _spread(firings: Firings, allowance: int, searched: Counter[str], last: bool) -> list[int]:
    """The decision searched least goes next, and each one's searches are spaced evenly over its firings."""
    if allowance <= 0:
        return []
    uncited = firings.uncited()
    chosen: list[int] = []
    # Firings with no full window cannot be explained, so they get only what is left over at the end.
    for full in (True, False) if last else (True,):
        waiting = defaultdict(list)
        for index in uncited:
            if firings.full[index] == full:
                waiting[firings.events[index].decision].append(index)
        quota: Counter[str] = Counter()
        while len(chosen) + quota.total() < allowance and (left := [d for d in waiting if quota[d] < len(waiting[d])]):
            decision = min(left, key=searched.__getitem__)
            quota[decision] += 1
            searched[decision] += 1
        for decision, count in quota.items():
            chosen += [waiting[decision][at] for at in np.arange(count) * len(waiting[decision]) // count]
    return sorted(chosen)
