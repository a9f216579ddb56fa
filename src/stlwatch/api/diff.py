"""Where two versions of a model decide differently."""

import os
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from stlwatch.api.baseline import Baseline, SystemLike, system_of, validated
from stlwatch.api.diff_lines import diff_lines
from stlwatch.api.lines import escaped
from stlwatch.api.results import Record
from stlwatch.errors import InputError
from stlwatch.explainer.anchors.response import Response
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.provenance import DECISIONS, SAMPLES, array_hash
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.inputs.fields import reading
from stlwatch.monitor.inputs.recordings import Recordings
from stlwatch.monitor.versions.baseline_rules import check_rules, stored_samples
from stlwatch.monitor.versions.beyond import USUAL_MARGIN, look_beyond
from stlwatch.monitor.versions.changes import DIFF_TERMS, find_changes
from stlwatch.monitor.versions.closed_loop import DIFF_FLEET, ClosedLoop, judge_run, with_requirements, with_simulator
from stlwatch.monitor.versions.comparison import Comparison, compare
from stlwatch.monitor.versions.findings import DIFF_LIMITS, diff_findings
from stlwatch.monitor.versions.gates import judge, parse_limits
from stlwatch.monitor.versions.pair import Pair
from stlwatch.simulators.fleet import Fleet, FleetPlan, simulate_fleet
from stlwatch.system import System

MOST_MARGIN = 1000


class Diff(Record):
    """What `stlwatch diff --json` prints. docs/versions.md lists the fields."""

    rate: float
    changes: list[Record]
    beyond_traffic: list[Record]
    passed: bool
    _system: System

    def lines(self) -> list[str]:
        return diff_lines(self, self._system)

    def __repr__(self) -> str:
        return "\n".join(map(escaped, self.lines()))


def diff(
    old: SystemLike,
    new: SystemLike,
    recordings: Any = None,
    *,
    baseline: Baseline | str | os.PathLike[str] | None = None,
    fail_on: str | Sequence[str] = (),
    beyond: float = USUAL_MARGIN,
    columns: Mapping[str, str] | None = None,
    time_format: str | None = None,
    simulate: Mapping[str, float] | None = None,
    **search: float,
) -> Diff:
    """The share of windows that two versions decide differently, and rules for where, in the traffic and beyond it.

    With no recording, the simulator makes the traffic, and `simulate` may set its streams and steps. `baseline` is the
    old version's, whose rules are then checked. `fail_on` has limits, such as "disagreement:1%", and `passed` tells
    whether they were kept. A signal with no declared range is tried `beyond` its recorded one by this share of it.
    `search` are precision, risk, terms, budget and seed.

    >>> from stlwatch import System
    >>> def tank(full):
    ...     return System(signals=["level"], period=1, decisions=["fill", "stop"], model=lambda x: x[:, 0] > full)
    >>> found = diff(tank(2), tank(3), {"level": [step * 0.6180339 % 5 for step in range(5000)]})
    >>> [(change.old, change.new, round(change.share, 1)) for change in found.changes][0]
    ('stop', 'fill', 0.2)
    """
    limits = parse_limits([fail_on] if isinstance(fail_on, str) else fail_on, DIFF_LIMITS)
    settings = validated(SearchSettings, {"terms": DIFF_TERMS} | search)
    if not 0 <= beyond <= MOST_MARGIN:
        raise InputError(f"beyond is {beyond:g}; give a share of the recorded range, from 0 to {MOST_MARGIN}")
    for key in (simulate or {}).keys() - {"streams", "steps"}:
        raise InputError(f'simulate has no key "{key}"; it takes streams and steps')
    plan = validated(FleetPlan, DIFF_FLEET.model_dump() | {"seed": settings.seed, **(simulate or {})})
    given = recordings if recordings is None or isinstance(recordings, Recordings) else Recordings(recordings)
    old, new = system_of(old), system_of(new)
    pair, notes = Pair(old, new), list[str]()
    loaded = None if baseline is None else Baseline.of(old, baseline)
    approved = loaded and loaded.core
    pair.reader = reading(pair.reader, columns, time_format)
    stored = None
    if approved and approved.manifest.samples and pair.reader.signals == old.signals:
        stored = compare(pair, [stored_samples(approved)], [])

    pieces = given.pieces(pair.reader) if given else None
    closed_loop, fleet = _fly(pair, plan, approved.responses if approved else (), notes)
    if given and pieces:
        traffic, source = compare(pair, (batch for batch, _ in pieces), notes), "recording"
        notes += given.notes
    elif fleet:
        traffic, source = compare(pair, [Batch.of_fleet(fleet, with_decisions=True)], notes), "simulator"
    elif stored:
        traffic, source = stored, "baseline"
    else:
        raise InputError(f"{pair.reader.name} has no simulator; give a recording to compare the versions on")
    probe, changes_beyond = look_beyond(pair, traffic, beyond, settings) if pair.can_ask else (None, [])
    fleet_size = plan.model_dump(include={"streams", "steps"}) if fleet else {}
    fields = {
        "old": old.name,
        "new": new.name,
        "source": source,
        "windows": traffic.total,
        "differing": traffic.differing,
        "rate": traffic.differing / traffic.total,
        "changes": find_changes(pair.subject(), traffic, settings, pair.uses_previous),
        "beyond_traffic": changes_beyond,
        "probe": probe,
        "closed_loop": closed_loop,
        "rules": approved and check_rules(pair, approved, [traffic, *([stored] if stored else [])], closed_loop),
        "notes": notes,
        "provenance": {
            "stlwatch": version("stlwatch"),
            **_model_hashes(pair, traffic),
            "data": (given.hashes() if given else {}) | {SAMPLES: array_hash(traffic.windows.windows.series)},
            **({"baseline": loaded.file_hash()} if loaded and loaded.file else {}),
            "settings": settings.model_dump(exclude={"margin"}) | {"beyond": beyond} | fleet_size,
        },
    }
    result = Diff(msgspec.json.decode(msgspec.json.encode(fields)))
    gates = judge(limits, diff_findings(result))
    result.update(gates=msgspec.to_builtins(gates), passed=all(gate.outcome != "failed" for gate in gates))
    result._system = pair.reader
    return result


def _model_hashes(pair: Pair, traffic: Comparison) -> dict[str, dict[str, str]]:
    labels = traffic.windows.decisions
    return {
        "old": {**pair.old.hashes, DECISIONS: array_hash(pair.labels.old(labels))},
        "new": {**pair.new.hashes, DECISIONS: array_hash(pair.labels.new(labels))},
    }


def _fly(
    pair: Pair, plan: FleetPlan, responses: Sequence[Response], notes: list[str]
) -> tuple[ClosedLoop | None, Fleet | None]:
    """Also gives the reader's fleet. A requirement that both have is judged as the old version words it."""
    systems = [with_simulator(pair.old, pair.new), with_simulator(pair.new, pair.old)]
    fleets = [simulate_fleet(system, plan) if system.simulator else None for system in systems]
    readers = fleets[0 if pair.reader.signals == pair.old.signals else 1]
    if not any(fleets):
        return None, None
    systems = [with_requirements(each, {**pair.new.requirements, **pair.old.requirements}) for each in systems]
    if pair.old.all_signals != pair.new.all_signals or pair.old.decisions != pair.new.decisions:
        responses = ()
    old, new = (fleet and judge_run(each, fleet, responses) for each, fleet in zip(systems, fleets, strict=True))
    if not (old and new):
        notes.append("the versions were not flown, since one has no simulator that its own model steers")
        return None, readers
    return ClosedLoop(plan.streams, plan.steps, plan.seed, old, new), readers
