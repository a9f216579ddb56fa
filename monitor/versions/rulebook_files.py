"""The rulebook as Markdown, and as a page that is made from that Markdown."""

import json
import re
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.explainer.anchors.response import Response
from stlwatch.explainer.anchors.wording import (
    describe_anchor,
    describe_premise,
    describe_response,
    floor_percent,
    listed,
)
from stlwatch.explainer.proofs import CounterExample
from stlwatch.monitor.core.baseline.baseline import Baseline
from stlwatch.monitor.core.baseline.provenance import provenance_rows
from stlwatch.monitor.storage.baseline_files import write_atomically
from stlwatch.monitor.versions.rulebook import Rulebook
from stlwatch.signals import number_text

MARKDOWN_SUFFIXES, HTML_SUFFIXES = (".md", ".markdown"), (".html", ".htm")
MARKUP = re.compile(r"[\\`*\[\]|&~$#]|<(?! )|(?<![^\W_])_|_(?![^\W_])")
"""What Markdown would act on. A comparison, and an underscore within a name, stay as they are."""
MOST_VALUES, MOST_SAMPLES = 12, 4
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class _Code(str):
    """Markdown already."""


def check_rulebook_name(path: Path) -> None:
    if path.suffix.lower() not in MARKDOWN_SUFFIXES + HTML_SUFFIXES:
        raise InputError(f"{path}: a rulebook's name ends in .html or .md")


def write_rulebook(baseline: Baseline, path: Path, file_hash: dict[str, str]) -> None:
    """`file_hash` is that of the baseline's file by its name, if it has one."""
    check_rulebook_name(path)
    book = Rulebook(baseline)
    signals, period = baseline.system.all_signals, baseline.system.period
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, finalize=_as_text, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "percent": _percent,
        "floor_percent": floor_percent,
        "thousands": "{:,}".format,
        "number": _number,
        "values": _values,
        "listed": listed,
        "code": _code,
        "stl": _stl,
        "premise": lambda formula: describe_premise(formula, None, signals),
        "sentence": lambda text: text[:1].upper() + text[1:],
        "words": lambda rule: (
            describe_response(rule, signals, period) if isinstance(rule, Response) else describe_anchor(rule, signals)
        ),
    }
    rows = provenance_rows(baseline.manifest.origin() | ({"baseline": file_hash} if file_hash else {}))
    text = environment.get_template("rulebook.md").render(book=book, system=baseline.system, provenance=rows)
    if path.suffix.lower() in HTML_SUFFIXES:
        unbroken = re.sub(r"(?<=\d) %", "\u00a0%", text)
        body = Markup(MarkdownIt("commonmark", {"html": False}).enable("table").render(unbroken))
        page = jinja2.Environment(loader=loader, autoescape=True).get_template("rulebook.html")
        text = page.render(name=baseline.system.name, body=body)
    write_atomically(path, f"{text}\n".encode())


def _as_text(value: object) -> str:
    return value if isinstance(value, _Code) else MARKUP.sub(r"\\\g<0>", CONTROL.sub(" ", str(value)))


def _code(text: str) -> _Code:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * ("`" in text)
    return _Code(f"{fence}{space}{CONTROL.sub(' ', text)}{space}{fence}")


def _number(value: float, digits: int = 4) -> str:
    return number_text(float(f"{value:.{digits}g}"))


def _values(example: CounterExample, rule: Anchor) -> str:
    """Of a wide or long window, the rule's own signals, on the newest few samples."""
    names = list(example.window[-1])
    if len(names) * len(example.window) > MOST_VALUES:
        names = [name for name in names if any(term.signal == name for term in rule.condition.terms)]
    samples = [", ".join(f"{name} {_number(sample[name], 6)}" for name in names) for sample in example.window[::-1]]
    return "; before that ".join(samples[:MOST_SAMPLES]) + "; and so on" * (len(samples) > MOST_SAMPLES)


def _percent(share: float) -> str:
    """Only all is 100 %."""
    return f"{min(100 * share, 99.9) if share < 1 else 100:.3g} %"


def _stl(rule: Anchor) -> str:
    """The whole rule, as a requirement."""
    scope = [] if rule.previous is None else [f"prev(decision) == {_quoted(rule.previous)}"]
    premise = " and ".join([*scope, *(term.short() for term in rule.condition.terms)]) or "true"
    if isinstance(rule, Response):
        outcome = " or ".join(f"decision == {_quoted(name)}" for name in rule.decisions)
        return f"{premise} implies eventually[0,{rule.within}]({outcome})"
    return f"{premise} implies decision == {_quoted(rule.decision)}"


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)
