"""Results as a notebook shows them. Users' text is escaped, and pictures are embedded."""

import base64
import io
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stlwatch.api.lines import event_lines, what_happened
from stlwatch.api.results import EVENTS_SHOWN, Events, Explanation, Status, tally_line
from stlwatch.monitor.core.event_kinds import EVENT_KINDS
from stlwatch.times import EPOCH_SECONDS, time_text

if TYPE_CHECKING:
    from stlwatch.api.baseline import Baseline

ANCHORS_SHOWN = 10
OF_EACH_TYPE = 4
MOST_MARKS = 2000
COLOURS = {"bad": "#D55E00", "warn": "#E69F00", "good": "#009E73", "": "#0072B2"}
# Otherwise Jupyter would typeset whatever stands between two dollar signs in a name.
FRAME = '<div class="tex2jax_ignore mathjax_ignore">{}</div>'


def events_html(events: Events) -> str:
    """When each type of event came, and then the first few of each type, the gravest type first."""
    counts = Counter(event["type"] for event in events)
    most = EVENTS_SHOWN if len(events) <= EVENTS_SHOWN else OF_EACH_TYPE
    listed = [event for kind in EVENT_KINDS if kind in counts for event in events.of_type(kind)[:most]]
    rows = [
        (time_text(event["time"]), event["stream"] or "all", event["type"], "\n".join(what_happened(event)))
        for event in listed
    ]
    tally = _text([tally_line(counts) + f"; up to {most} of each type are listed" * (len(listed) < len(events))])
    return FRAME.format(tally + _timeline(events) + _table(("time", "stream", "type", "what happened"), rows))


def explanation_html(explanation: Explanation) -> str:
    from stlwatch.explainer.anchors.pictures import draw_window

    found, window, signals = explanation._drawn
    if not len(window):
        return FRAME.format(_text(event_lines(explanation)))
    with tempfile.TemporaryDirectory() as folder:
        draw_window(found, window, signals, path := Path(folder, "window.png"))
        picture = _picture(path.read_bytes(), " ".join(event_lines(explanation)))
    return FRAME.format(_text([f"{explanation.stream} at {time_text(explanation.time)}"]) + picture)


def status_html(status: Status) -> str:
    anchors = sorted(status.anchors, key=lambda anchor: -anchor.live_matches)[:ANCHORS_SHOWN]
    rows = [
        (anchor.decision, anchor.formula, f"{anchor.live_matches:,}", f"{anchor.live_precision:.1%}")
        for anchor in anchors
        if anchor.live_matches
    ]
    return FRAME.format(_text(status.lines()) + _table(("decision", "anchor", "windows", "live precision"), rows))


def baseline_html(baseline: "Baseline") -> str:
    rows = [
        (anchor.decision, anchor.previous or "any", anchor.formula, f"{anchor.precision:.1%}", f"{anchor.coverage:.1%}")
        for anchor in baseline.anchors[:ANCHORS_SHOWN]
    ]
    heads = ("decision", "after", "broadest anchors", "precision", "coverage")
    return FRAME.format(_text(repr(baseline).splitlines()) + _table(heads, rows))


def _timeline(events: Events) -> str:
    from matplotlib.figure import Figure

    times: dict[str, list[float]] = {kind: [] for kind in reversed(EVENT_KINDS)}
    for event in events:
        if event["time"] is not None:
            times[event["type"]].append(event["time"])
    if sum(map(len, (times := {kind: each for kind, each in times.items() if each}).values())) < 2:
        return ""
    first = min(map(min, times.values()))
    start = first if first > EPOCH_SECONDS[0] else 0
    figure = Figure(figsize=(9, 0.7 + 0.3 * len(times)), layout="constrained")
    panel = figure.subplots()
    marks = [np.unique(each) - start for each in times.values()]
    marks = [each[:: 1 + len(each) // MOST_MARKS] for each in marks]
    panel.eventplot(marks, colors=[COLOURS[EVENT_KINDS[kind].tone] for kind in times], linelengths=0.7)
    panel.set(yticks=range(len(times)), yticklabels=list(times), ylim=(-0.6, len(times) - 0.4))
    panel.set_xlabel(f"seconds after {time_text(start)}" if start else "time (s)")
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return _picture(file.getvalue(), "When each type of event came")


def _text(lines: Iterable[str]) -> str:
    text = escape("\n".join(lines))
    return f'<pre style="white-space: pre-wrap">{text}</pre>'


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        style = "text-align: left; vertical-align: top; padding: 2px 8px; white-space: pre"
        wraps = ("-wrap" * (len(cell) > 30) for cell in cells)
        tags = (f'<{tag} style="{style}{wrap}">{escape(cell)}</{tag}>' for cell, wrap in zip(cells, wraps, strict=True))
        return f"<tr>{''.join(tags)}</tr>"

    return f"<table>{row(heads, 'th')}{''.join(row(cells, 'td') for cells in rows)}</table>" if rows else ""


def _picture(png: bytes, words: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{escape(words)}" style="max-width: 100%" src="{source}">'
