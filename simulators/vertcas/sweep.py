"""A complete search for states in which VertCAS issues an unsafeable advisory though a safeable one is allowed."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import get_args

import numpy as np

from stlwatch.errors import InputError
from stlwatch.networks.verifier import DEFAULT_BUDGET, Verdict, Verifier
from stlwatch.signals import Floats
from stlwatch.simulators.vertcas.advisories import ADVISORIES, GREATEST_RATE, TAU, V_OWN, H, Timing, advisory_index
from stlwatch.simulators.vertcas.check import SafeableCheck
from stlwatch.simulators.vertcas.flight import VIOLATION
from stlwatch.simulators.vertcas.networks import Networks
from stlwatch.simulators.vertcas.regions import DEFAULT_TIMING, Rates, Region, allowed_after, checked_region
from stlwatch.simulators.vertcas.slices import Approximation, Trapezoids, approximate, queries

UNSAFE, PROVED, UNKNOWN = "S", "U", "?"
"""A solver's letters: the search for a counter-example is satisfiable, or unsatisfiable."""
ALL_RATES = (-GREATEST_RATE, GREATEST_RATE)
CELL_WIDTH = 2.0
MAX_CELLS = 2000
MOST_THREADS = 4
MOST_CANDIDATES = 32
ROUNDINGS = tuple(product((1, 2, 4), (0, -2, 2)))
"""Decimals to keep of a witness, and steps of the last by which to move its h, since it is often on an edge."""
STEPS = (1.0, 1 / 4, 1 / 16, 1 / 64, 1 / 256)
"""Seconds a slice. Most cells are far from a tie, and coarse slices settle them."""


@dataclass(frozen=True, slots=True)
class Witness:
    """A state in a cell's checked region at which onnxruntime issues the advisory. The intruder is level."""

    previous: str
    advisory: str
    cell: int
    h: float
    v_own: float
    tau: float
    violation_at_own_rate: bool
    """Whether the runtime check flags it too. A cell's bounds take its worst rate on each side, so it may not."""


@dataclass(frozen=True, slots=True)
class Sweep:
    timing: Timing
    rates: list[Rates]
    """Each cell's."""
    cells: dict[str, dict[str, str]]
    """By previous advisory and advisory, a letter for each cell."""
    witnesses: list[Witness]
    """One for each unsafe cell."""

    def count(self, letter: str) -> int:
        return sum(letters.count(letter) for row in self.cells.values() for letters in row.values())


def rate_cells(rates: Rates = ALL_RATES, width: float = CELL_WIDTH) -> list[Rates]:
    low, high = rates
    if not -GREATEST_RATE <= low <= high <= GREATEST_RATE:
        raise InputError(f"give the lower rate first, and both from {-GREATEST_RATE:g} to {GREATEST_RATE:g} ft/s")
    if not (0 < width < math.inf and high - low <= MAX_CELLS * width):
        raise InputError(f"a cell's width must be above 0, and cut the rates into at most {MAX_CELLS:,} cells")
    count = max(1, math.ceil(round((high - low) / width, 9)))
    return list(pairwise([float(low), *(round(float(low + width * cell), 9) for cell in range(1, count)), float(high)]))


def sweep(
    previous: Sequence[str] = (),
    advisories: Sequence[str] = (),
    rates: Rates = ALL_RATES,
    cell_width: float = CELL_WIDTH,
    timing: Timing = DEFAULT_TIMING,
    budget: int = DEFAULT_BUDGET,
    progress: Callable[[float], None] = lambda _: None,
) -> Sweep:
    """Settles every cell of the chosen advisories after the chosen previous ones; none chosen means all."""
    cells, befores, chosen = rate_cells(rates, cell_width), _named(previous), _named(advisories)
    pairs = [(before, advisory) for before in befores for advisory in allowed_after(before) if advisory in chosen]
    if not pairs:
        raise InputError(f"{' or '.join(chosen)} is not allowed after {' or '.join(befores)}")
    networks = Networks()
    networks.check()
    verifiers = {before: Verifier(networks.network(advisory_index(before))) for before, _ in pairs}
    # Previous advisories that allow the same ones share their regions.
    groups: dict[tuple[tuple[str, ...], str], list[str]] = {}
    for before, advisory in pairs:
        groups.setdefault((allowed_after(before), advisory), []).append(before)

    def settle(advisory: str, group: list[str]) -> dict[tuple[str, str], tuple[str, list[Witness]]]:
        search = _AdvisorySearch(
            networks, advisory, [checked_region(group[0], advisory, each, timing) for each in cells], cells, timing
        )
        return {(before, advisory): search.settle(before, verifiers[before], budget) for before in group}

    settled: dict[tuple[str, str], tuple[str, list[Witness]]] = {}
    pool = ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1))
    try:
        for future in [pool.submit(settle, advisory, group) for (_, advisory), group in groups.items()]:
            progress(len(settled) / len(pairs))
            settled |= future.result()
    finally:
        pool.shutdown(cancel_futures=True)
    progress(1.0)
    letters = {before: {pair[1]: settled[pair][0] for pair in pairs if pair[0] == before} for before in verifiers}
    return Sweep(timing, cells, letters, [witness for pair in pairs for witness in settled[pair][1]])


