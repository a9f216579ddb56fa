"""From drifted samples to what an event says of them: the culprit, what moved, and which anchors that touches."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from stlwatch.explainer.formulas.verdicts import any_rule, count_rules
from stlwatch.explainer.regions.contrast import LEAST_WINDOWS, Contrast, contrast_windows
from stlwatch.explainer.regions.novelty import Regions
from stlwatch.monitor.core.drift.channels import FROZEN, channel_meanings
from stlwatch.monitor.core.drift.diagnosis import Diagnostician, Drifted
from stlwatch.monitor.core.drift.events import Diagnosis, DriftKind, Movement
from stlwatch.monitor.core.drift.evidence import AGE, DECISION, NUMBER, PREVIOUS
from stlwatch.monitor.core.drift.model import DriftModel
from stlwatch.monitor.core.drift.summary import PHRASES, diagnosis_words
from stlwatch.monitor.core.streams.traffic import ENOUGH_STREAMS, Traffic
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.signals import Bits, Bools, Floats, Ints, Windows

KINDS: dict[str, DriftKind] = {"level": "level", "uncovered": "coverage", "contradicted": "precision"}
SHARE = "share"
MOST_SIGNALS = 3
CLEAR_BLAME = 5.0
PEERS = 1024
VANISHED = 5
"""An anchor has lost its traffic if it holds on no drifted window where this many were due."""
NOTABLE = 4.0
"""A share is listed if it has moved by this many standard errors."""


@dataclass(frozen=True, slots=True)
class Finding:
    kind: DriftKind
    signals: list[str]
    """The likeliest culprit first."""
    diagnosis: Diagnosis | None
    words: str
    moved: list[Movement] = field(default_factory=list)
    """For a rate, which has no samples to show it."""


class Examiner:
    """It knows the baseline, and nothing of live traffic, so engines share one."""

    def __init__(self, model: DriftModel, traffic: Traffic, library: Library, regions: Regions) -> None:
        self.system, self._traffic, self._library, self._regions = library.system, traffic, library, regions
        self._is_fleet = traffic.stream_count() >= ENOUGH_STREAMS
        peers = (lambda ages: traffic.values[self._peers(ages)]) if self._is_fleet else None
        self.diagnostician = Diagnostician(model, self.system.signals, len(self.system.measured), peers)
        self.measures, self.signal_of = channel_meanings(len(self.system.signals), model.limits.shape[2])

    def find(
        self, drifted: Drifted, signed_hits: Floats, diagnosis: Diagnosis | None, culprit: str | None = None
    ) -> Finding:
        """`signed_hits` says how far each channel has been past its limits. An earlier `culprit` is favoured."""
        hits = np.abs(signed_hits)
        names, lead = [signal.name for signal in self.system.signals], int(hits.argmax())
        blame = self.diagnostician.blame(drifted)
        by_signal = np.bincount(self.signal_of + 1, hits, len(names) + 1)[1:]
        weights = np.maximum(blame, 0) / max(1 + 4 / np.sqrt(len(drifted)), blame.max()) + 0.5 * by_signal / max(
            1e-9, by_signal.max()
        )
        # These measures are of one signal alone, where the others show a broken relation in each of its signals.
        # A level counts as one in a fleet, whose many streams show how it is distributed.
        of_one_signal = ("frozen", "zigzag", "lag", "still", *["level"] * self._is_fleet)
        if (is_unclear := blame.max() < CLEAR_BLAME) and self.measures[lead] in of_one_signal:
            weights[self.signal_of[lead]] += 1
        if not diagnosis and not (is_unclear and self._is_fleet):
            weights += 0.5 * np.isin(names, self.diagnostician.hint(drifted))
        weights += 2 * (drifted.measure(FROZEN)[-4:].min(axis=0) > 0.4)
        if culprit:
            weights[names.index(culprit)] += 0.6
        weights[len(self.system.measured) :] *= 0.3
        order = np.argsort(-weights, kind="stable")
        signals = [names[signal] for signal in order[:MOST_SIGNALS] if weights[signal] >= 0.6 * weights.max()]
        if self.measures[lead] not in ("uncovered", "contradicted") and by_signal[order[0]]:
            lead = int(np.where(self.signal_of == order[0], hits, 0).argmax())
        measure = str(self.measures[lead])
        if diagnosis:
            words = diagnosis_words(diagnosis, self.system.signals[names.index(diagnosis.signal)])
            if others := self.diagnostician.frozen_with(diagnosis, drifted):
                words += (
                    f", along with {'every other signal' if len(others) == len(names) - 1 > 1 else ', '.join(others)}"
                )
            return Finding("level" if measure == "level" else "dynamics", diagnosis.signals + others, diagnosis, words)
        words = PHRASES[measure][int(signed_hits[lead] < 0)].format(signals[0])
        return Finding(KINDS.get(measure, "dynamics"), signals, None, words)

    def evidence(self, drifted: Drifted, signals: list[str], provisional: Library) -> dict[str, Any]:
        """An event's `moved`, `anchors`, `contrast` and `robustness`."""
        system, labels = self.system, drifted.labels
        columns = (labels[:, DECISION], labels[:, PREVIOUS], labels[:, NUMBER], labels[:, AGE])
        values = system.with_derived(drifted.values.astype(float))
        now = Traffic.joined([Traffic(values, *columns, np.zeros(len(labels), bool))])
        groups = ((self._traffic, self._peers(labels[:, AGE])), (now, np.flatnonzero(now.is_full(system.window))))
        named = [column for name in signals for column, each in enumerate(system.signals) if each.name == name]
        moved = [each for column in named for each in self._signal_movements(column, groups[0][1], now)]
        if not len(groups[1][1]):
            return {"moved": moved, "anchors": []}
        old, new = (Windows(traffic.values, ends, system.window) for traffic, ends in groups)
        found: dict[str, Any] = {"moved": moved, "anchors": [], "contrast": self._contrast(new, old, named)}
        if self._regions.is_calibrated:
            novel = [self._regions.screen(each.stacked()[-256:, :, : len(system.signals)])[1] for each in (old, new)]
            moved += _share("fleet", "novel", *novel)
        if len(self._library):
            (before, wrong_before), (after, wrong) = (_verdicts(self._library, *group) for group in groups)
            moved += _share("fleet", "uncovered", ~any_rule(before), ~any_rule(after))
            moved += _share("fleet", "contradicted", any_rule(wrong_before), any_rule(wrong))
            affected = (_counts(after) > 0) | (_counts(before) * len(after) / len(before) >= VANISHED)
            found["anchors"] = [
                anchor.id for anchor, is_so in zip(self._library.anchors, affected, strict=False) if is_so
            ]
        if len(provisional):
            self._add_provisional(found, provisional, [_verdicts(provisional, *group) for group in groups], new)
        return found

    def _add_provisional(
        self, found: dict[str, Any], library: Library, verdicts: list[tuple[Bits, Bits]], new: Windows
    ) -> None:
        for index, anchor in enumerate(library.anchors):
            (held_before, wrong_before), (held, wrong) = (
                [(bits[:, 0] >> np.uint64(index) & np.uint64(1)) > 0 for bits in pair] for pair in verdicts
            )
            moved = _share(anchor.id, "share", held_before, held)
            moved += _share(anchor.id, "misses", wrong_before[held_before], wrong[held])
            found["moved"] += moved
            if moved or held.any():
                found["anchors"].append(anchor.id)
            if found["anchors"][-1:] == [anchor.id] and "robustness" not in found:
                found["robustness"] = library.monitors[index].robustness_of(new[-1:])[0]

    @cached_property
    def _ends(self) -> Ints:
        ends = np.flatnonzero(self._traffic.is_full(max(2, self.system.window)))
        return np.random.default_rng(0).permutation(ends)[: 32 * PEERS]

    def _peers(self, ages: Ints) -> Ints:
        """Rows of the baseline that end a window. A fleet's are of the same ages, since young streams differ."""
        ends = self._ends
        alike = ends[np.isin(self._traffic.ages[ends], ages)] if self._is_fleet else ends
        return (alike if len(alike) >= ENOUGH_STREAMS else ends)[:PEERS]

    def _signal_movements(self, column: int, peers: Ints, now: Traffic) -> list[Movement]:
        signal, old, new = self.system.signals[column], self._traffic.values[:, column], now.values[:, column]
        pairs = {"level": (np.median(old[peers]), np.median(new))}
        if len(ends := np.flatnonzero(now.is_full(2))):
            pairs["step"] = (np.abs(old[peers] - old[peers - 1]).mean(), np.abs(new[ends] - new[ends - 1]).mean())
        return [Movement(signal.name, name, float(a), float(b), signal.unit) for name, (a, b) in pairs.items()]

    def _contrast(self, new: Windows, old: Windows, columns: list[int]) -> Contrast | None:
        """On the signals named: among many, a few windows differ in something by chance."""
        apart = new[:: self.system.window]
        if len(apart) < LEAST_WINDOWS:
            return None
        drifted, healthy = (windows.stacked()[:, :, columns] for windows in (apart, old))
        return contrast_windows(drifted, healthy, [self.system.signals[column] for column in columns])


def _verdicts(library: Library, traffic: Traffic, ends: Ints) -> tuple[Bits, Bits]:
    """The anchors that hold, and those of them that are wrong."""
    held = library.screen(Windows(traffic.values, ends, library.system.window), traffic.previous[ends])
    return held, held ^ library.right(held, traffic.decisions[ends])


def _counts(verdicts: Bits) -> Floats:
    return count_rules(verdicts, np.zeros(len(verdicts), np.int64), 1)[0].astype(float)


def _share(subject: str, measure: str, usual: Bools, now: Bools) -> list[Movement]:
    """Nothing, unless it has clearly moved. Windows overlap, so only one in four counts."""
    if not len(usual) or not len(now):
        return []
    before, after = float(usual.mean()), float(now.mean())
    error = np.sqrt(max(0.01, before * (1 - before)) * 4 * (1 / len(now) + 1 / len(usual)))
    return [Movement(subject, measure, before, after, SHARE)] if abs(after - before) > NOTABLE * error else []
