"""stlwatch verify --anchors, and --rule"""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stlwatch.cli.common import options
from stlwatch.cli.common.printing import counted, progress_bar, say, say_json
from stlwatch.errors import InputError, NoNetworkError
from stlwatch.explainer.formulas.formula import Formula
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.system import System

STATUSES = ("proved", "refuted", "unknown", "not-applicable")
SOURCES = {"traffic": "a window of the baseline's traffic", "search": "a window found by search"}


def prove_rules(
    system: System,
    baseline_file: Path | None,
    rule: str | None,
    decision: str | None,
    previous: list[str],
    within: str | None,
    budget: int | None,
    as_json: bool,
) -> None:
    """The one rule if there is one, else the baseline's anchors."""
    from stlwatch.explainer.proofs import Proof, Prover
    from stlwatch.networks.verifier import DEFAULT_BUDGET

    if not (names := system.decisions):
        raise InputError(f"{system.name} takes no decisions, so there is no rule to prove")
    wanted = None if decision is None else _decision_named(decision, names)
    scopes: list[str | None] = [_decision_named(name, names) for name in previous]
    extra = parse_formula("true" if within is None else within).terms
    baseline = options.obtain_baseline(system, baseline_file)[0] if rule is None or baseline_file else None
    claims: list[tuple[str | None, Formula, str, str | None]] = []
    if rule is not None and wanted is not None:
        claims = [(None, parse_formula(rule), wanted, scope) for scope in scopes or [None]]
    elif baseline is not None:
        claims = [
            (anchor.id, anchor.condition, anchor.decision, scope)
            for anchor in baseline.anchors
            for scope in scopes or [anchor.previous]
            if wanted in (None, anchor.decision) and anchor.previous in (None, scope)
        ]
    traffic = baseline.traffic.halves(system.window) if baseline else ()
    try:
        prover, obstacle = Prover(system, system.branches(), system.window, traffic), ""
    except NoNetworkError as error:
        prover, obstacle = None, str(error)

    results = []
    with progress_bar(f"Proving {counted(len(claims), 'anchor' if rule is None else 'rule')}") as progress:
        for anchor_id, condition, claimed, scope in claims:
            formula, proof = Formula.of([*condition.terms, *extra]), Proof("not-applicable", obstacle)
            if prover:
                before = None if scope is None else names.index(scope)
                proof = prover.prove(formula, names.index(claimed), before, budget or DEFAULT_BUDGET)
            results.append(
                {"id": anchor_id, "decision": claimed, "previous": scope, "formula": str(formula), **asdict(proof)}
            )
            if len(claims) > 1:
                progress(len(results) / len(claims))
    if as_json:
        say_json(results)
        return
    say(*(line for result in results for line in _proof_lines(result)))
    if rule is None:
        counts = Counter(result["status"] for result in results)
        say(f"{counted(len(results), 'anchor')}: " + ", ".join(f"{counts[status]} {status}" for status in STATUSES))


def _decision_named(name: str, names: tuple[str, ...]) -> str:
    for known in names:
        if known.casefold() == name.strip().casefold():
            return known
    raise InputError(f'no decision is named "{name}"; choose from {", ".join(names)}')


def _proof_lines(result: dict[str, Any]) -> list[str]:
    after = "any decision" if result["previous"] is None else result["previous"]
    claim = f"{result['decision']} after {after} when {result['formula']}"
    lines = [f"{result['status']}{' ' + result['id'] if result['id'] else ''}: {claim}"]
    if result["reason"]:
        lines.append(f"    {result['reason']}")
    if result["ignored"]:
        lines.append(f"    even without {' and '.join(result['ignored'])}")
    if example := result["counter_example"]:
        before = f" after {example['previous']}" if example["previous"] else ""
        lines.append(f"    the model gives {example['decision']}{before} on {SOURCES[example['source']]}:")
        for ago, sample in reversed(list(enumerate(reversed(example["window"])))):
            values = ", ".join(f"{name} {value:.7g}" for name, value in sample.items())
            lines.append(f"      {f'{ago} back' if ago else 'now'}: {values}")
    return lines
