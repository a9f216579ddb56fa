"""stlwatch query, and stlwatch status"""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stlwatch.cli import options
from stlwatch.cli.printing import event_lines, say, say_json, status_lines
from stlwatch.errors import InputError

Source = Annotated[str | None, Argument(metavar="[SOURCE]", help="A service's address, or a state folder.")]
Url = Annotated[str | None, Option(help=f"A service's address. [http://127.0.0.1:{options.DEFAULT_PORT}]")]


def _located(source: str | None, url: str | None, state: Path | None) -> str | Path:
    named = [place for place in (source, url, state) if place is not None]
    if len(named) > 1:
        raise InputError("give one source: a service's address, or a state folder")
    if source and (Path(source).exists() or ":" not in source):
        return Path(source)
    return named[0] if named else f"http://127.0.0.1:{options.DEFAULT_PORT}"


def query(
    source: Source = None,
    url: Url = None,
    state: options.StateFolder = None,
    kind: Annotated[
        str | None, Option("--type", help="Only events of this type, such as explanation or drift.")
    ] = None,
    stream: Annotated[str | None, Option(help="Only this stream's events.")] = None,
    limit: Annotated[int, Option(min=1, max=10_000_000, help="How many; a service gives at most 1,000.")] = 20,
    as_json: options.AsJson = False,
) -> None:
    """Show recent events and explanations, newest first."""
    place = _located(source, url, state)
    if isinstance(place, Path):
        from stlwatch.monitor.adapters.journal import Journal
        from stlwatch.monitor.adapters.pages import EventFilter

        with closing(Journal(place)) as journal:
            events = journal.page(EventFilter(type=kind, stream=stream, limit=limit)).events()
    else:
        from stlwatch.monitor.web.client import fetch

        events = fetch(place, "/api/events", type=kind, stream=stream, limit=limit)
    if as_json:
        say_json(events)
    else:
        say(*[line for event in events for line in event_lines(event)] or ["no events"])


def status(
    source: Source = None, url: Url = None, state: options.StateFolder = None, as_json: options.AsJson = False
) -> None:
    """Show drift, live precision and what is still trusted."""
    from stlwatch.explainer.anchors.wording import KIND_WORDS

    place = _located(source, url, state)
    if isinstance(place, Path):
        from stlwatch.monitor.state import stored_engine

        engine = stored_engine(place)
        now, certificate = engine.status().model_dump(), engine.trust.certificate().model_dump()
    else:
        from stlwatch.monitor.web.client import fetch

        now, certificate = fetch(place, "/api/status"), fetch(place, "/api/certificate")
    if as_json:
        say_json(now | {"certificate": certificate})
        return
    say(f"{'anchor':14}{'decision':10}{'tells':19}{'certified':>10}{'live':>8}{'windows':>12}  state")
    for anchor in now["anchors"]:
        live = "-" if anchor["live_precision"] is None else f"{anchor['live_precision']:.1%}"
        trust = "provisional" if anchor["provisional"] else certificate["anchors"][anchor["id"]]
        say(
            f"{anchor['id']:14}{anchor['decision']:10}{KIND_WORDS[anchor['kind']]:19}{anchor['precision_lower']:>10.1%}"
            f"{live:>8}{anchor['live_matches']:>12,}  {trust}"
        )
    suspect = sum(region["state"] == "suspect" for region in certificate["regions"])
    regions = (
        f"{suspect} of {len(certificate['regions'])} suspect, {len(certificate['provisional_regions'])} provisional"
    )
    say(
        f"regions: {'uncalibrated; ' + certificate['lacking'] if certificate['lacking'] else regions}",
        *status_lines(now),
    )
