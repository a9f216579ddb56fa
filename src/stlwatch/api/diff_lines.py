"""A diff as lines of text."""

from collections.abc import Iterator, Sequence

from stlwatch.api.lines import Fields, counted
from stlwatch.explainer.anchors.wording import describe_premise, floor_percent, percent
from stlwatch.monitor.core.baseline.provenance import provenance_lines
from stlwatch.monitor.versions.gates import gate_lines
from stlwatch.monitor.versions.pair import NO_ANSWER
from stlwatch.system import System

SHOWN_CHANGES = 5
SHOWN_RULES = 8
SHOWN_SIGNALS = 12
LEAST_DESCRIBED = 0.05
SOURCES = {"recording": "recorded", "simulator": "simulated", "baseline": "stored"}


def diff_lines(diff: Fields, system: System) -> list[str]:
    names = f"{diff['old']} (old) and {diff['new']} (new)" if diff["old"] != diff["new"] else "The two versions"
    windows = counted(diff["windows"], f"{SOURCES[diff['source']]} window")
    head = f"{names} decide alike on all {windows}."
    if diff["differing"]:
        head = f"{names} decide {percent(diff['rate'])} of {windows} differently ({diff['differing']:,})."
    parts = [
        [head, *change_lines(diff["changes"], system, "windows")],
        [*_beyond_lines(diff, system)],
        [*_rule_lines(diff["rules"], system)] if diff["rules"] else [],
        [*_closed_loop_lines(diff["closed_loop"])] if diff["closed_loop"] else [],
        [f"note: {note}" for note in diff["notes"]],
        provenance_lines(diff["provenance"]),
        gate_lines(diff["gates"]),
    ]
    return [line for part in parts if part for line in ("", *part)][1:]


def change_lines(changes: Sequence[Fields], system: System, noun: str) -> Iterator[str]:
    """Grouped by change of decision, the commonest first."""
    grouped: dict[tuple[str, str], list[Fields]] = {}
    for entry in changes:
        grouped.setdefault((entry["old"], entry["new"]), []).append(entry)
    shares = {key: sum(entry["share"] for entry in entries) for key, entries in grouped.items()}
    ranked = sorted(shares, key=lambda key: -shares[key])
    for old, new in ranked[:SHOWN_CHANGES]:
        yield f"  {_instead(old, new)}: {percent(shares[old, new])} of the {noun}"
        entries = sorted(grouped[old, new], key=lambda entry: entry["formula"] is None)
        for entry in entries:
            yield from (f"    {line}" for line in _entry_lines(entry, system, is_alone=len(entries) == 1))
        yield from (f"    for example {_example(example)}" for example in entries[0]["examples"][:1])
    if rest := [f"{_instead(*key)} ({percent(shares[key])})" for key in ranked[SHOWN_CHANGES:]]:
        more = f", and {len(rest) - SHOWN_CHANGES} more" * (len(rest) > SHOWN_CHANGES)
        yield f"  rarer: {', '.join(rest[:SHOWN_CHANGES])}{more}"


def _instead(old: str, new: str) -> str:
    return f"{new} instead of {old}".replace(NO_ANSWER, "a failure of the model")


def _entry_lines(entry: Fields, system: System, is_alone: bool) -> Iterator[str]:
    part, mostly = percent(entry["share_of_change"]), entry["mostly"]
    if entry["formula"] is not None:
        precision = f"{percent(entry['precision'])} (at least {floor_percent(entry['precision_lower'])})"
        yield f"after {entry['previous']}, " * (entry["previous"] is not None) + _premise(entry["formula"], system)
        yield f"  covers {part} of them, with a precision of {precision}"
        return
    head = "no rule could be certified" if is_alone else f"no rule covers the other {part}"
    if mostly and entry["share_of_change"] >= LEAST_DESCRIBED:
        place = describe_premise(mostly["formula"], None, system.all_signals)
        yield f"{head}, but {percent(mostly['holds'])} of them lie where {place}"
        yield f"  there, {percent(mostly['rate'])} of what was {entry['old']} is {entry['new']}"
    else:
        yield head + ", and they lie in no one place" * (is_alone and len(entry["examples"]) > 2)


