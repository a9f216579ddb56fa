"""A search's DAG, as boxes and edges."""

from dataclasses import dataclass
from itertools import pairwise

from stlwatch.explainer.anchors.explainer import Explainer
from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.explainer.anchors.search import Node, Search
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.firings import Firing

LINE, PADDING, GAP, LETTER = 14, 26, 36, 6.7
ROOT_WIDTH = 150
LONGEST_LABEL = 48


@dataclass(frozen=True, slots=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    lines: list[str]
    formula: str
    visits: int
    precision: float
    is_best: bool


@dataclass(frozen=True, slots=True)
class Dag:
    width: float
    height: float
    boxes: list[Box]
    edges: list[tuple[str, bool]]
    """Each one's path, and whether the best roll-out took it."""
    roll_outs: int
    best: str


def dag_of(search: Search) -> Dag:
    # It brings matplotlib, which the service's own process does without.
    from stlwatch.explainer.anchors.pictures import lay_out

    places, best = lay_out(search), max(search.steps, key=lambda step: step.reward)
    terms = {node: [term.rounded().short() for term in search.problem.pool.terms(node.literals)] for node in places}
    lines = {node: [_shortened(term) for term in own] or ["no condition"] for node, own in terms.items()}
    width = max(ROOT_WIDTH, round(20 + LETTER * max(len(line) for own in lines.values() for line in own)))
    tallest = PADDING + LINE * max(map(len, lines.values()))

    def box(node: Node) -> Box:
        (depth, row), height = places[node], PADDING + LINE * len(lines[node])
        return Box(
            x=1 + (ROOT_WIDTH + GAP + (depth - 1) * (width + GAP) if depth else 0),
            y=round(1 + row * (tallest + 6) + (tallest - height) / 2, 1),
            width=width if depth else ROOT_WIDTH,
            height=height,
            lines=lines[node],
            formula=" and ".join(terms[node]) or "true",
            visits=node.visits,
            precision=node.precision,
            is_best=node in best.path,
        )

    boxes = {node: box(node) for node in places}
    taken = dict.fromkeys(edge for step in search.steps for edge in pairwise(step.path) if set(edge) <= boxes.keys())
    edges = [(_curve(boxes[parent], boxes[child]), (parent, child) in pairwise(best.path)) for parent, child in taken]
    return Dag(
        width=max(each.x + each.width for each in boxes.values()) + 1,
        height=max(each.y + each.height for each in boxes.values()) + 1,
        boxes=list(boxes.values()),
        edges=sorted(edges, key=lambda edge: edge[1]),
        roll_outs=len(search.steps),
        best=search.describe(best),
    )


def _curve(parent: Box, child: Box) -> str:
    left, middle = parent.x + parent.width, child.x - GAP / 2
    start, end = parent.y + parent.height / 2, child.y + child.height / 2
    return f"M{left:g} {start:g}C{middle:g} {start:g} {middle:g} {end:g} {child.x:g} {end:g}"


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def search_afresh(baseline: Baseline, settings: SearchSettings, firing: Firing) -> tuple[Explanation, Dag | None]:
    """It passes over the known anchors, which leave no search to draw."""
    explanation, searches = firing.explain(
        Explainer(baseline.system, baseline.search_data, baseline.responses, settings)
    )
    drawable = [search for search in searches if search.steps]
    return explanation, dag_of(drawable[-1]) if drawable else None
