"""The ways in which a model's output might give the decisions, and how well each matches the recorded ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stlwatch.signals import Floats, Ints, number_text
from stlwatch.simulators.custom.init.sample import ENOUGH_ROWS
from stlwatch.simulators.custom.init.wirings import Keys
from stlwatch.simulators.custom.model_outputs import is_label, label_key
from stlwatch.simulators.custom.spec import MAX_DECISIONS


@dataclass(frozen=True, slots=True)
class Reading:
    keys: Keys
    decisions: list[str]
    match: float
    """The share of each recorded decision that it gives too, on average; 0 if none is recorded."""


def readings(
    output: np.ndarray, classes: Sequence[object], recorded: Ints, names: Sequence[str], pick: str | None
) -> Iterator[Reading]:
    """The plainest first. `recorded` indexes `names`."""
    width, column = output.shape[1], output[:, 0]
    is_whole = is_label(output) or (width == 1 and (column == np.rint(column)).all())
    if is_whole and (pick == "label" if pick else is_label(output) or 2 < len(set(column)) < 20):
        labels = _labels(column.tolist(), classes)
        if len(labels) <= MAX_DECISIONS:
            keys = [label_key(label) for label in labels]
            given = np.array([keys.index(label_key(label)) for label in column.tolist()])
            yield _named({"pick": "label"}, labels, given, recorded, names)
    elif width == 1 and pick in (None, "threshold") and output.dtype.kind in "fiub":
        for cuts in _thresholds(column, recorded):
            bands = [str(band) for band in range(len(cuts) + 1)]
            keys_ = {"pick": "threshold", "threshold": cuts if cuts[1:] else cuts[0]}
            yield _named(keys_, bands, np.searchsorted(cuts, column), recorded, names)
    elif 1 < width <= MAX_DECISIONS and not classes and output.dtype.kind in "fiub":
        positions = [str(position) for position in range(width)]
        for own, given in (("max", output.argmax(axis=1)), ("min", output.argmin(axis=1))):
            if pick in (None, own):
                yield _named({"pick": own}, positions, given, recorded, names)


def _labels(seen: list[object], classes: Sequence[object]) -> list[str]:
    """All that the model may give. Small whole numbers are taken to count from 0."""
    labels = list(dict.fromkeys([*classes, *seen]))
    if all(isinstance(label, bool) for label in labels):
        return ["false", "true"]
    numbers = [label for label in labels if isinstance(label, int | float)]
    if len(numbers) < len(labels):
        return [str(label) for label in labels]
    if not classes and min(numbers) >= 0 and max(numbers) < MAX_DECISIONS:
        numbers = list(range(0 if max(numbers) < 2 or min(numbers) == 0 else 1, int(max(1, *numbers)) + 1))
    return [number_text(number) for number in sorted(numbers)]


def _thresholds(levels: Floats, recorded: Ints) -> Iterator[list[float]]:
    """That of a probability or a logit; then those that give each recorded decision its share."""
    yield [0.5 if ((levels >= 0) & (levels <= 1)).all() else 0.0]
    levels, recorded = levels[recorded >= 0], recorded[recorded >= 0]
    groups = sorted((levels[recorded == kind] for kind in np.unique(recorded)), key=np.median)
    ranks, ordered = np.cumsum([len(group) for group in groups[:-1]], dtype=int), np.sort(levels)
    cuts = [float(f"{cut:.4g}") for cut in (ordered[ranks - 1] + ordered[ranks]) / 2]
    if cuts and np.isfinite(cuts).all() and (np.diff(cuts) > 0).all():
        yield cuts


def _named(keys: Keys, labels: list[str], given: Ints, recorded: Ints, names: Sequence[str]) -> Reading:
    """Each label takes the name of the recorded decision that it goes with."""
    together = np.zeros((len(names), len(labels)))
    np.add.at(together, (recorded[recorded >= 0], given[recorded >= 0]), 1)
    seen = together.sum(axis=1)
    together /= np.maximum(1, seen)[:, None]
    position = {label_key(label): at for at, label in enumerate(labels)}
    pairs = {row: position[label_key(name)] for row, name in enumerate(names) if label_key(name) in position}
    if len(pairs) < len(names) and all(labels[at].lstrip("-").isdigit() for at in pairs.values()):
        from scipy.optimize import linear_sum_assignment

        pairs = dict(zip(*(side.tolist() for side in linear_sum_assignment(-together)), strict=True))
    weights = np.minimum(seen, ENOUGH_ROWS)
    match = (together * weights[:, None])[list(pairs), list(pairs.values())].sum() / max(1, weights.sum())

    name_of = {at: names[row] for row, at in pairs.items()}
    for at, label in enumerate(labels):
        name_of.setdefault(at, f"other {label}" if label_key(label) in map(label_key, names) else label)
    order = sorted(range(len(labels)), key=lambda at: at != pairs.get(0))
    decisions, own = [name_of[at] for at in order], [labels[at] for at in order]
    if keys["pick"] == "label":
        unmatched = [name for row, name in enumerate(names) if row not in pairs]
        decisions += unmatched
        own += [f"no {name}" if label_key(name) in position else name for name in unmatched]
    plain = list(map(label_key, own)) == list(map(label_key, decisions)) if keys["pick"] == "label" else own == labels
    listed = [int(label) if label.isdigit() and str(int(label)) == label else label for label in own]
    return Reading(keys if plain else keys | {"labels": listed}, decisions, float(match))
