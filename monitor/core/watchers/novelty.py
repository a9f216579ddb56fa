"""Which regions of the baseline are still trusted, and the regions relearned where they are not.

Trust is evidence that the inputs are familiar, not proof that the decisions are right.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from stlwatch.explainer.regions.mining import mine
from stlwatch.explainer.regions.novelty import LEAST_HELD_OUT, NOVELTY_RATE, Regions
from stlwatch.jit import kernel
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.baseline.region_limits import REMEMBERED
from stlwatch.monitor.core.events import Placed, Suspect
from stlwatch.monitor.core.observations import Moment
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.traffic import ENOUGH_STREAMS
from stlwatch.monitor.core.watchers.watcher import FleetWatcher
from stlwatch.signals import Bools, Floats, Ints

FLEET_STRIDE = 4
"""A stream is cut into windows that do not overlap. In a fleet one in four is judged, so that one odd stream cannot
make a region suspect."""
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
class NovelWindows:
    values: Floats
    """Their samples, one window after another, the oldest first. Release 0.3.0 stored the derived signals too."""


@dataclass(frozen=True, slots=True)
class NoveltyState:
    recent: Bools
    counts: Ints
    novel: NovelWindows | None


class NoveltyWatcher(FleetWatcher[NoveltyState]):
    name = "novelty"

    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self._regions, self._length = baseline, baseline.regions, baseline.system.window
        self._stride = FLEET_STRIDE if baseline.manifest.streams >= ENOUGH_STREAMS else 1
        nodes = len(self._regions.tree.cuts)
        self._recent = np.zeros((nodes, REMEMBERED), bool)
        self._counts = np.zeros((nodes, 4), np.int64)
        self._novel = np.empty((NOVEL_SAMPLES_KEPT // self._length, self._length, len(baseline.system.signals)))
        """A ring of the latest novel windows, from which regions are regrown."""
        self._novel_count = 0
        self._mined: Regions | None = None
        self._is_calibrated, self._lookback = self._regions.is_calibrated, np.arange(1 - self._length, 1)
        self._limits, self._first_age = baseline.region_limits.most_novel, baseline.region_limits.first_age

    def observe(self, step: Step) -> list[Placed]:
        tumbling, traffic, length = step.tumbling, step.traffic, self._length
        if not (len(tumbling.ends) and self._is_calibrated):
            return []
        chosen = np.empty(len(tumbling.ends), int)
        count = _choose(tumbling.ends, traffic.ages, traffic.streams, length, self._stride, self._first_age, chosen)
        if not count:
            return []
        samples = tumbling.ends[chosen[:count], None] + self._lookback
        windows = np.ascontiguousarray(traffic.values.take(samples, axis=0)[:, :, : self._novel.shape[2]])
        (leaves, novel), turned_suspect = self._regions.screen(windows), np.zeros(count, bool)
        _arrive(leaves, novel, self._recent, self._counts, self._limits, turned_suspect)
        if len(new := windows[novel][-len(self._novel) :]):
            self._novel[np.arange(self._novel_count, self._novel_count + len(new)) % len(self._novel)] = new
            self._novel_count, self._mined = self._novel_count + len(new), None
        return [
            (row := int(tumbling.rows[chosen[at]]), self._suspect(int(leaves[at]), windows[at], step.moment(row)))
            for at in turned_suspect.nonzero()[0]
        ]

    def mined(self) -> Regions:
        """The approved regions, with those that have been suspect regrown from their novel windows."""
        if self._mined is None:
            self._mined = self._regions
            if len(windows := self._novel_windows()):
                suspect = self._counts[self._regions.screen(windows)[0], EVER_SUSPECT] > 0
                self._mined = mine(self._regions, windows[suspect])
        return self._mined

    def certificate(self) -> Certificate:
        regions, suspect = self._regions, self._counts[:, SUSPECT] > 0
        lacking = None
        if not regions.is_calibrated:
            more = 2 * (LEAST_HELD_OUT - self._baseline.region_limits.held_out_windows) * self._length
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
        samples = self._novel_windows().reshape(-1, self._novel.shape[2])
        return NoveltyState(self._recent.copy(), self._counts.copy(), NovelWindows(samples) if len(samples) else None)

    def restore(self, state: NoveltyState) -> None:
        self._recent, self._counts, self._mined = state.recent.copy(), state.counts.copy(), None
        most, length, width = self._novel.shape
        windows = state.novel.values[:, :width].reshape(-1, length, width)[-most:] if state.novel else self._novel[:0]
        self._novel[: len(windows)], self._novel_count = windows, len(windows)

    def _relearned(self) -> list[int]:
        approved = self._regions.tree.leaves[self._counts[self._regions.tree.leaves, EVER_SUSPECT] == 0]
        return np.setdiff1d(self.mined().tree.leaves, approved).tolist()

    def _novel_windows(self) -> Floats:
        """A copy, the oldest first."""
        count, room = self._novel_count, len(self._novel)
        return np.concatenate([self._novel[count % room : min(count, room)], self._novel[: count % room]])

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


@kernel(_nrt=False, error_model="numpy")
def _choose(ends: Ints, ages: Ints, streams: Ints, length: int, stride: int, first_age: int, chosen: Ints) -> int:
    """Lists the positions of the windows that are judged, and returns their number. Streams take turns."""
    count = 0
    for at in range(len(ends)):
        chosen[count], age = at, ages[ends[at]]
        count += (age // length + streams[ends[at]] * 7 // 3) % stride == 0 and age >= first_age
    return count


@kernel(_nrt=False)
def _arrive(leaves: Ints, novel: Bools, recent: Bools, counts: Ints, limits: Ints, turned_suspect: Bools) -> None:
    """Marks the arrivals that make their region suspect. It is trusted again once a quarter of its limit remain."""
    for at in range(len(leaves)):
        leaf = leaves[at]
        oldest = counts[leaf, ARRIVALS] % REMEMBERED
        counts[leaf, NOVEL] += int(novel[at]) - int(recent[leaf, oldest])
        recent[leaf, oldest] = novel[at]
        counts[leaf, ARRIVALS] += 1
        if counts[leaf, NOVEL] >= limits[leaf] and not counts[leaf, SUSPECT]:
            counts[leaf, SUSPECT] = counts[leaf, EVER_SUSPECT] = turned_suspect[at] = 1
        elif 4 * counts[leaf, NOVEL] <= limits[leaf]:
            counts[leaf, SUSPECT] = 0
