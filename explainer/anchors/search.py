"""Monte Carlo tree search over the DAG of conjunctions.

A node is a structure: which features are compared, and on which side. A child adds one literal, and
orders that lead to the same structure share a node. A roll-out completes a node's structure and sets
all thresholds. Its reward is the wanted windows that it covers within the miss rate.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from stlwatch.explainer.anchors.rollout import (
    EMPTY,
    MISS,
    WANTED,
    WITHIN_RATE,
    rate_candidates,
    roll_out,
    tally,
    truth,
)
from stlwatch.explainer.anchors.search_problem import SearchProblem
from stlwatch.explainer.formulas.formula import Formula
from stlwatch.signals import Floats, Ints

EXPLORATION = 0.3
PRICE_STEPS = np.linspace(0, 1, 3)
"""From the first price of a roll-out to its last, on a logarithmic scale."""
PATIENCE_WHEN_PERFECT = 7
TERM_COST = 0.01
"""A term must earn this share of the coverage."""

Structure = frozenset[tuple[int, int]]


@dataclass(eq=False, slots=True)
class Node:
    literals: Ints
    counts: Ints
    visits: int = 0
    best_reward: float = 0.0
    children: list["Node"] = field(default_factory=list)
    untried: list[Ints] | None = None
    """Literals that could make a child, the most promising first. None until it is expanded."""

    @property
    def structure(self) -> Structure:
        return frozenset((feature, above) for feature, above, _ in self.literals.tolist())

    @property
    def precision(self) -> float:
        return 1 - int(self.counts[MISS]) / int(self.counts.sum()) if self.counts.any() else 0.0


@dataclass(frozen=True, slots=True)
class Step:
    """One roll-out: the path from the root, and the conjunction that completed it."""

    path: tuple[Node, ...]
    result: Node
    reward: float


@dataclass(frozen=True, slots=True)
class Search:
    problem: SearchProblem
    steps: tuple[Step, ...]

    def best(self, problem: SearchProblem) -> Ints | None:
        """The result that covers most within the goal of `problem`, if any meets it."""
        result = max((step.result for step in self.steps), key=lambda node: _reward(problem, node), default=None)
        return result.literals if result and _reward(problem, result) > 0 else None

    def formula(self, node: Node) -> Formula:
        return Formula.of(term.rounded() for term in self.problem.pool.terms(node.literals))

    def describe(self, step: Step) -> str:
        """A roll-out's result, as measured on the pool."""
        share = step.result.counts.sum() / len(self.problem.pool.windows)
        verdict = "" if step.reward else ", too imprecise or narrow"
        return (
            f"{self.formula(step.result).short()}: precision {step.result.precision:.3f}, coverage {share:.3g}{verdict}"
        )

    def log(self) -> list[str]:
        return [
            f"roll-out {number}: from {self.formula(step.path[-1]).short()} to {self.describe(step)}"
            for number, step in enumerate(self.steps, 1)
        ]


def search(problem: SearchProblem, max_terms: int, budget: int, patience: int, rng: np.random.Generator) -> Search:
    """Ends after `budget` roll-outs, or `patience` in a row that gain less than a term would cost."""
    dag = _Dag(problem, max_terms, rng)
    steps: list[Step] = []
    to_beat, deadline = 0.0, patience
    while len(steps) < min(budget, deadline) and dag.root.counts[WANTED]:
        steps.append(dag.play())
        if steps[-1].reward > to_beat:
            to_beat, deadline = steps[-1].reward * (1 + TERM_COST), len(steps) + patience
            if to_beat >= dag.root.counts[WANTED] * (1 - TERM_COST):
                deadline = min(deadline, len(steps) + PATIENCE_WHEN_PERFECT)
    return Search(problem, tuple(steps))


def padded(literals: Ints, slots: int) -> Ints:
    return np.concatenate([literals, np.full((slots - len(literals), 3), EMPTY)])


