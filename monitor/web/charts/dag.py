"""A search's DAG, as boxes and edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from stlwatch.explainer.anchors.explainer import Explainer
from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.explainer.anchors.search import Node, Search
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.formulas.formula import Formula, Term
from stlwatch.explainer.formulas.parse import parse_formula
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
    visits: int | None
    """None for the rule itself."""
    precision: float
    is_best: bool


@dataclass(frozen=True, slots=True)
class Dag:
    width: float
    height: float
    boxes: list[Box]
    edges: list[tuple[str, bool]]
    """Each one's path, and whether it leads to the rule."""
    rule: str | None


def dag_of(searches: Sequence[Search], explanation: Explanation) -> Dag:
    """Of the search that found the rule. A roll-out completes its path unseen, so the rule gets a box of its own."""
    # It brings matplotlib, which the service's own process does without.
    from stlwatch.explainer.anchors.pictures import lay_out

    rule = parse_formula(explanation.formula).terms if explanation.formula else ()
    search, marked = _path_to(rule, searches) if rule else (searches[-1], [])
    places: dict[Node | None, tuple[int, float]] = {
        node: (depth, row + bool(rule)) for node, (depth, row) in lay_out(search).items()
    }
    terms = {node: search.formula(node).terms if node else rule for node in [*places, None]}
    path: list[Node | None] = [*(node for node in marked if node in places), None] if rule else []
    if rule:
        places[None] = (len(path) - 1, 0)
    lines = {
        node: [_shortened(Formula.of([term]).short()) for term in terms[node]] or ["no condition"] for node in places
    }
    width = max(ROOT_WIDTH, round(20 + LETTER * max(len(line) for own in lines.values() for line in own)))
    tallest = PADDING + LINE * max(map(len, lines.values()))

    def box(node: Node | None) -> Box:
        (depth, row), height = places[node], PADDING + LINE * len(lines[node])
        return Box(
            x=1 + (ROOT_WIDTH + GAP + (depth - 1) * (width + GAP) if depth else 0),
            y=round(1 + row * (tallest + 6) + (tallest - height) / 2, 1),
            width=width if depth else ROOT_WIDTH,
            height=height,
            lines=lines[node],
            formula=" and ".join(map(str, terms[node])) or "true",
            visits=node.visits if node else None,
            precision=node.precision if node else explanation.precision or 0.0,
            is_best=node in path,
        )

    boxes = {node: box(node) for node in places}
    taken = dict.fromkeys([*(edge for step in search.steps for edge in pairwise(step.path)), *pairwise(path)])
    edges = [(_curve(boxes[a], boxes[b]), (a, b) in pairwise(path)) for a, b in taken if {a, b} <= boxes.keys()]
    return Dag(
        width=max(each.x + each.width for each in boxes.values()) + 1,
        height=max(each.y + each.height for each in boxes.values()) + 1,
        boxes=list(boxes.values()),
        edges=sorted(edges, key=lambda edge: edge[1]),
        rule=explanation.formula,
    )


def _path_to(rule: Sequence[Term], searches: Sequence[Search]) -> tuple[Search, list[Node]]:
    """Of the roll-outs that end most like the rule, the path that adds most of its terms and no other."""
    wanted = {(term.signal, term.above) for term in rule}

    def sides(search: Search, node: Node) -> set[tuple[str, bool]]:
        return {(term.signal, term.above) for term in search.formula(node).terms}

    options = [
        (
            -len(wanted ^ sides(search, step.result)),
            search,
            [node for node in step.path if sides(search, node) <= wanted and len(node.literals) <= len(rule)],
        )
        for search in searches
        for step in search.steps
    ]
    return max(options, key=lambda option: (option[0], len(option[2])))[1:]


def _curve(parent: Box, child: Box) -> str:
    left, middle = parent.x + parent.width, child.x - GAP / 2
    start, end = parent.y + parent.height / 2, child.y + child.height / 2
    return f"M{left:g} {start:g}C{middle:g} {start:g} {middle:g} {end:g} {child.x:g} {end:g}"


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def search_afresh(baseline: Baseline, settings: SearchSettings, firing: Firing) -> tuple[Explanation, Dag | None]:
    """It passes over the known anchors, which leave no search to draw."""
    return with_dag(*firing.explain(Explainer(baseline.system, baseline.search_data, baseline.responses, settings)))


def with_dag(explanation: Explanation, searches: list[Search]) -> tuple[Explanation, Dag | None]:
    drawable = [search for search in searches if search.steps]
    return explanation, dag_of(drawable, explanation) if drawable else None
