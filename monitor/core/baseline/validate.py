"""Checks a stored baseline's arrays. Compiled code indexes with them unchecked, so a bad one would crash or hang it."""

import numpy as np

from stlwatch.explainer.regions.features import STATISTICS
from stlwatch.explainer.regions.novelty import Regions
from stlwatch.explainer.regions.tree import LEAF
from stlwatch.monitor.core.drift.channels import REST_VALUES, SPANS, channel_count, tested_count
from stlwatch.monitor.core.drift.fitting import TAIL_SHARES
from stlwatch.monitor.core.drift.limits import LASTING_SPAN
from stlwatch.monitor.core.drift.local_models import LocalModels
from stlwatch.monitor.core.drift.mixture import MOST_COMPONENTS
from stlwatch.monitor.core.drift.model import DriftModel
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.signals import LARGEST_VALUE, Bools, Ints
from stlwatch.system import System

LARGEST = 1e100
LEAST_SCALE = 1e-300
LARGEST_COUNT = 1 << 60


def check_traffic(system: System, traffic: Traffic) -> None:
    """With raw signals only. Like the others, it raises ValueError."""
    size, last = len(traffic), max(0, len(system.decisions) - 1)
    _check(traffic, "values", np.float64, (max(1, size), len(system.signals)), -LARGEST_VALUE, LARGEST_VALUE)
    for name in ("decisions", "previous"):
        _check(traffic, name, np.int64, (size,), 0, last)
    for name in ("streams", "ages"):
        _check(traffic, name, np.int64, (size,), -LARGEST_COUNT, LARGEST_COUNT)
    _check(traffic, "held", np.bool_, (size,))
    if (ends := traffic.is_full(system.window)).any() and traffic.held[ends].all():
        raise ValueError("it holds no window that ends in a real sample")


def check_drift(system: System, model: DriftModel) -> None:
    scales, mixture, width = model.scales, model.mixture, len(system.signals)
    columns, count, channels = (scales.lags + 1) * width, max(1, len(mixture.log_weights)), len(scales.centre)
    spans, ages = min(max(LASTING_SPAN + 1, model.limits.shape[1]), len(SPANS)), len(model.fleet_tests.terms)
    if scales.lags not in (1, 2) or channels not in (channel_count(width, False), channel_count(width, True)):
        raise ValueError("its drift model is of another system")
    _check(scales, "slow", np.bool_, (width,))
    _check(scales, "full_turns", np.float64, (width,), 0)
    _check(scales, "mean", np.float64, (width,))
    _check(scales, "coupling", np.float64, (width, width))
    _check(scales, "rest_values", np.float64, (width, REST_VALUES))
    for name, shape in (("spread", (width,)), ("step_units", (width,)), ("run_limits", (width, REST_VALUES + 1))):
        _check(scales, name, np.float64, shape, LEAST_SCALE)
    _check(scales, "residual_units", np.float32, (3 * width,), 1e-9)
    _check(scales, "spike_from", np.float32, (width,), 1e-9)
    _check(scales, "centre", np.float32, (channels,))
    _check(mixture, "whitening", np.float32, (1 + columns, columns * count))
    _check(mixture, "log_weights", np.float32, (min(count, MOST_COMPONENTS),))
    if model.local_models:
        _check_local_models(model.local_models, columns, len(system.decisions))
        if channels != channel_count(width, with_repairs=False):
            raise ValueError("its drift model is of another kind")
    _check(model, "limits", np.float32, (2, spans, channels), 1e-9)
    _check(model, "healthy_rows", np.float32, (max(1, len(model.healthy_rows)), columns))
    _check(model.fleet_tests, "bounds", np.float32, (ages, 2, tested_count(width)))
    _check(model.fleet_tests, "terms", np.float32, (ages, len(TAIL_SHARES), 2, 3, tested_count(width)))
    _check(model.trial, "peaks", np.float64, (len(model.trial.peaks),), 0)
    numbers = (scales.usual_step, scales.density_unit, model.trial.samples, len(model.trial.found))
    if not (min(numbers) > 0 and np.isfinite([*numbers, scales.best_density, scales.largest_misfit]).all()):
        raise ValueError("its drift model is out of range")


def _check_local_models(models: LocalModels, columns: int, decisions: int) -> None:
    nodes, cells = max(1, decisions, len(models.cuts)), max(1, len(models.gaussians.log_weights))
    _check(models, "columns", np.int64, (nodes,), 0, columns - 1)
    _check(models, "cuts", np.float32, (nodes,), high=np.inf)
    _check(models, "first_children", np.int64, (nodes,), 0, nodes - 1)
    _check(models, "cells", np.int64, (nodes,), 0, cells - 1)
    _check(models.gaussians, "whitening", np.float32, (1 + columns, columns * cells))
    _check(models.gaussians, "log_weights", np.float32, (cells,))
    if not 0 <= models.depth <= nodes or np.isfinite(models.cuts[models.first_children == nodes - 1]).any():
        raise ValueError("its cells are no tree")


def check_regions(system: System, regions: Regions) -> None:
    width, tree = len(system.signals), regions.tree
    nodes, kept, features = max(1, len(tree.cuts)), max(1, len(regions.rows)), width * len(STATISTICS)
    _check(tree, "children", np.int64, (nodes, 2), LEAF, nodes - 1)
    _check(tree, "poles", np.float64, (nodes, 2, features))
    _check(tree, "cuts", np.float64, (nodes,))
    _check_descent(tree.children, tree.children[:, 0] != LEAF)
    _check(regions, "stillness", np.float64, (width,), LEAST_SCALE)
    _check(regions, "centre", np.float64, (features,))
    _check(regions, "span", np.float64, (features,), LEAST_SCALE)
    _check(regions, "known", np.float32, (kept, system.window, width))
    _check(regions, "rows", np.float32, (kept, features))
    _check(regions, "starts", np.int64, (nodes + 1,), 0, kept)
    _check(regions, "deviations", np.float32, (nodes, features), 1e-9)
    _check(regions, "limits", np.float64, (2,), 0, np.inf)
    if regions.starts[0] or regions.starts[-1] != kept or (np.diff(regions.starts) < 0).any():
        raise ValueError("its regions do not share out their windows")
    if not regions.least_to_split >= 0:
        raise ValueError("least_to_split is out of range")


def _check(
    holder: object, name: str, kind: type, shape: tuple[int, ...], low: float = -LARGEST, high: float = LARGEST
) -> None:
    array = getattr(holder, name)
    if not isinstance(array, np.ndarray) or array.dtype != kind or array.shape != shape:
        raise ValueError(f"{name} is no array of {np.dtype(kind)} with shape {shape}")
    if array.size and not low <= array.min().item() <= array.max().item() <= high:
        raise ValueError(f"{name} is out of range")


def _check_descent(children: Ints, splits: Bools) -> None:
    """Children come after their parent, so every walk ends."""
    parents = np.flatnonzero(splits)
    if ((children[parents] <= parents[:, None]) | (children[parents] >= len(children))).any():
        raise ValueError("its nodes are no tree")
