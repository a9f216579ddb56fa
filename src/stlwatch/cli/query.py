"""stlwatch query"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from stlwatch.cli.common import event_formats
from stlwatch.cli.common.printing import explanation_lines, say, say_json
from stlwatch.cli.common.query_targets import Folders, Sources, Urls, from_each, opened
from stlwatch.errors import InputError, StlwatchError, UnavailableError
from stlwatch.times import parse_time

if TYPE_CHECKING:
    from stlwatch.monitor.query.sources import Fields, Reader, Source

POLL_SECONDS = 0.25
IDS_REMEMBERED = 1_000_000

Time = Annotated[str | None, Option(metavar="TIME", help="In the samples' time: seconds, or an ISO 8601 date.")]
Cursor = Annotated[
    int | None, Option(metavar="CURSOR", min=0, max=2**62, help="Of one source. --after runs oldest first, from 0.")
]


def query(
    source: Sources = None,
    url: Urls = None,
    state: Folders = None,
    kind: Annotated[
        str | None, Option("--type", help="Only events of this type, such as explanation or drift.")
    ] = None,
    stream: Annotated[str | None, Option(help="Only this stream's events.")] = None,
    decision: Annotated[str | None, Option(help="Only events of this decision.")] = None,
    since: Time = None,
    until: Time = None,
    before: Cursor = None,
    after: Cursor = None,
    limit: Annotated[int, Option(min=1, max=10_000_000, help="How many.")] = 20,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on printing new events, oldest first.")] = False,
    explain: Annotated[str | None, Option(metavar="ID", help="Instead, explain this decision.")] = None,
    attribute: Annotated[
        str | None, Option(metavar="METHOD", help="With --explain: weights, as by shap or lime.")
    ] = None,
    score: Annotated[str | None, Option(metavar="RULE", help="Instead, score this rule for --decision.")] = None,
    previous: Annotated[str | None, Option(help="With --score: only after this decision.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON; with --follow, JSON Lines.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Show recent events and explanations, newest first."""
    for is_wrong, problem in (
        (as_csv and (as_json or explain or score), "--csv goes with none of --json, --explain and --score"),
        (sum(map(bool, (follow, explain, score))) > 1, "give one of --follow, --explain and --score"),
        (score and not decision, "--score needs the --decision that the rule should imply"),
        (attribute and not explain, "--attribute needs --explain and a decision's id"),
        (previous and not score, "--previous goes with --score"),
        (follow and before is not None, "--follow runs forward, so it takes --after, not --before"),
    ):
        if is_wrong:
            raise InputError(problem)
    wanted: dict[str, object] = {"type": kind, "stream": stream, "decision": decision, "before": before, "after": after}
    wanted |= {"since": parse_time(since), "until": parse_time(until)}
    with opened(source, url, state) as sources:
        if explain or score:
            answer, lines = _answer(sources, explain, attribute, (score or "", decision or "", previous))
            say_json(answer) if as_json else say(*lines)
            return
        if len(sources) > 1 and (before, after) != (None, None):
            raise InputError("a cursor belongs to one source; across several, use --since and --until")
        from stlwatch.monitor.query.sources import Reader, merged

        readers = from_each(sources, lambda each: Reader(each, wanted, limit))
        events: Iterable[Fields] = merged(readers, newest_first=after is None)
        events = _once_each(events) if len(sources) > 1 else events
        events, measured = islice(events, None if follow and after is not None else limit), min(limit, 1000)
        if follow:
            queue = list(events)[::-1] if after is None else list(islice(events, measured))
            events, measured = _once_each(chain(queue, events, _followed(readers))), min(measured, len(queue))
        with suppress(KeyboardInterrupt) if follow else ExitStack():
            if as_csv:
                event_formats.as_csv(events, kind)
            elif as_json:
                (event_formats.as_json_lines if follow else event_formats.as_json_list)(events)
            else:
                event_formats.as_table(events, measured)
        if len(readers) < len(sources):
            raise Exit(1)
        if len(sources) == 1 and not (follow or as_json or as_csv) and limit <= 1000:
            _say_cursor(readers[0], forward=after is not None)


def _once_each(events: Iterable["Fields"]) -> Iterator["Fields"]:
    recent: set[str] = set()
    older: set[str] = set()
    for event in events:
        if event["id"] not in recent and event["id"] not in older:
            recent.add(event["id"])
            yield event
        if len(recent) == IDS_REMEMBERED:
            recent, older = set(), recent


def _followed(readers: Sequence["Reader"]) -> Iterator["Fields"]:
    """It outlasts a service's restart."""
    silent = set()
    while True:
        for reader in readers:
            try:
                yield from reader.newer()
                silent.discard(reader)
            except UnavailableError:
                if reader not in silent:
                    say(f"stlwatch: {reader.source.name} does not answer; still trying", to_error=True)
                silent.add(reader)
        time.sleep(POLL_SECONDS)


def _say_cursor(reader: "Reader", forward: bool) -> None:
    if forward or reader.before:
        say(f"next: --after {reader.after}" if forward else f"older: --before {reader.before}", to_error=True)


def _answer(
    sources: Sequence["Source"], decision_id: str | None, method: str | None, rule: tuple[str, str, str | None]
) -> tuple["Fields", list[str]]:
    """From the first source that can give it."""
    problems = []
    for source in sources:
        try:
            if not decision_id:
                scored = source.score(*rule)
                return scored, [scored["summary"], scored["formula"]]
            explanation = source.explain(decision_id)
            if not method:
                return explanation, explanation_lines(explanation)
            weights = source.attribute(decision_id, method)
            return explanation | {"attribution": weights}, [*explanation_lines(explanation), *_weight_lines(weights)]
        except StlwatchError as error:
            problems.append(str(error))
    raise InputError("; ".join(dict.fromkeys(problems)))


def _weight_lines(weights: "Fields") -> Iterator[str]:
    width, rows = max(map(len, [*weights["signals"], "samples ago"])), weights["values"]
    yield weights["note"]
    yield "samples ago".ljust(width) + "".join(f"{ago:>11}" for ago in reversed(range(len(rows))))
    for name, *values in zip(weights["signals"], *rows, strict=True):
        yield name.ljust(width) + "".join(f"{value:>11.3g}" for value in values)
