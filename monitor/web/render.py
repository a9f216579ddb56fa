"""Pages as HTML, for the dashboard and the report alike. Jinja escapes every value."""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jinja2
import msgspec
from markupsafe import Markup, escape

from stlwatch.explainer.anchors.response import ResponseListing
from stlwatch.explainer.anchors.summary import cause_clause, describe_cause
from stlwatch.explainer.anchors.wording import KIND_WORDS, describe_premise, describe_response, floor_percent
from stlwatch.explainer.causes.cause import Cause
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.monitor.core.event_kinds import ALERT_TYPES, EVENT_KINDS, event_words
from stlwatch.monitor.core.events import EVENT_TYPES
from stlwatch.monitor.query.attribution import methods_for
from stlwatch.monitor.web.charts.encounter import encounter
from stlwatch.monitor.web.charts.evidence import evidence_chart
from stlwatch.monitor.web.charts.shift import shifts
from stlwatch.monitor.web.charts.trace import culprit_chart
from stlwatch.monitor.web.charts.window import window_panels
from stlwatch.monitor.web.page_context import PageContext, subject_of
from stlwatch.monitor.web.timeline import failing_samples
from stlwatch.signals import Signal
from stlwatch.system import System
from stlwatch.times import time_text

Record = TypeVar("Record")
STATIC = Path(__file__).with_name("static")
DECISIONS_SHOWN = 10
ALERTS_SHOWN = 3
"""Of each type."""
TABS = {"decision": "events", "other": "events", "episodes": "drift", "stream": "streams"}
WARNING_TYPES = tuple(kind for kind in ALERT_TYPES if kind != "drift_updated")
"""An update is told as part of its episode."""
METHOD_WORDS = {
    "shap": "each sample's fair share of the outcome, found by leaving samples out",
    "lime": "the slopes of a straight line that is fitted to the model near this window",
    "deeplift": "the network's change from a typical window, traced back to the samples",
    "ig": "integrated gradients, the network's slopes summed along the way from a typical window",
    "saliency": "the network's slope at this window",
}
TYPE_WORDS = {
    "decision": "the model changed its decision",
    "explanation": "why it did",
    "uncovered": "a stream left the rules that explain it",
    "mismatch": "the controller decided otherwise than the model",
    "violation": "a requirement began to fail",
    "rejected": "a record could not be used",
    "data_quality": "a stream's clock or signals went wrong",
    "drift": "samples are unlike healthy ones",
    "drift_updated": "more is known of a drift",
    "drift_cleared": "a drift ended",
    "suspect": "unfamiliar samples in one region",
    "promoted": "a new rule was borne out",
}


def live_page(name: str, context: PageContext, values: Mapping[str, Any]) -> str:
    return _render("layout", context, {"tab": TABS.get(name, name), "sections": [("", section(name, context, values))]})


def offline_file(context: PageContext, source: str, sections: Sequence[tuple[str, Markup]]) -> str:
    """Its policy admits its own style and script, and nothing else."""
    style, script = ((STATIC / name).read_text(encoding="utf-8") for name in ("style.css", "script.js"))
    hashes = [base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script)]
    policy = "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; img-src data:".format(*hashes)
    inline = {"style": Markup(style), "script": Markup(script), "policy": policy, "source": source}
    return _render("layout", context, {"tab": "", "sections": sections, "inline": inline})


def section(name: str, context: PageContext, values: Mapping[str, Any]) -> Markup:
    return Markup(_render(name, context, values))


def _render(name: str, context: PageContext, values: Mapping[str, Any]) -> str:
    shared = {"context": context, "system": context.baseline.system, "status": context.status, "live": context.health}
    return _environment().get_template(f"{name}.html").render(**shared, **values)


def _percent(share: float | None) -> str:
    """Only all is 100 %, and only none is 0 %."""
    if share is None:
        return "-"
    if 0 < share < 0.001:
        return "<0.1 %"
    return f"{min(100 * share, 99.9) if share < 1 else 100:.1f} %".replace(".0 ", " ")


def _what_happened(event: Mapping[str, Any]) -> Markup:
    words, values = event_words(event)
    words = re.sub(r"\{(term|formula)\}", r"<code>\g<0></code>", words[:1].upper() + words[1:])
    return Markup(re.sub(r"\{(decision|reported)\}", r"<b>\g<0></b>", words)).format_map(values)


def _as(fields: Any, kind: type[Record]) -> Record:
    """A page gets a stored event as JSON, and the status as objects."""
    return msgspec.convert(fields, kind, from_attributes=True)


def _cause_in_words(explanation: Mapping[str, Any], system: System, previous: str, brief: bool = False) -> str:
    cause = _as(explanation["cause"], Cause)
    return cause_clause(cause, system) if brief else describe_cause(cause, system, previous, explanation["decision"])


def _with_code(text: str) -> Markup:
    parts = re.split("`", text)
    return Markup().join(Markup("<code>{}</code>").format(part) if at % 2 else part for at, part in enumerate(parts))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": _percent,
        "floor_percent": floor_percent,
        "thousands": lambda number: f"{round(number):,}",
        "time": time_text,
        "quantity": lambda value, unit="", digits=4: Signal("", unit).quantity(value, digits),
        "in_words": lambda formula, system, ranges=None: describe_premise(formula, ranges, system.all_signals),
        "cause_in_words": _cause_in_words,
        "response_in_words": lambda rule, system: describe_response(
            _as(rule, ResponseListing), system.all_signals, system.period
        ),
        "looks_back": lambda formula: parse_formula(formula).depth > 1,
        "exact": lambda value, unit="": f"{value:,.12g} {unit}".rstrip(),
        "sentence": lambda text: text[:1].upper() + text[1:],
        "with_code": _with_code,
        "short": lambda formula: parse_formula(formula).short(),
        "counted": lambda words, count, label: Markup(escape(words)).format(
            count=Markup("<b>{:,}</b>").format(count), label=Markup("<bdi>{}</bdi>").format(label)
        ),
        "name_and_description": lambda signal: (signal.name, signal.description),
        "with_words": lambda pair, words: (*pair, words),
        "without": lambda values, name: {key: value for key, value in values.items() if key != name},
        "without_remedy": lambda text: re.sub(r"; raise the budget.*|\. Record more traffic, [^.]*", ".", text).replace(
            "..", "."
        ),
        "subject": subject_of,
        "what_happened": _what_happened,
    }
    environment.globals |= {
        "EVENT_KINDS": EVENT_KINDS,
        "EVENT_TYPES": EVENT_TYPES,
        "KIND_WORDS": KIND_WORDS,
        "METHOD_WORDS": METHOD_WORDS,
        "TYPE_WORDS": TYPE_WORDS,
        "can_prove": lambda system: bool(system.model and system.model.branches),
        "culprit_chart": culprit_chart,
        "evidence_chart": evidence_chart,
        "failing_samples": failing_samples,
        "shifts": shifts,
        "encounter": encounter,
        "methods_for": methods_for,
        "window_panels": window_panels,
    }
    return environment
