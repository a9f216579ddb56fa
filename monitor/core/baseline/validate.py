"""Checks a stored baseline's arrays. Compiled code indexes with them unchecked, so a bad one would crash or hang it."""

import numpy as np

from stlwatch.explainer.regions.features import STATISTICS
from stlwatch.explainer.regions.novelty import Regions
from stlwatch.explainer.regions.tree import LEAF
from stlwatch.monitor.core.drift.dynamics import Dynamics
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


def check_dynamics(system: System, dynamics: Dynamics) -> None:
    width, nodes = len(system.signals), max(len(system.decisions), len(dynamics.children))
    _check(dynamics, "mean", np.float64, (width,))
    _check(dynamics, "deviation", np.float64, (width,), LEAST_SCALE)
    _check(dynamics, "split_signal", np.int64, (nodes,), LEAF, width - 1)
    _check(dynamics, "split_at", np.float64, (nodes,))
    _check(dynamics, "children", np.int64, (nodes,), 0, nodes)
    _check(dynamics, "coefficients", np.float64, (nodes, width, 1 + 2 * width))
    _check(dynamics, "units", np.float64, (nodes, width), LEAST_SCALE)
    _check_descent(dynamics.children[:, None] + np.arange(2), dynamics.split_signal != LEAF)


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
    if not low <= array.min().item() <= array.max().item() <= high:
        raise ValueError(f"{name} is out of range")


def _check_descent(children: Ints, splits: Bools) -> None:
    """Children come after their parent, so every walk ends."""
    parents = np.flatnonzero(splits)
    if ((children[parents] <= parents[:, None]) | (children[parents] >= len(children))).any():
        raise ValueError("its nodes are no tree")