def _named(names: Sequence[str]) -> list[str]:
    indices = {advisory_index(name) for name in ([names] if isinstance(names, str) else names)}
    return [name for index, name in enumerate(ADVISORIES) if index in indices or not indices]


@dataclass(frozen=True, slots=True)
class _AdvisorySearch:
    networks: Networks
    advisory: str
    regions: list[Region]
    rates: list[Rates]
    timing: Timing
    shapes: dict[tuple[int, Approximation, float], tuple[Trapezoids, Trapezoids]] = field(default_factory=dict)

    def settle(self, previous: str, verifier: Verifier, budget: int) -> tuple[str, list[Witness]]:
        """A cell is proved if an over-approximation is clear, and unsafe only by a witness in the exact region."""
        letters, witnesses = [UNKNOWN] * len(self.rates), []
        for step, approximation in product(STEPS, get_args(Approximation)):
            if not (cells := [cell for cell, letter in enumerate(letters) if letter == UNKNOWN]):
                break
            shapes = [self._shapes(cell, approximation, step) for cell in cells]
            polytopes, owners = queries([seen for _, seen in shapes], [self.rates[cell] for cell in cells])
            answers = verifier.search(polytopes, advisory_index(self.advisory), "wins", budget)
            unproved = np.bincount(owners[answers.verdicts != Verdict.PROVED], minlength=len(cells))
            for at, cell in enumerate(cells):
                if not unproved[at]:
                    letters[cell] = PROVED if approximation == "over" else UNKNOWN
                    continue
                states = answers.witnesses[(owners == at) & (answers.verdicts == Verdict.WITNESS)][:MOST_CANDIDATES]
                states[:, TAU] = [shapes[at][0].true_tau(state[TAU], state[H]) for state in states]
                if witness := self._best_witness(states, previous, cell):
                    letters[cell] = UNSAFE
                    witnesses.append(witness)
        return "".join(letters), sorted(witnesses, key=lambda witness: witness.cell)

    def _shapes(self, cell: int, approximation: Approximation, step: float) -> tuple[Trapezoids, Trapezoids]:
        """As they are, and as the networks see them."""
        if (key := (cell, approximation, step)) not in self.shapes:
            shape = approximate(self.regions[cell], approximation, step)
            self.shapes[key] = shape, shape.as_seen()
        return self.shapes[key]

    def _best_witness(self, found: Floats, previous: str, cell: int) -> Witness | None:
        """The roundest state near those found that is a counter-example, and one for the runtime check if any is."""
        rounded = [(found + np.array([shift * 0.1**digits, 0, 0, 0])).round(digits) for digits, shift in ROUNDINGS]
        states, (low, high) = np.concatenate([*rounded, found]) + 0.0, self.rates[cell]
        states[:, V_OWN] = states[:, V_OWN].clip(low, high)
        states = states[self.regions[cell].contains(states[:, TAU], states[:, H])]
        before = np.full(len(states), advisory_index(previous))
        issued = self.networks.advise(states[:, None], before)
        if not (real := issued == advisory_index(self.advisory)).any():
            return None
        flagged = real & (SafeableCheck(**dict(self.timing)).judge(states, before, issued)[0] == VIOLATION)
        h, v_own, _, tau = states[(flagged if flagged.any() else real).argmax()].tolist()
        return Witness(previous, self.advisory, cell, h, v_own, tau, bool(flagged.any()))
