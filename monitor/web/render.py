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
from markupsafe import Markup

from stlwatch.explainer.anchors.parse import parse_formula
from stlwatch.explainer.anchors.response import ResponseListing
from stlwatch.explainer.anchors.summary import cause_clause, describe_cause
from stlwatch.explainer.anchors.wording import KIND_WORDS, describe_premise, describe_response, floor_percent
from stlwatch.explainer.causes.cause import Cause
from stlwatch.monitor.core.event_kinds import EVENT_KINDS, event_words
from stlwatch.monitor.core.events import EVENT_TYPES
from stlwatch.monitor.query.attribution import methods_for
from stlwatch.monitor.query.precision import is_imprecise
from stlwatch.monitor.web.charts.coverage import coverage_chart
from stlwatch.monitor.web.charts.encounter import encounter
from stlwatch.monitor.web.charts.window import window_panels
from stlwatch.monitor.web.page_context import PageContext, subject_of
from stlwatch.signals import Signal
from stlwatch.system import System
from stlwatch.times import time_text

Record = TypeVar("Record")
STATIC = Path(__file__).with_name("static")
DECISIONS_SHOWN = 10
ALERTS_SHOWN = 3
"""Of each type."""
TABS = {"decision": "events", "other": "events", "episodes": "drift"}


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
        "subject": subject_of,
        "what_happened": _what_happened,
    }
    environment.globals |= {
        "EVENT_KINDS": EVENT_KINDS,
        "EVENT_TYPES": EVENT_TYPES,
        "KIND_WORDS": KIND_WORDS,
        "coverage_chart": coverage_chart,
        "encounter": encounter,
        "is_imprecise": is_imprecise,
        "methods_for": methods_for,
        "window_panels": window_panels,
    }
    return environment
