"""From a baseline's traffic to a drift model. Every limit rests on samples that the mixture was not fitted to."""

from dataclasses import replace

import numpy as np
from scipy.special import betaincinv, stdtrit

from stlwatch.explainer.regions.novelty import Singles
from stlwatch.monitor.core.drift.channels import (
    FROZEN,
    JUMP,
    MISFIT,
    OFFSET,
    REST_VALUES,
    ROUNDING,
    SLOPE,
    SPANS,
    UNLIMITED,
    WRAP_TOLERANCE,
    Samples,
    Scales,
    channel_count,
    channel_meanings,
    channels_of,
    tested_count,
)
from stlwatch.monitor.core.drift.evidence import POOLED_EVERY
from stlwatch.monitor.core.drift.limits import moving_means
from stlwatch.monitor.core.drift.local_models import fit_local_models
from stlwatch.monitor.core.drift.measuring import Meter
from stlwatch.monitor.core.drift.mixture import Mixture, fit_mixture
from stlwatch.monitor.core.drift.model import DriftModel, FleetTests
from stlwatch.monitor.core.drift.trial import Fold, run_trial
from stlwatch.monitor.core.streams.traffic import ENOUGH_STREAMS, Traffic
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.signals import Bools, Floats, Ints, Windows

FOLDS = 4
FITTING_SHARE, FITTING_ROWS = 0.35, 80_000
"""At most so much of a fleet's baseline fits its models. The rest sets the limits."""
FITTING_WELL = 0.9
"""The share of healthy samples that their local model alone measures."""
LEAST_ROWS = 16
MOST_CELLS = 1 << 24
"""Of samples times channels. A larger baseline gives stretches of its traffic."""
STRETCH = 4096
LEAST_DRAWS = 10
"""A signal is slow if the baseline holds fewer independent values of it."""
FULL_TURNS = (2 * np.pi, 360.0)
MANY_STREAMS = 40
"""A value that never moved in fewer streams may be theirs alone."""
STEP_SHARE, FLOOR_RANGE = 0.05, (5e-4, 1.5e-2)
"""No component is narrower than this share of a signal's usual step, in standard deviations within this range."""
ROWS_FOR_SPIKES = 2000
ROWS_FOR_REPAIRS = 20_000
HEALTHY_ROWS = 512
MARGINS = {
    # A measure's shortest span; how wide its limits are for spans up to 8, and for longer ones; its least deviation.
    "level": (1, 1.0, 1.1, 0.1),
    "offset": (1, 1.05, 1.0, 0.5),
    "slope": (1, 1.3, 1.3, 0.5),
    "jump": (1, 1.2, 1.1, 0.5),
    "distance": (1, 0.85, 0.9, 0.1),
    "spike": (32, 1.0, 0.9, 0.05),
    "uncovered": (8, 1.3, 1.3, 0.1),
    "contradicted": (8, 1.3, 1.3, 0.1),
    "zigzag": (32, 1.0, 0.6, 0.1),
    "lag": (32, 1.0, 0.5, 0.1),
    "still": (32, 1.0, 0.7, 0.1),
    "repair": (32, 1.0, 1.1, 0.1),
}
"""Tuned on half of the drives in docs/benchmarks/recordings.md, and on its other data."""
FLEET_MARGIN = 1.6
"""A fleet's many streams give a rare sample many chances, and the evidence across them finds what is mild."""
TAIL_SHARES = np.array([(0.3, 0.85), (0.08, 0.85), (0.02, 0.11), (0.003, 0.08), (0.005, 0.6)])
"""Each is a share of healthy streams that lie beyond an edge, and the share that a test looks for."""
POOLED_TAIL, POOLED_ROOM = 0.05, 0.3
OLDEST_POOLED_AGE = 128
LEAST_POOLED_STREAMS = 80


