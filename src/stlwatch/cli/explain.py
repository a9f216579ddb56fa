"""stlwatch explain, and stlwatch score"""

import time
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stlwatch.cli.common import options
from stlwatch.cli.common.plot_checks import check_pictures
from stlwatch.cli.common.printing import explanation_lines, say, say_json
from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings

if TYPE_CHECKING:
    from stlwatch.explainer.anchors.explanation import Explanation
    from stlwatch.explainer.anchors.search import Search
    from stlwatch.signals import Floats, Signal


@dataclass(frozen=True, slots=True)
class _Result:
    explanation: "Explanation"
    searches: list["Search"]
    window: "Floats"
    signals: tuple["Signal", ...]
    seconds: float


def explain(
    decision_id: Annotated[
        str | None, Argument(metavar="[DECISION_ID]", help="A stored decision, with --state.")
    ] = None,
    state: options.StateFolder = None,
    case: Annotated[
        str | None, Option(help="A published case: thermostat, alarm1 to alarm5, passing or acas_xu.")
    ] = None,
    prove: Annotated[bool, Option("--prove", help="Prove how far the inputs could move, for a network.")] = False,
    precision: options.Precision = None,
    risk: options.Risk = None,
    margin: options.Margin = None,
    terms: options.Terms = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    plot: Annotated[Path | None, Option(help="Draw the terms on the window: .png, .svg or .pdf.")] = None,
    dag: Annotated[Path | None, Option(help="Draw the search; a .gif shows it growing.")] = None,
    log_steps: Annotated[bool, Option("--log-steps", help="Print each step of the search to standard error.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Explain a stored decision or a published case."""
    search = options.given(precision=precision, risk=risk, margin=margin, terms=terms, budget=budget, seed=seed)
    check_pictures({"--plot": plot, "--dag": dag}, animated="--dag")
    if case and prove:
        raise InputError("--prove is for a stored decision; a published case has no network to prove")
    if case and not (decision_id or state):
        result = _published(case, search)
    elif decision_id and state and not case:
        result = _stored(decision_id, state, search, afresh=dag is not None, prove=prove)
    else:
        raise InputError("give either --case NAME, or a decision's id and --state FOLDER")

    for number, each in enumerate(result.searches if log_steps else (), 1):
        say(f"search {number}, on {len(each.problem.pool.windows):,} windows", *each.log(), to_error=True)
    fields = asdict(result.explanation) | {"seconds": result.seconds}
    if as_json:
        say_json(fields)
    else:
        say(*explanation_lines(fields))
    if plot or dag:
        _draw(result, plot, dag)


def _draw(result: _Result, plot: Path | None, dag: Path | None) -> None:
    from stlwatch.explainer.anchors import pictures

    if plot:
        pictures.draw_window(result.explanation, result.window, result.signals, plot)
    if dag:
        drawable = [each for each in result.searches if each.steps]
        if not drawable:
            raise InputError(f"{dag} was not drawn: this outcome took no search")
        pictures.draw_search(drawable[-1], dag)


def _published(name: str, search: dict[str, object]) -> _Result:
    from stlwatch.explainer.anchors.draws import explain_by_drawing, warm_up
    from stlwatch.simulators.cases import load_case

    case = load_case(name)
    settings = options.search_settings(SearchSettings(precision=case.precision, margin=case.margin), search)
    warm_up()
    began = time.perf_counter()
    explanation, searches = explain_by_drawing(
        case.instance, case.decision, case.draw, case.signals, settings, case.spans
    )
    return _Result(explanation, searches, case.instance, case.signals, time.perf_counter() - began)


def _stored(decision_id: str, folder: Path, search: dict[str, object], afresh: bool, prove: bool) -> _Result:
    """`afresh` passes over the known anchors, which leave no search to draw."""
    from stlwatch.explainer.anchors.explainer import Explainer
    from stlwatch.monitor.storage.event_store import EventStore
    from stlwatch.monitor.storage.state_folder import stored_baseline

    with closing(EventStore(folder)) as event_store:
        baseline, run, _ = stored_baseline(event_store)
        system = baseline.system
        firing = event_store.firing(decision_id, len(system.signals))
    settings = options.search_settings(run.search, search)
    explainer = (
        Explainer(system, baseline.search_data, baseline.responses, settings)
        if afresh
        else baseline.explainer(settings)
    )
    began = time.perf_counter()
    explanation, searches = firing.explain(explainer, prove)
    window, seconds = system.with_derived(firing.samples(system.window)), time.perf_counter() - began
    return _Result(firing.explained_by(explanation), searches, window, system.all_signals, seconds)


def score(
    system: options.SystemName,
    rule: Annotated[str, Argument(help='Such as "once[0,3](rho > 3500) and psi < -1.2".')],
    decision: Annotated[str, Option(help="The decision that the rule should imply.")],
    previous: Annotated[str | None, Option(help="Score it only after this decision.")] = None,
    baseline: options.BaselineFile = None,
    precision: options.Precision = None,
    risk: options.Risk = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure the precision and coverage of your own rule."""
    from stlwatch.explainer.anchors.scoring import score_rule
    from stlwatch.explainer.formulas.parse import parse_formula
    from stlwatch.simulators.catalog import load_system

    parse_formula(rule)
    approved, _ = options.obtain_baseline(load_system(system), baseline)
    settings = options.search_settings(approved.manifest.settings, options.given(precision=precision, risk=risk))
    result = score_rule(approved.search_data, rule, decision, previous, settings)
    if as_json:
        say_json(asdict(result) | {"kind": result.kind})
    else:
        say(result.summary, result.formula)
