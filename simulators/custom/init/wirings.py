"""The ways in which a trace's signals might feed a model, the plainest first."""

import math
from collections.abc import Iterator
from itertools import chain, combinations, islice, permutations
from typing import Any

from stlwatch.networks.onnx_file import Input
from stlwatch.signals import MAX_SIGNALS, MAX_WINDOW
from stlwatch.simulators.custom.graph_model import signal_named_by
from stlwatch.simulators.custom.model_inputs import ModelInput
from stlwatch.simulators.custom.spec import USUAL_WINDOW, quoted

MOST_ORDERS = 120
Keys = dict[str, Any]
"""Of the [model] table."""


def shapes(inputs: tuple[Input, ...] | None, signals: list[str]) -> list[Keys]:
    """Each has the trace's first signals. A Python function declares no inputs."""
    if inputs is None:
        return [_keys(signals[:MAX_SIGNALS], layout, USUAL_WINDOW) for layout in ("last", "time,signal", "signal,time")]
    if len(inputs) > 1:
        return [_several_inputs(inputs, signals)]
    (entry,) = inputs
    if not (fits := list(_fits(entry, len(signals)))):
        raise ValueError(f"the model takes {entry}, which the trace's signals cannot fill: {quoted(signals)}")
    return [_keys(signals[: len(feed.columns)], feed.layout, feed.samples) for feed in fits]


def orders(keys: Keys, signals: list[str]) -> Iterator[Keys]:
    """The same shape with other signals in the trace's order, and then in other orders."""
    if "signals" not in keys:
        return iter([keys])
    count = len(keys["signals"])
    chosen = dict.fromkeys(islice(chain(combinations(signals, count), permutations(signals, count)), MOST_ORDERS))
    return (keys | {"signals": list(names)} for names in chosen)


def _keys(signals: list[str], layout: str, samples: int) -> Keys:
    return {"signals": signals, "input": layout} | ({} if layout == "last" else {"samples": samples})


def _fits(entry: Input, available: int) -> Iterator[ModelInput]:
    """Those with the most signals first. A flat input is read as one signal's window only if there is no other."""
    fixed = [length for length in entry.shape or () if length and length > 1]
    is_flat = entry.shape is not None and len(fixed) == 1 and None not in entry.shape[1:]
    for width in range(min(available, MAX_SIGNALS), 0, -1):
        if width == 1 and is_flat and 1 < available < fixed[0]:
            continue
        lengths = [math.prod(fixed) // width, *fixed, USUAL_WINDOW]
        model_inputs = [ModelInput(list(range(width)), "last", 1)]
        model_inputs += [
            ModelInput(list(range(width)), layout, samples)
            for samples in dict.fromkeys(lengths)
            for layout in ("time,signal", "signal,time")[: 1 + (width > 1)]
            if 1 < samples <= MAX_WINDOW
        ]
        slots = [(feed, slot) for feed in model_inputs if (slot := entry.slot(feed.shape))]
        # A file with no batch axis is rare, and a free axis after the batch is likely time.
        has_free_time = None in (entry.shape or ())[1:-1]
        slots.sort(key=lambda pair: (pair[1].batch_axis is None, has_free_time and pair[0].layout == "last"))
        yield from (feed for feed, _ in slots)


def _several_inputs(inputs: tuple[Input, ...], signals: list[str]) -> Keys:
    """An input takes the signal that it is named after. The others take the remaining signals in turn."""
    named = {entry.name: signal_named_by(entry.name, signals) for entry in inputs}
    left, entries, samples = [signal for signal in signals if signal not in named.values()], {}, 1
    for position, entry in enumerate(inputs):
        later = sum(named[each.name] is None for each in inputs[position + 1 :])
        offered = [own] if (own := named[entry.name]) else left[: max(0, len(left) - later)]
        if (feed := next(_fits(entry, len(offered)), None)) is None:
            raise ValueError(f"none of the trace's signals is left to fill the model's input {entry}")
        taken, samples = offered[: len(feed.columns)], max(samples, feed.samples)
        entries[entry.name] = {"signals": taken, "input": feed.layout}
        left = [signal for signal in left if signal not in taken]
    return {"inputs": entries} | ({"samples": samples} if samples > 1 else {})
