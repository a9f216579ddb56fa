"""A search's DAG, as boxes and edges."""

from dataclasses import dataclass
from itertools import pairwise

from stlwatch.explainer.anchors.search import Node, Search

BOX_HEIGHT, ROW, GAP, LETTER = 40, 48, 36, 6.7
ROOT_WIDTH = 150
LONGEST_LABEL = 48


@dataclass(frozen=True, slots=True)
class Box:
    x: float
    y: float
    width: float
    label: str
    """The term that it adds."""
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
    from stlwatch.explainer.anchors.pictures import _layout

    places, best = _layout(search), max(search.steps, key=lambda step: step.reward)
    terms = {node: [str(term.rounded()) for term in search.quest.pool.terms(node.literals)] for node in places}
    labels = {node: own[-1] if own else "no condition" for node, own in terms.items()}
    width = max(ROOT_WIDTH, round(20 + LETTER * min(LONGEST_LABEL, max(map(len, labels.values())))))

    def box(node: Node) -> Box:
        (depth, row), text = places[node], labels[node]
        return Box(
            x=1 + (ROOT_WIDTH + GAP + (depth - 1) * (width + GAP) if depth else 0),
            y=round(1 + row * ROW, 1),
            width=width if depth else ROOT_WIDTH,
            label=text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…",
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
        height=max(each.y for each in boxes.values()) + BOX_HEIGHT + 1,
        boxes=list(boxes.values()),
        edges=sorted(edges, key=lambda edge: edge[1]),
        roll_outs=len(search.steps),
        best=search.describe(best),
    )


def _curve(parent: Box, child: Box) -> str:
    left, middle = parent.x + parent.width, child.x - GAP / 2
    start, end = parent.y + BOX_HEIGHT / 2, child.y + BOX_HEIGHT / 2
    return f"M{left:g} {start:g}C{middle:g} {start:g} {middle:g} {end:g} {child.x:g} {end:g}"
