"""What the baseline says of each region: how many novel windows are too many, and which anchors hold there."""

from functools import cached_property

import numpy as np
from scipy.special import bdtrc

from stlwatch.explainer.formulas.verdicts import count_rules
from stlwatch.explainer.regions.novelty import NOVELTY_RATE, Regions
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.signals import Bools, Windows

REMEMBERED = 100
"""A region is judged on its last arrivals."""
SURPRISE = 1e-6
YOUNG_WINDOWS, LEAST_YOUNG_SHARE = 16, 0.1
TIED_SHARE = 0.05
"""An anchor is tied to the regions where it holds on at least this share of the baseline's tumbling windows."""


class RegionLimits:
    def __init__(self, regions: Regions, traffic: Traffic, library: Library) -> None:
        system, nodes = library.system, len(regions.tree.cuts)
        ends = traffic.tumbling_ends(system.window)
        self._library, self._previous = library, traffic.previous[ends]
        self._windows = Windows(traffic.values, ends, system.window)
        self._region_of, novel = regions.screen(self._windows.stacked()[:, :, : len(system.signals)])
        held_out = np.flatnonzero(traffic.held_out(system.window)[ends])
        young = YOUNG_WINDOWS * system.window
        self.first_age = young if np.count_nonzero(traffic.ages[ends] < young) < LEAST_YOUNG_SHARE * len(ends) else 0
        """A few long recordings hardly show how a stream starts, so younger windows are then not judged."""
        self.held_out_windows = len(held_out)
        seen, strange = (np.bincount(self._region_of[held_out], weights, nodes) for weights in (None, novel[held_out]))
        # The rate holds over all regions, but sparse ones take more than their share.
        rates = np.clip(2 * (strange + np.sqrt(strange)) / np.maximum(1, seen), 2 * NOVELTY_RATE, 0.5)
        self.most_novel = 1 + (bdtrc(np.arange(REMEMBERED), REMEMBERED, rates[:, None]) <= SURPRISE).argmax(axis=1)
        """Per region, how many novel windows among its last arrivals make it suspect."""

    @cached_property
    def ties(self) -> Bools:
        """Of shape (region, anchor)."""
        held = count_rules(self._library.screen(self._windows, self._previous), self._region_of, len(self.most_novel))
        return (held > 0) & (held >= TIED_SHARE * np.bincount(self._region_of, minlength=len(held))[:, None])
