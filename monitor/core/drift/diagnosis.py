"""Which signal is to blame for drifted samples, and what is wrong with it.

A gain, an offset or a swap is found by repair: it is the one whose undoing makes the samples likeliest under the
baseline's mixture. A frozen signal, noise and dropouts cannot be undone, and are told by their marks.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.monitor.core.drift.channels import FROZEN, JUMP, UNLIMITED, channels_of
from stlwatch.monitor.core.drift.events import Diagnosis
from stlwatch.monitor.core.drift.evidence import AGE, GROUP_ROWS, NUMBER
from stlwatch.monitor.core.drift.model import DriftModel
from stlwatch.monitor.core.drift.units import known_gain
from stlwatch.signals import Bools, Floats, Ints, Signal

REPAIR_KINDS = ("gain", "offset", "swap")
LEAST_ROWS = 24
COARSE_ROWS, FINE_ROWS = 96, 256
MOST_SUSPECTS = 6
LEAST_CLOSED, CLOSED_WHOLLY = 0.55, 0.9
"""A repair must close this share of the gap between the drifted samples' likelihood and the healthy ones'."""
LEAST_IMPROVEMENT = 0.4
LEAST_LEAD = 0.04
"""It must also beat every repair of another signal by this share of its improvement."""
OFFSET_COST = 0.2
"""Over a narrow range, a gain and an offset fit alike, and the offset, which has more room, wins by chance."""
KNOWN_GAIN_BONUS = 0.5
KNEE = 4.0
PACKING = 0.6
"""Under 1, since the mixture is wider than the samples in some directions, and stretching them there costs nothing."""
LOG_GAINS = np.concatenate([np.arange(-7, -1, 0.12), np.arange(-1, 1, 0.04), np.arange(1, 7.1, 0.12)])
GAINS = np.append(np.exp(LOG_GAINS), -1)
FINE_STEPS = np.linspace(-1, 1, 17)
LEAST_STREAMS = 5
LEVEL_QUANTILES = np.linspace(0.05, 0.95, 10)
CLEARLY_FROZEN = 24
"""A signal that is known to rest at a bound is not called frozen before this many samples: the bound may have moved."""


@dataclass(frozen=True, slots=True)
class Drifted:
    """Samples, the oldest first."""

    values: Singles
    rows: Singles
    channels: Singles
    labels: Ints

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Ints | Bools | slice) -> "Drifted":
        return Drifted(self.values[chosen], self.rows[chosen], self.channels[chosen], self.labels[chosen])

    def measure(self, which: int) -> Singles:
        return self.channels[:, channels_of(which, self.values.shape[1])]


class Diagnostician:
    def __init__(
        self, model: DriftModel, signals: tuple[Signal, ...], sensors: int, peers: Callable[[Ints], Floats] | None
    ) -> None:
        """The signals after the first `sensors` are a model's outputs, which have no faults of their own.

        For a fleet, `peers` gives the values of healthy samples of some ages.
        """
        self._sensors, self._peers = sensors, peers
        self._model, self._scales, self._mixture = model, model.scales, model.mixture
        self._signals, self._names, self._width = signals, [signal.name for signal in signals], len(signals)

    def diagnose(self, drifted: Drifted, known: Collection[str] = (), may_repair: bool = True) -> Diagnosis | None:
        """The `known` signals are already accounted for."""
        blame, gap = self.blame(drifted), self._gap(_thinned(drifted.rows, FINE_ROWS))
        order = [each for each in np.argsort(-blame[: self._sensors]).tolist() if self._names[each] not in known]

        def if_enough(found: Diagnosis | None) -> Diagnosis | None:
            """Where much else is off too, as in another machine, these marks say nothing of the sensor."""
            if found and (others := len(self.frozen_with(found, drifted))):
                # If only some signals stand still together, the machine may just be at rest.
                return found if others + 1 >= np.count_nonzero(self._scales.run_limits[:, -1] < UNLIMITED / 2) else None
            if found and found.kind == "frozen" and found.value == 0 and gap < 2 * self._scales.density_unit:
                # Nothing else speaks against a value of 0, so it may be true.
                return None
            if not found or not may_repair or gap < 2 * self._scales.density_unit:
                return found
            return found if blame[self._names.index(found.signal)] >= 0.4 * gap else None

        frozen, suspects = if_enough(self._frozen(drifted, order)), order[:MOST_SUSPECTS]
        if len(drifted) < LEAST_ROWS or (frozen and not self._rests(frozen.signal)):
            return frozen
        repair, closed = self._best_repair(drifted, suspects) if may_repair else (None, 0.0)
        if frozen:
            return repair if repair and self._only_rests(frozen.signal, self.repaired(repair, drifted)) else frozen
        # A gain also shrinks noise, so it comes first only if it leaves next to nothing to explain.
        noise = self._noise(drifted, suspects[:1]) if closed < CLOSED_WHOLLY else None
        return if_enough(self._dropouts(drifted, suspects)) or if_enough(noise) or repair

    def gives_way(self, old: Diagnosis, new: Diagnosis, drifted: Drifted) -> bool:
        """A repair gives way to another kind of fault, or another signal's, only if that fits clearly better."""
        if old.kind not in REPAIR_KINDS or (old.kind, old.signal) == (new.kind, new.signal):
            return True
        if new.kind in REPAIR_KINDS:
            return self.support(new, drifted) > self.support(old, drifted) + OFFSET_COST * (new.kind == "offset")
        return new.kind == "frozen" or self.support(old, drifted) < 0.7 * self._gap(drifted.rows)

    def hint(self, drifted: Drifted) -> list[str]:
        """The signals of the best repair of samples that are too few for a diagnosis."""
        suspects = np.argsort(-self.blame(drifted)[: self._sensors])[:MOST_SUSPECTS].tolist()
        repair = self._best_repair(drifted, suspects)[0] if len(drifted) < LEAST_ROWS else None
        return repair.signals if repair else []

    def _rests(self, name: str) -> bool:
        limits = self._scales.run_limits[self._names.index(name)]
        return bool(limits.max() > 2 * limits[-1])

    def _only_rests(self, name: str, repaired: Drifted) -> bool:
        """Whether the value that stands still is, once repaired, one at which the signal often rests."""
        signal, scales = self._names.index(name), self._scales
        rests = (scales.rest_values[signal] - scales.mean[signal]) / scales.spread[signal]
        values = repaired.rows[:, signal - self._width]
        return bool(np.abs(rests - values[-1]).min() < 0.06 and np.ptp(values[-GROUP_ROWS * 3 // 4 :]) > 0.2)

    def support(self, diagnosis: Diagnosis, drifted: Drifted) -> float:
        """Above 0 if the samples speak for it, and under 0 if they speak against it."""
        signal = self._names.index(diagnosis.signal)
        if diagnosis.kind == "frozen":
            shares = drifted.measure(FROZEN)[:, signal]
            return float((shares > 0).mean() - 0.5 if len(shares) < LEAST_ROWS else (shares > 1).mean() - 0.3)
        if diagnosis.kind in REPAIR_KINDS:
            if self._spoils_levels(diagnosis, drifted):
                return -1.0
            gain = diagnosis.value if diagnosis.kind == "gain" and isinstance(diagnosis.value, float) else 1.0
            return self._fit(
                self.repaired(diagnosis, drifted).rows, self._packing(drifted.rows, signal, gain)
            ) - self._fit(drifted.rows)
        if len(drifted) < LEAST_ROWS:
            return 0.0
        if diagnosis.kind == "noise":
            return 1.0 if self._noise(drifted, [signal]) else -1.0 * (len(drifted) >= 2 * LEAST_ROWS)
        return 1.0 if (drifted.values[:, signal] == np.array(diagnosis.value, np.float32)).any() else -1.0

    def _spoils_levels(self, repair: Diagnosis, drifted: Drifted) -> bool:
        """Many streams show how a signal's values are distributed. A true repair brings that nearer the baseline's.

        Without this, dividing the heading of intruders that turn would pass for a repair, as it slows their turn.
        """
        streams = len(np.unique(drifted.labels[:, NUMBER]))
        if not self._peers or streams < LEAST_STREAMS:
            return False
        signal, scales = self._names.index(repair.signal), self._scales
        healthy = (self._peers(drifted.labels[:, AGE])[:, signal] - scales.mean[signal]) / scales.spread[signal]
        now, repaired = (each.rows[:, signal - self._width] for each in (drifted, self.repaired(repair, drifted)))
        usual, before, after = (np.quantile(each, LEVEL_QUANTILES) for each in (healthy, now, repaired))
        return bool(np.abs(after - usual).mean() > np.abs(before - usual).mean() + 1 / np.sqrt(streams))

    def frozen_with(self, diagnosis: Diagnosis, drifted: Drifted) -> list[str]:
        """The other signals that have stood still for just as long as a frozen one, as when a logger hangs."""
        shares, signal = drifted.measure(FROZEN), self._names.index(diagnosis.signal)
        if diagnosis.kind != "frozen" or not len(still := shares[shares[:, signal] > 0]):
            return []
        # A signal that may stay for ever has a share of next to nothing.
        together = still.min(axis=0) > 1e-9
        return [name for name, is_so in zip(self._names, together, strict=True) if is_so and name != diagnosis.signal]

    def repaired(self, diagnosis: Diagnosis, drifted: Drifted) -> Drifted:
        if diagnosis.kind not in REPAIR_KINDS or diagnosis.value is None:
            return drifted
        signal, value = self._names.index(diagnosis.signal), diagnosis.value
        if isinstance(value, str):
            return replace(drifted, rows=self._swapped(drifted.rows, signal, self._names.index(value)))
        size = 1 / value - 1 if diagnosis.kind == "gain" else -value / self._scales.spread[signal]
        rows = drifted.rows.copy()
        rows[:, signal :: self._width] += size * self._move(rows, signal, diagnosis.kind)
        return replace(drifted, rows=rows)

    def blame(self, drifted: Drifted) -> Floats:
        """Per signal: how much more like the baseline the samples are with it left out, as a logarithm of odds."""
        rows, (best, usual) = _thinned(drifted.rows, FINE_ROWS), self._healthy_without
        return self._softened(self._densities_without(rows), best).mean(axis=0) - usual + self._gap(rows)

    def _gap(self, rows: Singles) -> float:
        return self._healthy_fit - self._fit(rows)

    def _fit(self, rows: Singles, penalty: Floats | float = 0.0) -> float:
        densities = self._mixture.log_densities(rows).max(axis=1) - penalty
        return float(self._softened(densities, self._scales.best_density).mean())

    def _packing(self, rows: Singles, signal: int, gains: Floats | float) -> Floats:
        """Dividing a signal by a gain packs its values closer together, which must not pass for a better fit.

        That goes for each row's level and steps, unless they are 0, which no gain changes.
        """
        values = self._move(rows, signal, "gain")
        moving = (np.abs(values[:, -1]) > 1e-4) + np.count_nonzero(np.diff(values), axis=1)
        return PACKING * np.log(np.abs(gains)) * moving

    @cached_property
    def _healthy_fit(self) -> float:
        return self._fit(self._model.healthy_rows)

    def _softened(self, densities: np.ndarray, best: Floats | float) -> Floats:
        """Far below the best, a log density counts only by its logarithm, so a few wild samples decide nothing."""
        knee = KNEE * self._scales.density_unit
        return np.maximum(densities - best, 0) - knee * np.log1p(np.maximum(best - densities, 0) / knee)

    @cached_property
    def _signal_planes(self) -> tuple[Floats, Floats]:
        """Per component: an orthonormal basis of where each signal can move a whitened row, and its log volume."""
        moves = self._mixture.whiten(np.eye(columns := self._model.healthy_rows.shape[1]), centred=False)
        bases, triangles = np.linalg.qr(moves.reshape(-1, self._width, *moves.shape[1:]).transpose(3, 1, 2, 0))
        volumes = np.log(np.abs(np.diagonal(triangles, axis1=2, axis2=3))).sum(axis=2)
        return bases.swapaxes(1, 2).reshape(len(bases), columns, columns), volumes

    def _densities_without(self, rows: Singles) -> Floats:
        """Of shape (row, signal left out)."""
        (bases, volumes), white = self._signal_planes, self._mixture.whiten(rows).transpose(2, 0, 1).copy()
        freed = ((white @ bases) ** 2).reshape(len(bases), len(rows), self._width, -1).sum(axis=3)
        joint = self._mixture.log_weights[:, None] - 0.5 * (white**2).sum(axis=2)
        return (joint[:, :, None] + 0.5 * freed - volumes[:, None]).max(axis=0)

    @cached_property
    def _healthy_without(self) -> tuple[Floats, Floats]:
        densities = self._densities_without(self._model.healthy_rows)
        best = np.quantile(densities, 0.99, axis=0)
        return best, self._softened(densities, best).mean(axis=0)

    def _best_repair(self, drifted: Drifted, suspects: list[int]) -> tuple[Diagnosis | None, float]:
        """And the share of the gap that it closes."""
        drifted = drifted[_thinned(np.arange(len(drifted)), FINE_ROWS)]
        suspects = [signal for signal in suspects if not self._scales.slow[signal]]
        ranked = sorted(self._repairs(drifted.rows, suspects), key=lambda pair: -pair[0])
        if not ranked or (improvement := self.support(best := ranked[0][1], drifted)) < LEAST_IMPROVEMENT:
            return None, 0.0
        # Where two signals are in proportion, a gain in one looks like the inverse gain in the other.
        rival = next((fit for fit, other in ranked if not set(other.signals) & set(best.signals)), -np.inf)
        if ranked[0][0] - rival < LEAST_LEAD * improvement:
            return None, 0.0
        gap = max(self._gap(drifted.rows), improvement)
        closed = 1 - self._gap(self.repaired(best, drifted).rows) / gap
        # Part of a small gap is only that no two recordings are alike.
        is_enough = closed >= LEAST_CLOSED - 0.2 * (gap < 2 * self._scales.density_unit)
        return (best, closed) if is_enough else (None, 0.0)

    def _repairs(self, rows: Singles, suspects: list[int]) -> Iterator[tuple[float, Diagnosis]]:
        """The best of each kind for each suspect, with how well the repaired samples fit."""
        white, coarse = self._mixture.whiten(rows), _thinned(np.arange(len(rows)), COARSE_ROWS)
        squares = np.einsum("rck,rck->kr", white, white) - 2 * self._mixture.log_weights[:, None]
        for signal in suspects:
            name = self._names[signal]
            # Any signal fits well enough once it is shrunk to next to nothing.
            now, usual = (np.abs(self._move(each, signal, "gain")).mean() for each in (rows, self._model.healthy_rows))
            gains = GAINS[max(2, 4 * now / max(usual, 1e-9)) >= GAINS]
            terms = self._parabolas(rows, white, squares, signal, "gain")
            gain = gains[self._fits(rows[coarse], terms[..., coarse], signal, "gain", gains).argmax()]
            gains = gain * np.exp(FINE_STEPS * (0.05 if 0.36 < abs(gain) < 2.7 else 0.12))
            fits = self._fits(rows, terms, signal, "gain", gains)
            gain = _rounded(gains[fits.argmax()])
            # A mix-up of units is likelier than a gain just beside it, unless the samples say otherwise.
            known = known_gain(self._signals[signal], gain)
            if known and self._fits(rows, terms, signal, "gain", np.array([known]))[0] > fits.max() - KNOWN_GAIN_BONUS:
                gain = known
            yield fits.max(), Diagnosis("gain", name, gain)
            offsets = np.append(np.arange(-2, 2.01, 0.08), np.median(rows[:, signal]) + np.arange(-2, 2.01, 0.16))
            terms = self._parabolas(rows, white, squares, signal, "offset")
            fits = self._fits(rows[coarse], terms[..., coarse], signal, "offset", offsets)
            offsets = offsets[fits.argmax()] + 0.12 * FINE_STEPS
            fits = self._fits(rows, terms, signal, "offset", offsets)
            yield (
                fits.max() - OFFSET_COST,
                Diagnosis("offset", name, _rounded(offsets[fits.argmax()] * self._scales.spread[signal])),
            )
        for one, other in combinations(suspects, 2):
            yield self._fit(self._swapped(rows, one, other)), Diagnosis("swap", self._names[one], self._names[other])

    def _move(self, rows: Singles, signal: int, kind: str) -> Floats:
        """The direction in which an offset or a gain moves a signal's columns of each row."""
        own = rows[:, signal :: self._width].astype(float)
        return own + self._scales.mean[signal] / self._scales.spread[signal] if kind == "gain" else np.ones_like(own)

    def _parabolas(self, rows: Singles, white: Floats, squares: Floats, signal: int, kind: str) -> Floats:
        """A log density is a parabola in a repair's size. These are its terms, of shape (3, component, row)."""
        move, own = self._move(rows, signal, kind), self._mixture.whitening[1 + signal :: self._width].astype(float)
        move = (move @ own).reshape(white.shape)
        return np.stack([squares, np.einsum("rck,rck->kr", white, move), np.einsum("rck,rck->kr", move, move)])

    def _fits(self, rows: Singles, terms: Floats, signal: int, kind: str, values: Floats) -> Floats:
        """For each of some gains, or offsets in standard deviations."""
        sizes = 1 / values - 1 if kind == "gain" else -values
        powers = np.column_stack([np.full(len(sizes), -0.5), -sizes, -0.5 * sizes**2])
        densities = (powers @ terms.reshape(3, -1)).reshape(len(sizes), -1, len(rows)).max(axis=1)
        if kind == "gain":
            densities -= self._packing(rows, signal, values[:, None])
        return self._softened(densities, self._scales.best_density).mean(axis=1)

    def _swapped(self, rows: Singles, one: int, other: int) -> Singles:
        scales, swapped = self._scales, rows.copy()
        for source, target in ((one, other), (other, one)):
            values = rows[:, source :: self._width] * scales.spread[source] + scales.mean[source]
            swapped[:, target :: self._width] = ((values - scales.mean[target]) / scales.spread[target]).clip(-1e6, 1e6)
        return swapped

    def _frozen(self, drifted: Drifted, signals: list[int]) -> Diagnosis | None:
        """The signal that is furthest past its limit, if most of the latest samples have it still."""
        latest = drifted[-LEAST_ROWS * len(np.unique(drifted.labels[:, NUMBER])) :]
        shares, limits = latest.measure(FROZEN), self._scales.run_limits
        least = np.clip(np.minimum(limits.max(axis=1), CLEARLY_FROZEN) / limits[:, -1], 1, None)
        # In one stream, a run that has reached its limit is enough.
        is_single = (latest.labels[:, NUMBER] == latest.labels[-1, NUMBER]).all()
        reached = shares[-1] if is_single else shares.max(axis=0) * ((shares > 0).mean(axis=0) > 0.6)
        if not (stuck := [signal for signal in signals if reached[signal] > least[signal]]):
            return None
        signal = max(stuck, key=lambda each: reached[each])
        values = np.unique(latest.values[shares[:, signal] > 1, signal])
        return Diagnosis("frozen", self._names[signal], _exact(values[0]) if len(values) == 1 else None)

    def _dropouts(self, drifted: Drifted, suspects: list[int]) -> Diagnosis | None:
        """A signal that leaps to one and the same value and straight back, again and again."""
        for signal in suspects:
            rows, values = drifted.rows[:, signal :: self._width], drifted.values[:, signal]
            steps = np.abs(rows[:, -1] - rows[:, -2])
            leaps = (drifted.measure(JUMP)[:, signal] > 3) & (steps > self._healthy_steps[0][signal])
            found, counts = np.unique(values[leaps], return_counts=True)
            if len(found) > 1 and (most := counts.max()) >= max(3, 0.3 * leaps.sum()):
                value = found[counts.argmax()]
                is_apart = value in (0, values.min(), values.max())
                if is_apart and most >= 0.2 * np.count_nonzero(values == value):
                    return Diagnosis("dropouts", self._names[signal], _exact(value))
        return None

    @cached_property
    def _healthy_steps(self) -> tuple[Floats, Floats, Floats]:
        """Per signal: a step that is rare, the usual size of a bend, and how often a step undoes the last."""
        rows = self._model.healthy_rows.reshape(len(self._model.healthy_rows), -1, self._width)
        return np.quantile(np.abs(rows[:, -1] - rows[:, -2]), 0.9, axis=0), _bends(rows), _turns(rows)

    def _noise(self, drifted: Drifted, suspects: list[int]) -> Diagnosis | None:
        """Just one signal bends far more than it did, and each of its steps tends to undo the last."""
        rows = drifted.rows.reshape(len(drifted), -1, self._width)
        now, (_, usual, turns) = _bends(rows), self._healthy_steps
        undoes = _turns(rows) > np.minimum(0.55, turns + 0.3)
        noisy = [signal for signal in suspects if undoes[signal] and now[signal] > max(1.7 * usual[signal], 0.02)]
        if len(noisy) != 1 or len(drifted) < 2 * LEAST_ROWS:
            return None
        added = np.sqrt(now[noisy[0]] ** 2 - usual[noisy[0]] ** 2) * self._scales.spread[noisy[0]]
        return Diagnosis("noise", self._names[noisy[0]], _rounded(added, digits=2))


def _bends(rows: Singles) -> Floats:
    """Per signal, the standard deviation of white noise that would bend it as much; from (row, time, signal)."""
    order = rows.shape[1] - 1
    return np.median(np.abs(np.diff(rows, order, axis=1)[:, 0]), axis=0) / 0.6745 / np.sqrt(2 if order == 1 else 6)


def _turns(rows: Singles) -> Floats:
    """Rows of two samples cannot show it, and get 1."""
    steps = np.diff(rows, axis=1)
    return (steps[:, -1] * steps[:, 0] < 0).mean(axis=0) if steps.shape[1] > 1 else np.ones(rows.shape[2])


def _thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]


def _rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")


def _exact(value: np.float32) -> float:
    """The shortest decimal that is this value."""
    return float(str(value))