def fit_drift(traffic: Traffic, library: Library) -> DriftModel | None:
    """None if its streams are too short to show how one sample follows another."""
    width = len(library.system.signals)
    samples = _samples_of(traffic, library)
    lags = 2 if len(samples.places) >= 12 * width and traffic.is_full(3).mean() > 0.4 else 1
    scales = _standardised(samples, width, lags)
    rows, whole, *_ = Meter(scales).measure(samples)
    if whole.sum() < LEAST_ROWS:
        return None
    scales = _with_steps(scales, rows[whole])
    lengths = np.bincount(samples.slots)
    typical_length = float(np.median(lengths[samples.slots]))
    spans = [span for span in SPANS if span <= max(8, min(whole.sum() / 8, typical_length / 2))]
    with_repairs = whole.sum() >= ROWS_FOR_REPAIRS and len(spans) == len(SPANS)
    scales = replace(scales, centre=np.zeros(channel_count(width, with_repairs), np.float32))

    is_fleet = len(lengths) >= ENOUGH_STREAMS
    floor = _least_variances(samples, scales)
    # A model's output follows a faulty sensor exactly, and would vouch for it. So it is blurred for the mixture.
    floor[len(library.system.measured) :] = 100.0
    if is_fleet:
        # Repairs are judged by the mixture, and need long streams.
        mixture, folds = _fleet_folds(samples, rows, whole, floor, len(library.system.decisions), not with_repairs)
    else:
        mixture, folds = _recording_folds(samples, rows, whole, floor)
    scales = _with_runs(_with_residuals(scales, folds, rows, whole, floor), samples, lengths)
    if local_models := folds[0].local_models:
        _, own, trial, _ = Meter(scales, mixture, local_models).measure(folds[0].samples)
        scales = replace(
            scales, largest_misfit=float(np.quantile(trial[own, MISFIT], FITTING_WELL)) if own.any() else 0
        )
    measured = [Meter(scales, fold.mixture, fold.local_models).measure(fold.samples)[1:3] for fold in folds]
    judged = np.concatenate([fold.chosen[own] for fold, (own, _) in zip(folds, measured, strict=True)])
    fold_of = np.repeat(np.arange(len(folds)), [own.sum() for own, _ in measured])
    channels = np.concatenate([values[own] for own, values in measured])
    scales = replace(scales, centre=_centred(channels, samples.known[samples.places[judged]], width))

    measures, _ = channel_meanings(width, channels.shape[1])
    slots, ages = samples.slots[judged], samples.ages[samples.places[judged]]
    limits = _limits(scales, channels, slots, fold_of, spans, FLEET_MARGIN if is_fleet else 1.0)
    tested, rounding = slice(tested_count(width)), _rounding_errors(scales, floor)
    if local_models:
        # Slopes are then the local models', which are too sharp for one stream.
        limits[..., measures == "slope"] = UNLIMITED
    return DriftModel(
        scales=scales,
        mixture=mixture,
        local_models=local_models,
        limits=limits[-1],
        ignores_leaps=len(lengths) >= MANY_STREAMS,
        fleet_tests=_fleet_tests(channels[:, tested], slots, ages, measures[tested], rounding[tested], is_fleet),
        healthy_rows=rows[np.random.default_rng(0).permutation(judged)[:HEALTHY_ROWS]],
        trial=run_trial(scales, folds, limits[:-1]),
    )


