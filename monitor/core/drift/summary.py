"""What a drift event says: what moved and by how much, which anchors that touches, and a contrast rule."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from stlwatch.explainer.anchors.explanation import percent
from stlwatch.explainer.anchors.verdicts import count_rules
from stlwatch.explainer.regions.contrast import Contrast, contrast_windows
from stlwatch.monitor.core.drift.calibration import Calibration
from stlwatch.monitor.core.drift.cohorts import LANES
from stlwatch.monitor.core.drift.cusum import Cusum
from stlwatch.monitor.core.drift.events import Drift, DriftKind, Movement
from stlwatch.monitor.core.drift.scores import BIAS, LEVEL, MEASURES
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.signals import Floats, Ints, Signal, Windows

PHRASES = {
    "level": "{subject} is about {now}, against {baseline}",
    "step": "{subject} moves {now} a step, against {baseline}",
    "bias": "{subject} ends each step {now} from what the other signals predict, against {baseline}",
    "error": "{subject} is off its predicted step by {now}, against {baseline}",
    "uncovered": "{now} of windows are outside every anchor, against {baseline}",
    "contradicted": "{now} of covered windows contradict an anchor, against {baseline}",
    "share": "anchor {subject} holds on {now} of windows, against {baseline}",
    "misses": "anchor {subject} is wrong on {now} of its windows, against {baseline}",
    "rejected": "{now} of records are rejected, against {baseline}",
    "mismatch": "{now} of reported decisions are not the model's, against {baseline}",
}
SHARE = "share"
MOVEMENTS_IN_SUMMARY = 3
VANISHED = 5
"""An anchor has lost its traffic if it holds on no drifted tile where this many were due."""


def summarise(moved: list[Movement], contrast: Contrast | None = None) -> str:
    def phrase(movement: Movement) -> str:
        show = percent if movement.unit == SHARE else partial(Signal("", movement.unit).quantity, digits=3)
        return PHRASES[movement.measure].format(
            subject=movement.subject, now=show(movement.now), baseline=show(movement.baseline)
        )

    # The first finding on each subject; the rest mostly say the same.
    firsts: dict[str, Movement] = {}
    for movement in moved:
        firsts.setdefault(movement.subject, movement)
    leading = list(firsts.values())[:MOVEMENTS_IN_SUMMARY]
    summary = "; ".join(map(phrase, leading)) + " in the baseline."
    if len(firsts) > 1 and all(movement.measure in MEASURES[BIAS:] for movement in moved):
        summary = f"How {', '.join(firsts)} move together has changed, and any may be the cause: {summary}"
    if contrast and contrast.new_share is not None and contrast.baseline_share is not None:
        summary += (
            f" In {percent(contrast.new_share)} of the drifted windows and {percent(contrast.baseline_share)} "
            f"of the baseline's, {contrast.text}."
        )
    return summary


@dataclass(frozen=True, slots=True)
class RecentTiles:
    """The latest tiles, up to the one that raised an alarm."""

    calibration: Calibration
    traffic: Traffic
    ends: Ints

    @property
    def ages(self) -> Ints:
        return self.traffic.ages[self.ends] // self.calibration.system.window

    @property
    def cohorts(self) -> Ints:
        return self.calibration.cohorts.of_ages(self.ages)

    def behind(self, evidence: Cusum, lane: int, score: int, bet: int, values: Floats) -> tuple[Ints, Ints]:
        """The lane's tiles since its evidence began to rise; and, of any lane since then, those that the bet won on."""
        won = evidence.won(score, bet, values, self.cohorts)
        lanes = np.minimum(LANES, evidence.spacings[self.cohorts, score]).clip(1)
        own = np.flatnonzero((self.ages % lanes == lane) & ~np.isnan(values))
        if not len(own):
            return own, own
        own = own[len(own) - 1 - np.cumsum(won[own][::-1]).argmax() :]
        return own, own[0] + np.flatnonzero(won[own[0] :] > won[own].max() / 2)

    def contrast(self, tiles: Ints, named: Collection[str]) -> Contrast:
        """On the signals named, if any: among many, a few windows differ in something by chance."""
        calibration, length = self.calibration, self.calibration.system.window
        signals = calibration.system.all_signals
        columns = [column for column, signal in enumerate(signals) if signal.name in named or not named]
        peers = calibration.ends[calibration.peers(self.cohorts[tiles])]
        new, old = (
            Windows(traffic.values, ends, length).stacked()[:, :, columns]
            for traffic, ends in ((self.traffic, self.ends[tiles]), (calibration.traffic, peers))
        )
        return contrast_windows(new, old, [signals[column] for column in columns])