class _Dag:
    def __init__(self, problem: SearchProblem, max_terms: int, rng: np.random.Generator) -> None:
        self.problem, self.max_terms, self.rng = problem, max_terms, rng
        self.root = self._node(np.empty((0, 3), np.int64))
        self.nodes = {self.root.structure: self.root}

    def play(self) -> Step:
        path = [self.root]
        while path[-1].visits and (child := self._descend(path[-1])):
            path.append(child)
        leaf = path[-1]
        start = padded(self._shaken(leaf.literals), self.max_terms)
        boldness = self.rng.uniform(1, 2.5) if self.root.visits % 3 < 2 else 0.0
        literals, _ = roll_out(self.problem.arena, start, len(leaf.literals), self._prices(), boldness)
        result = self._node(literals[literals[:, 0] != EMPTY])
        reward = _reward(self.problem, result)
        for node in path:
            node.visits += 1
            if reward >= node.best_reward:
                node.best_reward = reward
                # The parts of the best rule so far are the best guess at where a better one lies.
                node.untried = [*self.rng.permutation(result.literals), *self._untried(node)]
        return Step(tuple(path), result, reward)

    def _node(self, literals: Ints) -> Node:
        return Node(literals, tally(self.problem.arena, truth(self.problem.arena, literals)))

    def _descend(self, node: Node) -> Node | None:
        if len(node.literals) == self.max_terms:
            return None
        # Progressive widening: a node with hundreds of possible children opens them as it earns visits.
        if len(node.children) < 1.5 * math.sqrt(node.visits) and (child := self._open_child(node)):
            return child
        scale = self.root.best_reward or 1.0
        return max(
            node.children,
            key=lambda child: (
                child.best_reward / scale + EXPLORATION * math.sqrt(math.log(node.visits + 1) / child.visits)
            ),
            default=None,
        )

    def _open_child(self, node: Node) -> Node | None:
        untried, structure = self._untried(node), node.structure
        while untried:
            literal = untried.pop(0)
            grown = structure | {(int(literal[0]), int(literal[1]))}
            if grown == structure or self.nodes.get(grown) in node.children:
                continue
            if grown not in self.nodes:
                self.nodes[grown] = self._node(np.vstack([node.literals, literal]))
            node.children.append(self.nodes[grown])
            return self.nodes[grown]
        return None

    def _untried(self, node: Node) -> list[Ints]:
        """At first, the best literal on each side of each signal that has a candidate."""
        if node.untried is None:
            arena, columns = self.problem.arena, self.problem.pool.columns
            held, price = truth(arena, node.literals), _even_price(node)
            features, merits, cuts = rate_candidates(arena, held, node.counts, price, EMPTY)
            order = np.argsort(-merits, axis=None, kind="stable")[: np.isfinite(merits).sum()]
            _, firsts = np.unique(columns[features[order // 2]] * 2 + order % 2, return_index=True)
            best = order[np.sort(firsts)]
            node.untried = list(np.column_stack([features[best // 2], best % 2, cuts.ravel()[best]]))
        return node.untried

    def _shaken(self, literals: Ints) -> Ints:
        """Some cuts start as tight as the instance allows: one literal at a time seldom gets there."""
        features, above = literals[:, 0], literals[:, 1]
        bounded = np.isfinite(self.problem.threshold_limits[features, above])
        tightened = bounded & (self.rng.random(len(literals)) < 0.5)
        cuts = np.where(tightened, self.problem.arena.cut_limits[features, above], literals[:, 2])
        return np.column_stack([features, above, cuts])

    def _prices(self) -> Floats:
        last = self.problem.top_price
        # Cheap misses lead to broad rules that may never get precise; dear ones to narrow, safe rules.
        cheapest = min(1.0, _even_price(self.root))
        first = cheapest * (last / cheapest) ** (self.rng.random() ** 2)
        rising = first * (last * self.rng.uniform(0.3, 1) / first) ** PRICE_STEPS
        return np.append(rising, WITHIN_RATE)


def _reward(problem: SearchProblem, node: Node) -> float:
    return max(0.0, problem.merit(*node.counts.tolist())) * (1 - TERM_COST * len(node.literals))


def _even_price(node: Node) -> float:
    """The price at which the node's misses weigh as much as its wanted windows."""
    return max(1, int(node.counts[WANTED])) / max(1, int(node.counts[MISS]))
