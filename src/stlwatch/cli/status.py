"""stlwatch status"""

from collections.abc import Iterator
from typing import Any

from typer import Exit

from stlwatch.cli.common import options
from stlwatch.cli.common.printing import counted, say, say_json, status_lines
from stlwatch.cli.common.query_targets import Folders, Sources, Urls, from_each, opened
from stlwatch.errors import InputError
from stlwatch.monitor.query.precision import is_imprecise


def status(source: Sources = None, url: Urls = None, state: Folders = None, as_json: options.AsJson = False) -> None:
    """Show whether there is drift, and how often each anchor is right on live data."""
    from stlwatch.monitor.query.sources import merged_status

    with opened(source, url, state) as sources:
        found = dict(from_each(sources, lambda each: (each.name, each.status())))
    if len(systems := {each["system"] for each in found.values()}) > 1:
        raise InputError(f"these sources watch different systems ({', '.join(sorted(systems))}); ask for each apart")
    now = next(iter(found.values()))
    if len(sources) > 1:
        now = merged_status(list(found.values()))
        now["sources"] = {
            name: {"state": each["drift"]["state"], "samples": each["samples"]} for name, each in found.items()
        }
    say_json(now) if as_json else say(*_status_table(now))
    if len(found) < len(sources):
        raise Exit(1)


def _status_table(now: dict[str, Any]) -> Iterator[str]:
    from stlwatch.explainer.anchors.explanation import floor_percent, percent
    from stlwatch.explainer.anchors.wording import KIND_WORDS

    certificate, anchors, imprecise = now["certificate"], now["anchors"], 0
    width = max([len("decision"), *(len(anchor["decision"]) for anchor in anchors)]) + 2
    if now["decisions"]:
        yield f"{'anchor':14}{'decision':{width}}{'tells':19}{'certified':>10}{'live':>8}{'windows':>12}  state"
    for anchor in anchors:
        live = "-" if anchor["live_precision"] is None else percent(anchor["live_precision"])
        state = "provisional" if anchor["provisional"] else certificate["anchors"][anchor["id"]]
        if is_imprecise(anchor["live_precision"], anchor["live_matches"], anchor["precision_lower"]):
            # Trust says only that its inputs are familiar.
            state, imprecise = "IMPRECISE" + ("" if state == "trusted" else f", {state}"), imprecise + 1
        yield (
            f"{anchor['id']:14}{anchor['decision']:{width}}{KIND_WORDS[anchor['kind']]:19}"
            f"{floor_percent(anchor['precision_lower']):>10}{live:>8}{anchor['live_matches']:>12,}  {state}"
        )
    for rule in now.get("responses", ()):
        live = "-" if rule["live_precision"] is None else percent(rule["live_precision"])
        is_poor = is_imprecise(rule["live_precision"], rule["live_matches"], rule["precision_lower"])
        yield (
            f"{rule['id']:14}{rule['decision']:{width}}{'what follows':19}{floor_percent(rule['precision_lower']):>10}"
            f"{live:>8}{rule['live_matches']:>12,}  {'IMPRECISE' if is_poor else 'response rule'}"
        )
    if imprecise:
        yield f"imprecise: {counted(imprecise, 'anchor')}, with a live precision clearly below the certificate"
    suspect = sum(region["state"] == "suspect" for region in certificate["regions"])
    regions = (
        f"{suspect} of {len(certificate['regions'])} suspect, {len(certificate['provisional_regions'])} provisional"
    )
    yield f"regions: {'uncalibrated; ' + certificate['lacking'] if certificate['lacking'] else regions}"
    yield from status_lines(now)
    for name, each in now.get("sources", {}).items():
        yield f"{name}: {each['state']}, {each['samples']:,} samples"
