"""A Python function as a system's model."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.signals import Floats
from stlwatch.simulators.custom.model_inputs import ModelInputs
from stlwatch.simulators.custom.model_outputs import Picker
from stlwatch.simulators.custom.predictor import Predictor, Run
from stlwatch.simulators.custom.spec import InputEntry, ModelEntry, SystemFile, position_of

ONE_ROW_ADVICE = "a function that takes one row at a time needs batched = false"


def function_predictor(
    described: SystemFile, entry: ModelEntry, function: Callable[..., Any], derive: Callable[[Floats], Floats] | None
) -> Predictor:
    only_input = {"": InputEntry(signals=entry.signals or list(described.signals))}
    model_inputs = ModelInputs(
        entry, entry.inputs or only_input, described.names, described.window, derive, described.ranges
    )
    picker = Picker(entry, described.decision_names)
    run = function_runner(entry, function)
    has_scores = entry.pick != "label"
    if entry.pick is None:
        # Only a call shows whether it gives labels. It may refuse made-up rows, and real ones will tell why.
        with suppress(ModelError, ValueError), np.errstate(all="ignore"):
            has_scores = not picker.takes_labels(
                run(model_inputs(np.ones((3, model_inputs.depth, len(described.signals)))))
            )
    return Predictor(model_inputs, picker, run, run if has_scores else None)


def function_runner(entry: ModelEntry, function: Callable[..., Any]) -> Run:
    def call(arrays: Any) -> list[np.ndarray]:
        result = function(**dict(zip(entry.inputs, arrays, strict=True))) if entry.inputs else function(*arrays)
        if result is None:
            raise ValueError("it returned nothing")
        return [np.asarray(_part(result, name)) for name in entry.output] if entry.output else [np.asarray(result)]

    def takes_one_row(inputs: list[Floats]) -> bool:
        try:
            return bool(call([rows[0] for rows in inputs]))
        except (ModelError, ValueError):
            return False

    def run(inputs: list[Floats]) -> np.ndarray:
        count = len(inputs[0])
        if not entry.batched:
            return np.array([np.concatenate(call(row), axis=None) for row in zip(*inputs, strict=True)])
        try:
            parts = call(inputs)
        except ModelError as error:
            advice = f"; {ONE_ROW_ADVICE}" if takes_one_row(inputs) else ""
            raise ModelError(f"{error}{advice}") from error
        for part in parts:
            if part.shape[:1] != (count,) and count > 1:
                raise ValueError(f"it gave shape {part.shape}, not a result for each row; {ONE_ROW_ADVICE}")
        return np.concatenate([part.reshape(count, -1) for part in parts], axis=1)

    return run


def _part(result: Any, name: str) -> Any:
    """Of a dictionary by key, or of a tuple by position."""
    parts = (
        result if isinstance(result, Mapping) else dict(enumerate(result if isinstance(result, tuple) else [result]))
    )
    return list(parts.values())[position_of(name, map(str, parts), "output")]