def baseline_drift(event_id: str, time: float | None, recent: RecentTiles, evidence: Cusum) -> Drift:
    calibration, traffic, ends = recent.calibration, recent.traffic, recent.ends
    verdicts = calibration.verdicts_on(traffic, ends)
    ranked, measured = (calibration.scores(traffic, ends, verdicts, in_units) for in_units in (False, True))
    found: list[tuple[bool, DriftKind, Movement, Ints]] = []
    for lane, score, bet in evidence.strongest():
        own, drifted = recent.behind(evidence, lane, score, bet, ranked[:, score])
        if not len(drifted):
            continue
        peers = calibration.peers(recent.cohorts[drifted])
        usual = calibration.scores(calibration.traffic, calibration.ends[peers], calibration.verdicts[peers], True)
        if (rate := score - calibration.signal_score_count) >= 0:
            movement = _share("fleet", ("uncovered", "contradicted")[rate], usual[:, score], measured[own, score])
            found.append((False, "precision" if rate else "coverage", movement, drifted))
        else:
            column, measure = divmod(score, len(MEASURES))
            signal = calibration.system.signals[column]
            before, now = float(np.median(usual[:, score])), float(np.median(measured[drifted, score]))
            movement = Movement(signal.name, MEASURES[measure], before, now, signal.unit)
            found.append((measure >= BIAS, "level" if measure == LEVEL else "dynamics", movement, drifted))
    # A residual names a relation between signals. A signal's own level or step names the signal, so it leads.
    found.sort(key=lambda entry: entry[0])
    moved = [movement for _, _, movement, _ in found]
    drifted = found[0][3] if found else np.array([len(ends) - 1])
    signals = list(dict.fromkeys(movement.subject for movement in moved if movement.unit != SHARE))
    contrast = recent.contrast(drifted, signals)

    def shares(verdicts: np.ndarray) -> Floats:
        return count_rules(verdicts, np.zeros(len(verdicts), np.int64), 1)[0] / len(verdicts)

    due = len(drifted) * shares(calibration.verdicts[calibration.peers(recent.cohorts[drifted])])
    affected = np.flatnonzero((shares(verdicts[drifted]) > 0) | (due >= VANISHED))
    return Drift(
        id=event_id,
        time=time,
        kind=found[0][1] if found else "dynamics",
        signals=signals,
        anchors=[calibration.library.anchors[index].id for index in affected],
        summary=summarise(moved, contrast),
        moved=moved,
        contrast=contrast,
    )


def provisional_drift(
    event_id: str, time: float | None, recent: RecentTiles, evidence: Cusum, library: Library
) -> Drift:
    calibration, traffic, ends = recent.calibration, recent.traffic, recent.ends
    moved, anchors, tiles = [], [], []
    for lane, score, bet in evidence.strongest():
        anchor, which = library.anchors[score // 2], score % 2
        values = calibration.anchor_scores(anchor, traffic, ends)[:, which]
        own, drifted = recent.behind(evidence, lane, score, bet, values)
        if len(own):
            peers = calibration.ends[calibration.peers(recent.cohorts[own])]
            usual = calibration.anchor_scores(anchor, calibration.traffic, peers)[:, which]
            moved.append(_share(anchor.id, ("share", "misses")[which], usual, values[own]))
            anchors.append(anchor)
            tiles.append(drifted)
    signals = list(dict.fromkeys(term.signal for anchor in anchors for term in anchor.condition.terms))
    contrast = recent.contrast(tiles[0], signals)
    newest = Windows(traffic.values, ends[-1:], calibration.system.window)
    return Drift(
        id=event_id,
        time=time,
        kind="provisional",
        signals=signals,
        anchors=list(dict.fromkeys(anchor.id for anchor in anchors)),
        summary=summarise(moved, contrast),
        moved=moved,
        contrast=contrast,
        robustness=library.monitors[library.anchors.index(anchors[0])].robustness_of(newest)[0],
    )


def _share(subject: str, measure: str, usual: Floats, now: Floats) -> Movement:
    before, after = (float(np.nansum(values) / max(1, (~np.isnan(values)).sum())) for values in (usual, now))
    return Movement(subject, measure, before, after, SHARE)