def _samples_of(traffic: Traffic, library: Library) -> Samples:
    system = library.system
    places = np.flatnonzero(~traffic.held)
    if (every := -(-len(places) * channel_count(len(system.signals), True) // (2 * MOST_CELLS))) > 1:
        places = places[np.arange(len(places)) // STRETCH % every == 0]
    known = traffic.is_full(system.window) & (len(library) > 0)
    verdicts = library.screen(
        Windows(traffic.values, ends := np.flatnonzero(known), system.window), traffic.previous[ends]
    )
    holding = np.zeros((len(traffic), verdicts.shape[1]), np.uint64)
    holding[ends] = verdicts
    slots = np.cumsum(np.diff(streams := traffic.streams[places], prepend=streams[:1]) != 0)
    right = library.right(holding, traffic.decisions) if len(library) else holding
    return Samples(
        places, slots, np.ascontiguousarray(traffic.values), traffic.ages, traffic.previous, known, holding, right
    )


def _draws(series: np.ndarray, power: int) -> Floats:
    """How many independent values each column is worth: for its mean if `power` is 1, and for its variance if 2."""
    thinned = series[:: max(1, len(series) * series.shape[1] >> 19)].astype(float)
    size = 2 << len(thinned).bit_length()
    spectrum = np.fft.rfft(thinned - thinned.mean(axis=0), size, axis=0)
    covariances = np.fft.irfft(np.abs(spectrum) ** 2, axis=0)[: len(thinned)]
    correlations = covariances[1:] / np.maximum(covariances[0], 1e-300)
    return len(thinned) / (1 + 2 * (correlations**power * np.minimum.accumulate(correlations > 0)).sum(axis=0))


def _full_turns(values: Floats, slots: Ints) -> Floats:
    """A signal is an angle if it spans a full turn, and leaps from end to end by little more than a usual step."""
    turns = np.zeros(values.shape[1])
    for turn in FULL_TURNS:
        for signal in np.flatnonzero(np.abs(np.ptp(values, axis=0) / turn - 1) < WRAP_TOLERANCE):
            steps = np.abs(np.diff(values[:, signal]))[np.diff(slots) == 0]
            wraps, others = steps[steps > 0.75 * turn], steps[steps < 0.25 * turn]
            if len(wraps) and len(others) and np.median(turn - wraps) <= 4 * np.quantile(others, 0.99):
                turns[signal] = turn
    return turns


def _standardised(samples: Samples, width: int, lags: int) -> Scales:
    """With each signal's mean and spread, and neutral in all else."""
    values = samples.values[samples.places, :width]
    mean, ones = values.mean(axis=0), np.ones(width)
    is_constant = np.ptp(values, axis=0) <= 1e-9 * np.abs(mean)
    spread = np.where(is_constant, 1e-3 * np.maximum(1, np.abs(mean)), np.maximum(1e-300, values.std(axis=0)))
    draws = _draws((values - mean) / spread, power=1)
    slow = np.where(is_constant, samples.slots.max(initial=0) + 1 < MANY_STREAMS, draws < LEAST_DRAWS)
    scales = Scales(
        lags=lags,
        slow=slow,
        full_turns=_full_turns(values, samples.slots),
        mean=np.where(slow, 0.0, mean),
        spread=spread,
        usual_step=1.0,
        step_units=ones,
        coupling=np.zeros((width, width)),
        rest_values=np.zeros((width, REST_VALUES)),
        run_limits=np.ones((width, REST_VALUES + 1)),
        residual_units=np.ones(3 * width, np.float32),
        spike_from=np.ones(width, np.float32),
        largest_misfit=1.0,
        best_density=0.0,
        density_unit=1.0,
        centre=np.zeros(channel_count(width, with_repairs=False), np.float32),
    )
    changes = Meter(scales).measure(samples).rows[:, -width:].std(axis=0, dtype=float)
    return replace(scales, spread=spread * np.where(slow & ~is_constant, np.maximum(changes, 3e-3), 1.0))


def _with_steps(scales: Scales, rows: Singles) -> Scales:
    width = len(scales.mean)
    steps = (rows[:, -width:] - rows[:, -2 * width : -width]).astype(float)
    units = np.maximum(0.5 * np.abs(steps).mean(axis=0), 3e-3)
    softened = steps / (units + np.abs(steps))
    precision = np.linalg.inv(softened.T @ softened / len(steps) + 1e-3 * np.eye(width))
    sizes = np.abs(steps).mean(axis=1)
    return replace(
        scales,
        usual_step=float(max(np.median(sizes), 0.1 * sizes.mean(), 1e-6)),
        step_units=units,
        coupling=np.eye(width) - precision / np.diag(precision)[:, None],
    )


def _least_variances(samples: Samples, scales: Scales) -> Floats:
    """A signal that is rounded has at least the variance of its rounding."""
    columns = samples.values[samples.places[:: max(1, len(samples.places) // 50_000)], : len(scales.mean)].T
    quanta = np.array([min(np.diff(np.unique(column)), default=0.0) for column in columns])
    return (
        np.clip(STEP_SHARE * scales.step_units, *FLOOR_RANGE) ** 2 + np.minimum(quanta / scales.spread, 1e3) ** 2 / 12
    )


def _fleet_folds(
    samples: Samples, rows: Singles, whole: Bools, floor: Floats, decision_count: int, with_local_models: bool
) -> tuple[Mixture, list[Fold]]:
    """A fleet can spare the streams that its models are fitted to, and the folds share out the others.

    The tests across streams need that: they rest on quantiles of the residuals, which differ from one fit to the next.
    """
    fitting = np.random.default_rng(0).random(samples.slots[-1] + 1) < min(FITTING_SHARE, FITTING_ROWS / whole.sum())
    fitting[np.bincount(samples.slots, whole).argmax()] = True
    chosen = whole & fitting[samples.slots]
    own, decisions = rows[chosen], samples.previous[samples.places[chosen]]
    mixture = fit_mixture(own, decisions, floor)
    local_models = fit_local_models(own, decisions, decision_count, floor) if with_local_models else None
    parts = np.array_split(np.flatnonzero(~fitting[samples.slots]), FOLDS)
    return mixture, [Fold.of(mixture, local_models, samples, part) for part in parts]


def _recording_folds(samples: Samples, rows: Singles, whole: Bools, floor: Floats) -> tuple[Mixture, list[Fold]]:
    """The mixture for live traffic, and parts of the baseline, each with a mixture that has not seen it."""
    decisions, fold_of = (
        samples.previous[samples.places],
        np.minimum(np.cumsum(whole) * FOLDS // whole.sum(), FOLDS - 1),
    )
    chosen = [whole & (fold_of != fold) for fold in range(FOLDS + 1)]
    *others, mixture = (fit_mixture(rows[own], decisions[own], floor, seed) for seed, own in enumerate(chosen))
    return mixture, [Fold.of(each, None, samples, np.flatnonzero(fold_of == fold)) for fold, each in enumerate(others)]


def _with_residuals(scales: Scales, folds: list[Fold], rows: Singles, whole: Bools, floor: Floats) -> Scales:
    width, every = len(scales.mean), max(1, sum(len(fold.chosen) for fold in folds) // 50_000)
    found = [fold.mixture.residuals(rows[fold.chosen[whole[fold.chosen]][::every]], width) for fold in folds]
    residuals, densities = map(np.concatenate, zip(*found, strict=True))
    sizes = np.abs(residuals)
    # For a normal residual, this is its standard deviation.
    units = np.maximum(np.quantile(sizes, 0.9, axis=0) / 1.645, np.tile(np.maximum(0.2, ROUNDING / np.sqrt(floor)), 3))
    middle, best = np.quantile(densities, [0.5, 0.99]).tolist()
    return replace(
        scales,
        residual_units=units.astype(np.float32),
        spike_from=np.maximum(
            np.quantile(sizes[:, width : 2 * width], 0.995, axis=0) / units[width : 2 * width], 2
        ).astype(np.float32),
        best_density=best,
        density_unit=max(best - middle, 0.5),
    )


def _widening(samples: int) -> float:
    """The shorter a baseline is, the more there is that it has not seen. The figures were tuned on real recordings."""
    return 1 + 1.2 * (4000 / max(samples, 3900)) ** 0.8


def _with_runs(scales: Scales, samples: Samples, lengths: Ints) -> Scales:
    width = len(scales.mean)
    runs = Meter(scales).measure(samples).channels[:, channels_of(FROZEN, width)]
    values, longest = np.zeros((width, REST_VALUES)), np.zeros((width, REST_VALUES + 1))
    is_first = np.diff(samples.slots, prepend=-1) != 0
    for signal in range(width):
        own, column = runs[:, signal].copy(), samples.values[samples.places, signal]
        for rest in range(REST_VALUES):
            values[signal, rest], longest[signal, rest] = column[at := own.argmax()], 1.6 * float(own[at])
            own[column == values[signal, rest]] = 0
        longest[signal, -1] = own.max()
        # A value that has stayed for most of a stream could have stayed for ever.
        starts = np.flatnonzero(is_first | (np.diff(column, prepend=np.nan) != 0))
        stays = np.diff(starts, append=len(column))
        lasting = column[starts[stays >= np.maximum(8, lengths[samples.slots[starts]] / 2)]]
        longest[signal, :-1][np.isin(values[signal], lasting)] = UNLIMITED
        if len(np.unique(lasting)) > 1 or np.ptp(column) == 0:
            longest[signal] = UNLIMITED
    return replace(scales, rest_values=values, run_limits=2.2 * _widening(len(runs)) * longest + 5)


def _centred(channels: Singles, known: Bools, width: int) -> Singles:
    """Takes each channel's mean off it, and returns the means."""
    measures, _ = channel_meanings(width, channels.shape[1])
    centre = np.where(measures == "frozen", 0, channels.mean(axis=0, dtype=float)).astype(np.float32)
    of_anchors = np.flatnonzero(np.isin(measures, ("uncovered", "contradicted")))
    centre[of_anchors] *= len(known) / max(1, known.sum())
    channels -= centre
    channels[np.ix_(~known, of_anchors)] = 0
    return centre


def _limits(
    scales: Scales, channels: Singles, slots: Ints, fold_of: Ints, spans: list[float], margin: float
) -> Singles:
    """Of shape (choice, side, span, channel): without each fold in turn, and then from all of them."""
    count = len(channels)
    measures, _ = channel_meanings(len(scales.mean), channels.shape[1])
    shortest, short, long, least = np.array([MARGINS.get(measure, (np.inf, 1, 1, 1)) for measure in measures]).T
    if count < ROWS_FOR_REPAIRS:
        # It also follows the logger's timing, which takes many recordings to know.
        shortest[measures == "still"] = np.inf
    if count < ROWS_FOR_SPIKES:
        shortest[np.isin(measures, ("spike", "zigzag", "lag"))] = np.inf
    deviation = np.maximum(channels[:: max(1, count // 50_000)].std(axis=0), least)
    limits = np.empty((FOLDS + 1, 2, len(spans), channels.shape[1]))
    for at, span in enumerate(spans):
        means = moving_means(channels, slots, 1 / span)
        parts = [means[fold_of == fold] for fold in range(FOLDS)]
        extremes = np.array([(part.max(axis=0, initial=0), -part.min(axis=0, initial=0)) for part in parts])
        worst = np.array(
            [np.delete(extremes, [fold] * (fold < FOLDS), axis=0).max(axis=0) for fold in range(FOLDS + 1)]
        )
        # A mean that wanders slowly has shown few of its values, so its limit is at least Student's.
        sample = means[:: max(1, count // 2048)]
        draws = np.maximum(2, _draws(sample, power=2))
        student = stdtrit(draws - 1, 0.993) * np.sqrt((1 + 1 / draws) * (sample**2).mean(axis=0))
        width = long if span > 8 else short
        usual = margin * width * _widening(count) * (1.1 * np.maximum(worst, student) + 0.5 * deviation)
        # A repair must also make the samples likelier than they are without it.
        repairs = width * (1 + (ROWS_FOR_REPAIRS / count) ** 1.5) * np.maximum(1.1 * worst + 0.3, 0.5 - scales.centre)
        limits[:, :, at] = np.where(span < shortest, UNLIMITED, np.where(measures == "repair", repairs, usual))
    limits[:, 1, :, ~np.isin(measures, ("level", "offset", "slope", "zigzag"))] = UNLIMITED
    limits[:, 0, 0, measures == "frozen"] = 1
    return limits.astype(np.float32)


def _rounding_errors(scales: Scales, floor: Floats) -> Floats:
    """How far a file's rounding may move each channel. It must not carry a crowd of equal values over an edge."""
    errors, width = np.full(len(scales.centre), 0.02), len(floor)
    by_residual = ROUNDING / np.sqrt(floor) / scales.residual_units.reshape(3, width)
    for measure, error in zip((OFFSET, JUMP, SLOPE), by_residual, strict=True):
        errors[channels_of(measure, width)] += 0.4 * error
    return errors


def _fleet_tests(
    channels: Singles, slots: Ints, ages: Ints, measures: np.ndarray, rounding: Floats, is_fleet: bool
) -> FleetTests:
    """Streams differ with their age, and one stream's samples depend on each other. So each age has its own tests.

    A test rests on an upper confidence bound of a chance, so a smaller fleet weakens it and raises no more alarms.
    """
    stages, room = (
        ages // POOLED_EVERY,
        np.outer([-1, 1], np.where(measures == "level", UNLIMITED, POOLED_ROOM + rounding)),
    )
    reached = np.bincount(stages[(ages < OLDEST_POOLED_AGE) & (ages % POOLED_EVERY == POOLED_EVERY - 1)], minlength=1)
    bounds = np.empty((np.cumprod(reached >= LEAST_POOLED_STREAMS).sum() * is_fleet, *room.shape), np.float32)
    bounded, by_age = channels[young := stages < len(bounds)], []
    for stage in range(len(bounds)):
        values = bounded[own := stages[young] == stage]
        bounds[stage] = np.quantile(values[:: 1 + len(values) // 2000], [POOLED_TAIL, 1 - POOLED_TAIL], axis=0) + room
        bounded[own] = values.clip(*bounds[stage])
    means = moving_means(bounded, slots[young], 1 / POOLED_EVERY)
    healthy, faulty = TAIL_SHARES.T[:, :, None, None]
    for stage in range(len(bounds)):
        count = len(peers := means[ages[young] == (stage + 1) * POOLED_EVERY - 1])
        sides = np.stack([peers, -peers], axis=1)
        edges = np.quantile(sides, 1 - healthy.ravel(), axis=0, method="higher") + rounding
        beyond = (sides[:, None] > edges).sum(axis=0)
        chance = np.maximum(betaincinv(beyond + 1, count - beyond, 0.998), healthy)
        is_placed = (chance < 0.7 * faulty) & ~np.isin(measures, ("frozen", "still", "repair", "unused"))
        by_age.append([edges, is_placed * np.log(faulty / chance), is_placed * np.log((1 - faulty) / (1 - chance))])
    terms = np.array(by_age, np.float32).reshape(len(by_age), 3, len(TAIL_SHARES), 2, channels.shape[1])
    return FleetTests(bounds, np.ascontiguousarray(terms.transpose(0, 2, 3, 1, 4)))
