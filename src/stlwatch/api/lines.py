"""Events and the status as lines of text, for a terminal and for Python alike."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from stlwatch.api.drift_lines import drift_details, drift_status_lines
from stlwatch.monitor.core.event_kinds import event_words

CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
Fields = Mapping[str, Any]
TALLY_TITLES = {
    "rejections": "rejected, by cause",
    "out_of_range": "samples outside the model's range",
    "guard": "samples, by the outcome of the safety check",
}


def escaped(text: str) -> str:
    """Names come from users' data, so nothing in them may act on the terminal."""
    return CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def explanation_lines(fields: Fields) -> list[str]:
    lines = fields["summary"].split("\n")
    # Release 0.3.0 stored no cause, and left a local anchor's box out of its summary.
    if fields["ranges"] and "cause" not in fields:
        lines.append(
            "  within " + ", ".join(f"{name} {low:g} to {high:g}" for name, (low, high) in fields["ranges"].items())
        )
    return lines


def event_lines(event: Fields) -> list[str]:
    first, *rest = what_happened(event)
    when = "" if event["time"] is None else f" t={event['time']:.15g}"
    return [f"{event['type']} [{event['stream'] or 'fleet'}{when}] {first}", *(f"    {line}" for line in rest)]


def what_happened(event: Fields) -> list[str]:
    """The event in words, then the details that a page would show elsewhere."""
    if event["type"] == "explanation":
        return explanation_lines(event)
    first = str.format_map(*event_words(event))
    if event["type"].startswith("drift"):
        return [first, *drift_details(event)]
    if event["type"] == "decision":
        first += f" ({event['verdict']})" if event.get("verdict") else ""
        first += f" by anchor {event['anchor']}" if event["anchor"] else " by no baseline anchor"
        first += " (chatter)" if event.get("chatter") else ""
    details = {
        "outside the model's range": ", ".join(event.get("out_of_range", ())),
        "anchors affected": ", ".join(event.get("anchors", ())),
    }
    can_be_explained = event.get("previous") is not None
    return [first + f", id {event['id']}" * can_be_explained, *(f"{k}: {text}" for k, text in details.items() if text)]


def _count_lines(status: Fields) -> Iterator[str]:
    """Only what is not zero."""
    nouns = {
        "gaps": "gap",
        "held": "held sample",
        "reordered": "reordered reading",
        "clock_steps": "backward clock step",
    }
    if timing := [counted(status[name], noun) for name, noun in nouns.items() if status.get(name)]:
        yield f"timing: {', '.join(timing)}"
    if changes := [f'{count:,} to "{name}"' for name, count in status.get("decisions", {}).items() if count]:
        yield f"changes of decision: {', '.join(changes)}"
    tallies = {title: status.get(name, {}) for name, title in TALLY_TITLES.items()}
    tallies |= {f'samples, by "{name}"': verdicts for name, verdicts in status.get("requirements", {}).items()}
    for title, tally in tallies.items():
        if counts := [f"{label} {count:,}" for label, count in tally.items() if count]:
            yield f"{title}: {', '.join(counts)}"
    if status.get("chatter"):
        share = status["chatter"] / sum(status["decisions"].values())
        yield f"chatter: {counted(status['chatter'], 'change')} ({share:.0%}) only undid the change one sample before"


def status_lines(status: Fields) -> list[str]:
    covered = f"{status['covered'] / status['windows']:.1%}" if status["windows"] else "none"
    coverage = f"; {covered} of {status['windows']:,} full windows are inside an anchor" if status["decisions"] else ""
    return [
        f"{counted(status['samples'], 'sample')} from {counted(status['streams'], 'stream')}, "
        f"{status['rejected']:,} rejected{coverage}",
        *_count_lines(status),
        *drift_status_lines(status["drift"]),
    ]
