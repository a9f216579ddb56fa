"""Which regions of the baseline are still trusted, and the regions relearned where they are not.

Trust is evidence that the inputs are familiar, not proof that the decisions are right.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numba import njit
from pydantic import BaseModel

from stlwatch.explainer.regions.mining import mine
from stlwatch.explainer.regions.novelty import LEAST_HELD_OUT, NOVELTY_RATE, Regions
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.baseline.region_limits import REMEMBERED
from stlwatch.monitor.core.events import Placed, Suspect
from stlwatch.monitor.core.observations import Moment
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.traffic import ENOUGH_STREAMS, Traffic
from stlwatch.monitor.core.watchers.novel_tiles import History
from stlwatch.monitor.core.watchers.watcher import FleetWatcher
from stlwatch.signals import Bools, Floats, Ints, Windows

FLEET_STRIDE = 4
"""In a fleet, one tile in four arrives, so that one odd stream cannot make a region suspect."""
NOVEL_SAMPLES_KEPT = 32_768
ARRIVALS, NOVEL, SUSPECT, EVER_SUSPECT = range(4)
Trust = Literal["trusted", "suspect", "uncalibrated"]


class RegionTrust(BaseModel):
    region: int
    state: Trust
    arrivals: int
    novel: int
    """Among the last 100 arrivals."""
    limit: int


class Certificate(BaseModel):
    novelty_rate: float
    lacking: str | None
    regions: list[RegionTrust]
    anchors: dict[str, Trust]
    provisional_regions: list[int]
    """Leaves relearned from novel windows. They judge nothing until they are accepted."""


@dataclass(frozen=True, slots=True)
class NoveltyState:
    recent: Bools
    counts: Ints
    novel: Traffic | None


class NoveltyWatcher(FleetWatcher[NoveltyState]):
    name = "novelty"

    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self._regions, self._length = baseline, baseline.regions, baseline.system.window
        self._stride = FLEET_STRIDE if baseline.manifest.streams >= ENOUGH_STREAMS else 1
        nodes = len(self._regions.tree.cuts)
        self._recent = np.zeros((nodes, REMEMBERED), bool)
        self._counts = np.zeros((nodes, 4), np.int64)
        self._novel = History(self._length, NOVEL_SAMPLES_KEPT // self._length)
        self._mined: Regions | None = None
        self._limits, self._first_age = baseline.region_limits.most_novel, baseline.region_limits.first_age

    def observe(self, step: Step) -> list[Placed]:
        tiles, traffic = step.tiles, step.traffic
        if not (len(tiles.ends) and self._regions.is_calibrated):
            return []
        turn = traffic.ages[tiles.ends] // self._length + traffic.streams[tiles.ends] * 7 // 3
        arriving = np.flatnonzero((turn % self._stride == 0) & (traffic.ages[tiles.ends] >= self._first_age))
        if not len(arriving):
            return []
        windows = self._raw(traffic, tiles.ends[arriving])
        leaves, novel = self._regions.screen(windows)
        turned_suspect = _arrive(leaves, novel, self._recent, self._counts, self._limits)
        if novel.any():
            self._novel.add(traffic, tiles.ends[arriving[novel]])
            self._mined = None
        rows = tiles.rows[arriving].tolist()
        return [
            (rows[at], self._suspect(int(leaves[at]), windows[at], step.moment(rows[at])))
            for at in np.flatnonzero(turned_suspect)
        ]

    def mined(self) -> Regions:
        """The approved regions, with those that have been suspect regrown from their novel windows."""
        if self._mined is None:
            self._mined = self._regions
            if self._novel:
                windows = self._raw(*self._novel.tiles())
                suspect = self._counts[self._regions.screen(windows)[0], EVER_SUSPECT] > 0
                self._mined = mine(self._regions, windows[suspect])
        return self._mined

    def certificate(self) -> Certificate:
        regions, suspect = self._regions, self._counts[:, SUSPECT] > 0
        lacking = None
        if not regions.is_calibrated:
            more = 2 * (LEAST_HELD_OUT - self._baseline.region_limits.held_out_tiles) * self._length
            lacking = f"to tell novel windows, the baseline needs about {more:,} more samples"

        def trust(is_suspect: np.bool) -> Trust:
            return "uncalibrated" if lacking else "suspect" if is_suspect else "trusted"

        counts = self._counts.tolist()
        return Certificate(
            novelty_rate=NOVELTY_RATE,
            lacking=lacking,
            regions=[
                RegionTrust(
                    region=leaf,
                    state=trust(suspect[leaf]),
                    arrivals=counts[leaf][ARRIVALS],
                    novel=counts[leaf][NOVEL],
                    limit=self._limits[leaf],
                )
                for leaf in regions.tree.leaves.tolist()
            ],
            anchors={
                anchor.id: trust(self._baseline.region_limits.ties[suspect, at].any())
                for at, anchor in enumerate(self._baseline.anchors)
            },
            provisional_regions=self._relearned(),
        )

    def snapshot(self) -> NoveltyState:
        return NoveltyState(self._recent.copy(), self._counts.copy(), self._novel.snapshot())

    def restore(self, state: NoveltyState) -> None:
        self._recent, self._counts, self._mined = state.recent.copy(), state.counts.copy(), None
        self._novel.restore(state.novel)

    def _relearned(self) -> list[int]:
        approved = self._regions.tree.leaves[self._counts[self._regions.tree.leaves, EVER_SUSPECT] == 0]
        return np.setdiff1d(self.mined().tree.leaves, approved).tolist()

    def _raw(self, traffic: Traffic, ends: Ints) -> Floats:
        return Windows(traffic.values, ends, self._length).stacked()[:, :, : len(self._baseline.system.signals)]

    def _suspect(self, leaf: int, window: Floats, now: Moment) -> Suspect:
        novelty, signals = self._regions.judge(window), self._baseline.system.signals
        differences = ", ".join(f"{signals[column].name} ({name})" for column, name, _ in novelty.differences)
        return Suspect(
            id=now.id("suspect"),
            stream=now.stream,
            time=now.time,
            region=leaf,
            anchors=[
                anchor.id
                for at, anchor in enumerate(self._baseline.anchors)
                if self._baseline.region_limits.ties[leaf, at]
            ],
            summary=f"Region {leaf} has had {self._limits[leaf]} novel windows among its last {REMEMBERED}. "
            f"The latest differs from the nearest known window most in {differences}.",
            novelty=novelty,
        )


@njit(cache=True)
def _arrive(leaves: Ints, novel: Bools, recent: Bools, counts: Ints, limits: Ints) -> Bools:
    """Which arrivals make their region suspect. It is trusted again once a quarter of its limit remain."""
    turned_suspect = np.zeros(len(leaves), np.bool_)
    for at, leaf in enumerate(leaves):
        oldest = counts[leaf, ARRIVALS] % REMEMBERED
        counts[leaf, NOVEL] += int(novel[at]) - int(recent[leaf, oldest])
        recent[leaf, oldest] = novel[at]
        counts[leaf, ARRIVALS] += 1
        if counts[leaf, NOVEL] >= limits[leaf] and not counts[leaf, SUSPECT]:
            counts[leaf, SUSPECT] = counts[leaf, EVER_SUSPECT] = turned_suspect[at] = 1
        elif 4 * counts[leaf, NOVEL] <= limits[leaf]:
            counts[leaf, SUSPECT] = 0
    return turned_suspect
