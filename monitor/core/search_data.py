"""The traffic that rules are searched in: a baseline's own and, with a simulator, as much more as its changes need."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.explainer.anchors.population import UNKNOWN, Population
from stlwatch.explainer.anchors.response import LONGEST_DEADLINE
from stlwatch.explainer.anchors.search_data import Drawn, SearchData
from stlwatch.monitor.core.streams.traffic import ENOUGH_STREAMS, Traffic
from stlwatch.signals import Ints, Windows
from stlwatch.simulators.fleet import FleetPlan
from stlwatch.system import System

ENOUGH_CHANGES = 6000
"""Of each kind that is at least `RARE_SHARE` of the firings."""
RARE_SHARE = 0.01
MOST_TIMES_THE_PLAN = 10
MOST_SAMPLES = 2_400_000
SAMPLES_A_ROUND = 240_000
MOST_WINDOWS = 500_000
MOST_VALUES = 1 << 23
"""These two limit what is kept after one previous decision."""
CHECKED_SAMPLES = 1000


def search_data_of(system: System, traffic: Traffic, simulated: FleetPlan | None = None) -> SearchData:
    """`simulated` is the fleet that the traffic came from. A recording gets no more: the simulator may be unlike it."""
    clusters = traffic.clusters(system.window)
    searched, held_out = (
        replace(half, upcoming=_upcoming(traffic, clusters, half.windows.ends))
        for half in traffic.halves(system.window)
    )
    can_draw = simulated and system.simulator and not simulated.noise and simulated.streams >= ENOUGH_STREAMS
    draw = partial(_draw, system, traffic, simulated) if simulated and can_draw else None
    return SearchData(system, searched, held_out, draw)


def _upcoming(traffic: Traffic, clusters: Ints, ends: Ints) -> np.ndarray:
    """It stays within a cluster, so that the two halves share no outcome."""
    upcoming, follows = np.empty((len(ends), LONGEST_DEADLINE), np.int16), np.ones(len(ends), bool)
    for ahead in range(1, LONGEST_DEADLINE + 1):
        rows = np.minimum(ends + ahead, len(traffic) - 1)
        follows &= (traffic.ages[rows] - traffic.ages[ends] == ahead) & (clusters[rows] == clusters[ends])
        follows &= ~traffic.held[rows]
        upcoming[:, ahead - 1] = np.where(follows, traffic.decisions[rows], UNKNOWN)
    return upcoming


def _draw(system: System, traffic: Traffic, plan: FleetPlan, length: int) -> Iterator[tuple[int, Drawn]]:
    """Windows of `length` samples, from the point at which the baseline's own windows are full."""
    assert system.simulator is not None
    wanted_streams = _streams_needed(system, traffic, plan)
    if wanted_streams <= traffic.stream_count() or not _is_same_simulator(system, traffic, plan):
        return
    rng = np.random.default_rng([plan.seed, 1])
    count = max(ENOUGH_STREAMS, min(plan.streams, SAMPLES_A_ROUND // plan.steps))
    most = min(MOST_WINDOWS, MOST_VALUES // (length * len(system.all_signals)))
    parts, first = defaultdict[int, list[tuple[np.ndarray, ...]]](list), system.window - 1
    for number in range(math.ceil(wanted_streams / count)):
        try:
            values, decisions = system.simulator(rng, count, plan.steps, {}, 0)
        except ModelError:
            # Ten times the traffic may meet an input on which the model fails, and the baseline does without it.
            break
        # Every stream starts from the first decision.
        padded = np.pad(decisions, ((0, 0), (1, LONGEST_DEADLINE)), constant_values=((0, 0), (0, UNKNOWN)))
        for previous in range(len(system.decisions)):
            if sum(len(part[0]) for part in parts[previous]) < most:
                streams, steps = np.nonzero(padded[:, first : plan.steps] == previous)
                rows = streams * plan.steps + steps + first
                raw = Windows(values.reshape(-1, values.shape[2]), rows, length).stacked()
                places = streams * padded.shape[1] + steps + first + 1
                following = padded.astype(np.int16).take(places[:, None] + np.arange(1 + LONGEST_DEADLINE))
                parts[previous].append((system.with_derived(raw), following, streams + number * count))
    for previous in list(parts):
        streams_drawn = count * len(parts[previous])
        windows, following, streams = map(np.concatenate, zip(*parts.pop(previous), strict=True))
        if streams_drawn > traffic.stream_count() and (streams % 2).any() and not (streams % 2).all():
            before = np.full(len(streams), previous)
            whole = Population(Windows.of(windows), following[:, 0].astype(np.int64), before, streams, following[:, 1:])
            share = len(whole) / (streams_drawn * (plan.steps - first))
            yield previous, Drawn(whole[streams % 2 == 0], whole[streams % 2 == 1], share)


def _streams_needed(system: System, traffic: Traffic, plan: FleetPlan) -> int:
    fired = traffic.is_full(system.window) & (traffic.decisions != traffic.previous)
    counts = np.bincount(traffic.previous[fired] * len(system.decisions) + traffic.decisions[fired])
    rarest = counts[counts >= RARE_SHARE * counts.sum()].min(initial=ENOUGH_CHANGES)
    needed = traffic.stream_count() * ENOUGH_CHANGES // rarest
    return int(min(needed, MOST_TIMES_THE_PLAN * plan.streams, MOST_SAMPLES // plan.steps))


def _is_same_simulator(system: System, traffic: Traffic, plan: FleetPlan) -> bool:
    """Its user may have edited it since. Another processor may round differently, so most samples must recur."""
    assert system.simulator is not None
    values, _ = system.simulator(np.random.default_rng(plan.seed), plan.streams, plan.steps, {}, 0)
    stored = traffic.values[:: max(1, len(traffic) // CHECKED_SAMPLES), : len(system.measured)].sum(axis=1)
    again = np.sort(values[:, :, : len(system.measured)].sum(axis=2), axis=None)
    nearest = again[np.minimum(again.searchsorted(stored - 1e-11 * np.abs(stored)), len(again) - 1)]
    return bool(np.isclose(nearest, stored, rtol=2e-11, atol=0).mean() > 0.9)
