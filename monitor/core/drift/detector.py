"""Drift episodes. Four things are watched apart, and each raises one event per episode."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.drift.bets import no_odds
from stlwatch.monitor.core.drift.cusum import Cusum
from stlwatch.monitor.core.drift.history import History
from stlwatch.monitor.core.drift.rates import RateCusum
from stlwatch.monitor.core.drift.scores import anchor_scores
from stlwatch.monitor.core.drift.status import DriftStatus, Episode, drift_status
from stlwatch.monitor.core.drift.summary import SHARE, RecentTiles, baseline_drift, provisional_drift, summarise
from stlwatch.monitor.core.events import Drift, DriftCleared, Movement, Placed
from stlwatch.monitor.core.observations import Moment, Tiles
from stlwatch.monitor.core.watchers.anchors import MOST_PROVISIONAL, Library
from stlwatch.signals import Bits, Bools, Ints

HISTORY_SAMPLES = 16_384
# How the false alarms allowed are shared out.
BASELINE_SHARE, PROVISIONAL_SHARE, RATE_SHARE = 0.7, 0.2, 0.05


class DriftWatcher:
    def __init__(self, baseline: Baseline, provisional: Library, samples_per_false_alarm: float) -> None:
        self._calibration = calibration = baseline.calibration
        self._provisional, self._length = provisional, baseline.system.window
        tiles = samples_per_false_alarm / self._length
        self._evidence = {
            "baseline": Cusum(calibration.odds, tiles / BASELINE_SHARE),
            "provisional": Cusum([no_odds(calibration.cohorts)] * 2 * MOST_PROVISIONAL, tiles / PROVISIONAL_SHARE),
        }
        self._rates = {
            "rejected": RateCusum(baseline.manifest.rejected_rate, samples_per_false_alarm / RATE_SHARE),
            "mismatch": RateCusum(baseline.manifest.mismatch_rate, samples_per_false_alarm / RATE_SHARE),
        }
        self._history = History(self._length, max(256, HISTORY_SAMPLES // self._length))
        self.episodes: dict[str, Episode] = {}
        self._counts = np.zeros(3, np.int64)
        """Tiles in all, those that thin cohorts judged, and those judged loosely."""

    def watch_anchor(self, index: int, anchor: Anchor) -> None:
        for which, odds in enumerate(self._calibration.anchor_odds(anchor)):
            self._evidence["provisional"].replace(2 * index + which, odds)

    def observe(
        self, tiles: Tiles, verdicts: Bits, provisional_verdicts: Bits, moment: Callable[[int], Moment]
    ) -> list[Placed]:
        traffic, ends = tiles.traffic, tiles.ends
        ages = traffic.ages[ends] // self._length
        cohorts = self._calibration.cohorts.of_ages(ages)
        self._counts += self._calibration.cohorts.count_loose(ages)
        scores = {"baseline": self._calibration.scores(traffic, ends, verdicts)}
        if count := len(self._provisional):
            right = self._provisional.right(provisional_verdicts, traffic.decisions[ends])
            scores["provisional"] = anchor_scores(provisional_verdicts, right, count)

        events: list[Placed] = []
        for watched, values in scores.items():
            evidence = self._evidence[watched]
            for tile in _turning_points(evidence.advance, values, cohorts, ages):
                now = moment(row := int(tiles.rows[tile]))
                if evidence.in_episode:
                    events.append((row, self._begin(watched, now, self._describe(watched, now, tiles, tile))))
                else:
                    events.append((row, self._end(watched, now)))
        self._history.add(traffic, ends)
        return events

    def observe_rate(
        self,
        kind: Literal["rejected", "mismatch"],
        rows: Ints,
        happened: Bools,
        moment: Callable[[int], Moment],
    ) -> list[Placed]:
        watch = self._rates[kind]
        events: list[Placed] = []
        for position in _turning_points(watch.advance, happened):
            now = moment(row := int(rows[position]))
            if watch.in_episode:
                count, records = watch.counts
                moved = [Movement("fleet", kind, watch.usual, count / records, SHARE)]
                drift = Drift(
                    id=now.id(f"drift:{kind}"),
                    time=now.time,
                    kind=kind,
                    signals=[],
                    anchors=[],
                    summary=summarise(moved),
                    moved=moved,
                )
                events.append((row, self._begin(kind, now, drift)))
            else:
                events.append((row, self._end(kind, now)))
        return events

    def accepted_rate(self, kind: str) -> float:
        """The rate to take as usual in a new baseline: an open episode's, else the old one."""
        count, records = (watch := self._rates[kind]).counts
        return count / records if watch.in_episode else watch.usual

    def status(self) -> DriftStatus:
        return drift_status(self._calibration, list(self.episodes.values()), *self._counts.tolist())

    def snapshot(self) -> dict[str, Any]:
        return {
            "watches": {name: watch.snapshot() for name, watch in self._watches().items()},
            "history": self._history.snapshot(),
            "episodes": {name: episode.model_dump() for name, episode in self.episodes.items()},
            "counts": self._counts.copy(),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        for name, watch in self._watches().items():
            watch.restore(snapshot["watches"][name])
        self._history.restore(snapshot["history"])
        self.episodes = {name: Episode(**episode) for name, episode in snapshot["episodes"].items()}
        self._counts = snapshot["counts"].copy()

    def _watches(self) -> dict[str, Cusum | RateCusum]:
        return {**self._evidence, **self._rates}

    def _describe(self, watched: str, now: Moment, tiles: Tiles, tile: int) -> Drift:
        recent = RecentTiles(self._calibration, *self._history.tiles_with(tiles.traffic, tiles.ends[: tile + 1]))
        if watched == "baseline":
            return baseline_drift(now.id("drift"), now.time, recent, self._evidence[watched])
        return provisional_drift(
            now.id("drift:provisional"), now.time, recent, self._evidence[watched], self._provisional
        )

    def _begin(self, watched: str, now: Moment, drift: Drift) -> Drift:
        self.episodes[watched] = Episode(id=drift.id, summary=drift.summary, began_at_record=now.record)
        return drift

    def _end(self, watched: str, now: Moment) -> DriftCleared:
        return DriftCleared.of(self.episodes.pop(watched).id, now.time)


def _turning_points(advance: Callable[..., int | None], *columns: np.ndarray) -> Iterator[int]:
    """Resumes a watch after each start or end of an episode, and yields where those were."""
    start = 0
    while (stop := advance(*(column[start:] for column in columns))) is not None:
        yield start + stop
        start += stop + 1
