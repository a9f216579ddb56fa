"""The recurrent inputs of an ONNX model, as one row of numbers for each stream."""

import hashlib
import re
from collections.abc import Mapping
from itertools import accumulate, pairwise

import numpy as np

from stlwatch.networks.batching import Outputs, Runner
from stlwatch.networks.onnx_file import Export, Input, Slot
from stlwatch.signals import Floats
from stlwatch.simulators.custom.predictor import Recurrence
from stlwatch.simulators.custom.spec import position_of


def fed_back_outputs(export: Export, state: Mapping[str, str]) -> dict[str, str]:
    """By recurrent input, the output that it gets. Both are named and ordered as in the file."""
    names = [entry.name for entry in export.inputs]
    pairs = sorted(
        (position_of(name, names, "input"), position_of(output, export.outputs, "output"))
        for name, output in state.items()
    )
    if not len({at for at, _ in pairs}) == len({at for _, at in pairs}) == len(pairs):
        raise ValueError("state: each input needs an output of its own")
    return {names[source]: export.outputs[output] for source, output in pairs}


def likely_state(export: Export) -> dict[str, str]:
    """Each input but the first with an output of its shape. Names such as h_in and h_out pair first, and else order."""
    outputs = {entry.name: entry.type.tensor_type.shape.dim for entry in export.model.graph.output}
    shapes = {name: tuple(axis.dim_value or None for axis in outputs[name]) for name in export.outputs}
    pairs: dict[str, str] = {}
    for entry in reversed(export.inputs[1:]):
        free = [name for name in reversed(shapes) if name not in pairs.values() and _alike(entry.shape, shapes[name])]
        if free and len(shapes) > len(pairs) + 1:
            pairs[entry.name] = next((name for name in free if _stem(name) == _stem(entry.name)), free[0])
    return dict(reversed(pairs.items()))


def _alike(one: tuple[int | None, ...] | None, other: tuple[int | None, ...]) -> bool:
    return (
        one is not None
        and len(one) == len(other)
        and all(None in pair or pair[0] == pair[1] for pair in zip(one, other, strict=True))
    )


def _stem(name: str) -> str:
    return re.sub(r"in(put)?|out(put)?|next|new|prev|[\W_]|[0n]$", "", name.casefold())


def state_slot(entry: Input, rows: int) -> Slot:
    if slot := entry.state_slot(rows):
        return slot
    raise ValueError(f"its state {entry} has no fixed size; export it with only the batch axis free")


def joined(outputs: Outputs, names: list[str]) -> np.ndarray:
    return outputs[names[0]] if len(names) == 1 else np.concatenate([outputs[name] for name in names], axis=1)


def graph_recurrence(export: Export, runner: Runner, fed_back: Mapping[str, str], deciding: list[str]) -> Recurrence:
    sizes = [runner.probed[output].shape[1] for output in fed_back.values()]
    parts = dict(zip(fed_back, (slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))), strict=True))
    order = [parts.get(entry.name) for entry in export.inputs]

    def advance(inputs: list[Floats], state: Floats) -> tuple[np.ndarray, Floats]:
        signals = iter(inputs)
        outputs, after = runner.in_turn([next(signals) if part is None else state[:, part] for part in order], deciding)
        return joined(outputs, deciding), np.concatenate(after, axis=1, dtype=np.float64)

    weights = hashlib.sha256(export.model.graph.SerializeToString(deterministic=True)).hexdigest()
    return Recurrence(advance, sum(sizes), f"{weights} {fed_back}")