def _premise(formula: str, system: System) -> str:
    return "always" if formula == "true" else f"when {describe_premise(formula, None, system.all_signals)}"


def _values(signals: Fields) -> str:
    return _some([f"{name} {value:.6g}" for name, value in signals.items()])


def _some(parts: list[str]) -> str:
    return ", ".join(parts[:SHOWN_SIGNALS] + ["..."] * (len(parts) > SHOWN_SIGNALS))


def _example(example: Fields) -> str:
    place = "" if example["stream"] is None else f"[{example['stream']} t={example['time']:.15g}] "
    return place + _values(example["signals"]) + (f", after {example['previous']}" if example["previous"] else "")


def _beyond_lines(diff: Fields, system: System) -> Iterator[str]:
    if not (probe := diff["probe"]):
        yield "Nothing was tried beyond the traffic: a model with state, or a recorded one, needs whole runs."
        return
    draws = counted(probe["draws"], "drawn input")
    if probe["differing"]:
        share = percent(probe["rate"])
        yield f"Beyond the traffic, they decide {share} of {draws} differently ({probe['differing']:,})."
    else:
        yield f"Beyond the traffic, no {'further ' * bool(diff['differing'])}difference was found on {draws}."
    yield from change_lines(diff["beyond_traffic"], system, "draws")
    sources = {
        "declared": "as declared",
        "margin": f"as recorded, and {100 * probe['margin']:g} % more on each side",
        "recorded": "as recorded",
    }
    for source, words in sources.items():
        ranges = [(name, own) for name, own in probe["ranges"].items() if own["source"] == source]
        if shown := [f"{name} {own['low']:.5g} to {own['high']:.5g}" for name, own in ranges]:
            yield f"  ranges, {words}: {_some(shown)}"


def _rule_lines(rules: Fields, system: System) -> Iterator[str]:
    lost, total = rules["lost"], counted(rules["checked"], "checked rule")
    head = f"no longer meets {len(lost)} of the baseline's {total}" if lost else f"meets the baseline's {total}"
    proved = "" if rules["proved_before"] is None else f" Of all, {rules['proved_before']} had been proved."
    yield f"The new version {head}.{proved}"
    for rule in sorted(lost, key=lambda rule: rule["proof"] != "refuted")[:SHOWN_RULES]:
        yield f"  {rule['id']}  {_promise(rule, system)} {_premise(rule['formula'], system)}"
        if own := rule["precision"]:
            windows = counted(own["windows"], "window")
            yield f"    its precision fell from {percent(own['old'])} to {percent(own['new'])}, on {windows}"
        if example := rule["counter_example"]:
            after = f" after {example['previous']}" if example["previous"] else ""
            values = _values(example["window"][-1])
            yield f"    proved before, and refuted now: it decides {example['decision']}{after} at {values}"
        elif rule["proof"] not in (None, "proved"):
            yield "    proved before, and now neither proved nor refuted"
    if len(lost) > SHOWN_RULES:
        yield f"  and {len(lost) - SHOWN_RULES} more, which --json lists"


def _promise(rule: Fields, system: System) -> str:
    previous, decision = rule["previous"], rule["decision"]
    if rule["within"]:
        return f"it goes from {previous} to {decision} within {rule['within'] * system.period:g} s"
    if previous is None:
        return f"the decision is {decision}"
    return f"it stays {decision}" if previous == decision else f"it changes from {previous} to {decision}"


def _closed_loop_lines(loop: Fields) -> Iterator[str]:
    old, new = loop["old"], loop["new"]
    yield f"Each ran {counted(loop['streams'], 'stream')} of {counted(loop['steps'], 'step')}, on the same seeds:"
    rows = [
        (f'violations of "{name}"', old["violations"].get(name), new["violations"].get(name))
        for name in {**old["violations"], **new["violations"]}
    ]
    rows += [("changes of decision", old["firings"], new["firings"])]
    rows += [("reversals (changes undone at once)", old["reversals"], new["reversals"])]
    width = max(len(row[0]) for row in rows)
    yield f"  {'':{width}}{'old':>10}{'new':>10}"
    for title, *counts in rows:
        yield f"  {title:{width}}" + "".join(f"{'-' if count is None else f'{count:,}':>10}" for count in counts)
