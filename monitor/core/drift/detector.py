"""Drift episodes. Four things are watched apart, and each raises one event per episode."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.drift.bets import no_odds
from stlwatch.monitor.core.drift.cusum import Cusum
from stlwatch.monitor.core.drift.events import Drift, DriftCleared, Movement
from stlwatch.monitor.core.drift.history import History
from stlwatch.monitor.core.drift.rates import RateCusum
from stlwatch.monitor.core.drift.scores import anchor_scores
from stlwatch.monitor.core.drift.status import DriftStatus, Episode, drift_status
from stlwatch.monitor.core.drift.summary import SHARE, RecentTiles, baseline_drift, provisional_drift, summarise
from stlwatch.monitor.core.events import Placed
from stlwatch.monitor.core.observations import Moment, Tiles
from stlwatch.monitor.core.step import Step
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.watchers.anchor_library import MOST_PROVISIONAL, Library
from stlwatch.monitor.core.watchers.watcher import FleetWatcher
from stlwatch.signals import Bools, Floats, Ints

HISTORY_SAMPLES = 16_384
# How the false alarms allowed are shared out.
BASELINE_SHARE, PROVISIONAL_SHARE, RATE_SHARE = 0.7, 0.2, 0.05


@dataclass(frozen=True, slots=True)
class DriftState:
    sums: dict[str, Floats]
    episodes: dict[str, Episode]
    """Both by what is watched."""
    linked: dict[str, str]
    """For the id of an episode that began in another engine, that of the episode that it ends with."""
    history: Traffic | None
    counts: Ints

    def cleared(self) -> list[DriftCleared]:
        """The events that end its episodes, when its baseline is given up."""
        return [DriftCleared.of(name, None) for name in [*(each.id for each in self.episodes.values()), *self.linked]]


class DriftWatcher(FleetWatcher[DriftState]):
    name = "drift"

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
        self._linked: dict[str, str] = {}
        self._counts = np.zeros(3, np.int64)
        """Tiles in all, those that thin cohorts judged, and those judged loosely."""

    def watch_anchor(self, index: int, anchor: Anchor) -> None:
        for which, odds in enumerate(self._calibration.anchor_odds(anchor)):
            self._evidence["provisional"].replace(2 * index + which, odds)

    def observe(self, step: Step) -> Iterator[Placed]:
        rejected = np.ones(len(step.batch), bool)
        rejected[step.arrivals.rows] = False
        yield from self._observe_tiles(step)
        yield from self._observe_rate("rejected", np.arange(len(rejected)), rejected, step)
        yield from self._observe_rate("mismatch", *step.reports, step)

    def _observe_tiles(self, step: Step) -> Iterator[Placed]:
        tiles = step.tiles
        verdicts, provisional_verdicts = step.verdicts[tiles.ends], step.provisional_verdicts[tiles.ends]
        traffic, ends = tiles.traffic, tiles.ends
        ages = traffic.ages[ends] // self._length
        cohorts = self._calibration.cohorts.of_ages(ages)
        self._counts += self._calibration.cohorts.count_loose(ages)
        scores = {"baseline": self._calibration.scores(traffic, ends, verdicts)}
        if count := len(self._provisional):
            right = self._provisional.right(provisional_verdicts, traffic.decisions[ends])
            scores["provisional"] = anchor_scores(provisional_verdicts, right, count)

        for watched, values in scores.items():
            evidence = self._evidence[watched]
            for tile in _turning_points(evidence.advance, values, cohorts, ages):
                now = step.moment(row := int(tiles.rows[tile]))
                if evidence.in_episode:
                    yield row, self._begin(watched, now, self._describe(watched, now, tiles, tile))
                else:
                    yield from ((row, event) for event in self._end(self.episodes.pop(watched).id, now))
        self._history.add(traffic, ends)

    def _observe_rate(
        self, kind: Literal["rejected", "mismatch"], rows: Ints, happened: Bools, step: Step
    ) -> Iterator[Placed]:
        watch = self._rates[kind]
        for position in _turning_points(watch.advance, happened):
            now = step.moment(row := int(rows[position]))
            if watch.in_episode:
                count, records = watch.counts
                moved = [Movement("fleet", kind, watch.usual, count / records, SHARE)]
                name, summary = now.id(f"drift:{kind}"), summarise(moved)
                drift = Drift(id=name, time=now.time, kind=kind, signals=[], anchors=[], summary=summary, moved=moved)
                yield row, self._begin(kind, now, drift)
            else:
                yield from ((row, event) for event in self._end(self.episodes.pop(kind).id, now))

    def accepted_rate(self, kind: str) -> float:
        """The rate to take as usual in a new baseline: an open episode's, else the old one."""
        count, records = (watch := self._rates[kind]).counts
        return count / records if watch.in_episode else watch.usual

    def status(self) -> DriftStatus:
        return drift_status(self._calibration, list(self.episodes.values()), *self._counts.tolist())

    def snapshot(self) -> DriftState:
        sums = {name: watch.snapshot() for name, watch in self._watches().items()}
        return DriftState(sums, dict(self.episodes), dict(self._linked), self._history.snapshot(), self._counts.copy())

    def restore(self, state: DriftState) -> None:
        """After the provisional anchors have been restored."""
        for name in self._watches():
            self._restore_evidence(name, state)
        self._history.restore(state.history)
        self.episodes, self._linked, self._counts = dict(state.episodes), dict(state.linked), state.counts.copy()

    def merge(self, given: DriftState, records: int) -> None:
        """An open episode goes on here. Where both engines have one, the given one ends with this engine's."""
        self._linked |= given.linked
        for name, episode in given.episodes.items():
            if name not in self.episodes:
                self._restore_evidence(name, given)
                self.episodes[name] = replace(episode, began_at_record=records)
            elif self.episodes[name].id != episode.id:
                self._linked[episode.id] = self.episodes[name].id

    def _restore_evidence(self, name: str, state: DriftState) -> None:
        for index, anchor in enumerate(self._provisional.anchors if name == "provisional" else ()):
            self.watch_anchor(index, anchor)
        self._watches()[name].restore(state.sums[name], in_episode=name in state.episodes)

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

    def _end(self, episode: str, now: Moment) -> Iterator[DriftCleared]:
        yield DriftCleared.of(episode, now.time)
        for other in [other for other, own in self._linked.items() if own == episode]:
            del self._linked[other]
            yield from self._end(other, now)


def _turning_points(advance: Callable[..., int | None], *columns: np.ndarray) -> Iterator[int]:
    """Resumes a watch after each start or end of an episode, and yields where those were."""
    start = 0
    while (stop := advance(*(column[start:] for column in columns))) is not None:
        yield start + stop
        start += stop + 1
