"""The text of a starting file."""

import textwrap
from collections.abc import Sequence

import tomlkit

from stlwatch.simulators.custom.init.sample import Sample
from stlwatch.simulators.custom.init.wirings import Keys
from stlwatch.simulators.custom.spec import USUAL_WINDOW

COMMENTS = {
    "period": "seconds between samples",
    "window": "samples that are judged together",
    "decisions": "a stream starts from the first",
    "input": '"last" is one sample; "time,signal" and "signal,time" are windows',
    "state": "each input gets that output of the previous call",
    "samples": "how many the model reads",
    "mean": "the model gets (x - mean) / scale",
    "pick": '"max" or "min" of the scores, "label" or "threshold"',
    "labels": "the model's label, or its score's position, for each decision",
}


def starting_text(
    sample: Sample, decisions: list[str], model: Keys, signals: list[str], reading: Keys, notes: Sequence[str]
) -> str:
    """`signals` are the system's, in order. `model` and `reading` are the tables [model] and [input], or empty."""
    units = {signal.name: signal.unit for signal in sample.signals}
    head: Keys = {"period": sample.period, "window": max(USUAL_WINDOW, model.get("samples", 1))}
    head |= {"decisions": decisions} if decisions else {}
    lines = ["# A starting file from `stlwatch init`; docs/systems.md describes every key.", "#"]
    for note in notes:
        printable = "".join(character if character.isprintable() else " " for character in note)
        lines += textwrap.wrap(printable, 116, initial_indent="# - ", subsequent_indent="#   ", break_on_hyphens=False)
    lines += ["", *_lines(head), "", "[signals]  # each with its unit" + ", in the model's order" * bool(model)]
    lines += [_line(name, units[name]) for name in signals]
    lines += [f"# {_line(name, unit)}" for name, unit in units.items() if name not in signals]
    if reading:
        lines += ["", "[input]  # how the trace is read", *_lines(reading)]
    if model:
        keys = {key: value for key, value in model.items() if key not in ("signals", "inputs")}
        lines += ["", "[model]", *_lines(keys)]
        if "mean" not in model and "nnet" not in model:
            lines += ["# If it was trained on scaled inputs, give that scaling. The trace's own would be:"]
            lines += [f"# {_line(*pair)}" for pair in sample.standardised(signals).items()]
        if "inputs" in model:
            lines += ["", "[model.inputs]", *(_line(*pair) for pair in model["inputs"].items())]
        if model["pick"] == "threshold":
            lines += ["", "# Name the value itself, with its unit, and requirements and drift will see it."]
            lines += ["# [outputs]", '# output = ""']
        example = {"signals": dict.fromkeys(signals, 0), "decision": decisions[0]}
        lines += ["", "# A case that you know, from the training code. It is checked at every start.", "# [[examples]]"]
        lines += [f"# {_line(*pair)}" for pair in example.items()]
    lines += ["", "# What should hold at every sample; docs/requirements.md has the language.", "# [requirements]"]
    return "\n".join([*lines, f"# {_line('within_limit', _limit(sample, signals[0]))}", ""])


def _limit(sample: Sample, signal: str) -> str:
    """An example of a requirement."""
    highest = sample.values[:, [each.name for each in sample.signals].index(signal)].max()
    return f"{signal if signal.isidentifier() else repr(signal)} < {highest + abs(highest) / 4 or 1:.2g}"


def _lines(table: Keys) -> list[str]:
    return [
        f"{_line(key, value):<28}  # {COMMENTS[key]}" if key in COMMENTS else _line(key, value)
        for key, value in table.items()
    ]


def _line(key: str, value: object) -> str:
    return f"{tomlkit.key(key).as_string()} = {_text(value)}"


def _text(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_line(*pair) for pair in value.items()) + " }"
    return tomlkit.item(value).as_string()
