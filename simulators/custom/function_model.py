"""A Python function as a system's model."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.signals import Floats
from stlwatch.simulators.custom.derived import Derivation
from stlwatch.simulators.custom.function_probes import ShapeError, probe_function, quietly
from stlwatch.simulators.custom.function_state import StateLayout
from stlwatch.simulators.custom.model_inputs import ModelInputs
from stlwatch.simulators.custom.model_outputs import Picker, check_width, finite
from stlwatch.simulators.custom.predictor import Predictor, Recurrence
from stlwatch.simulators.custom.spec import InputEntry, ModelEntry, SystemFile, position_of

ONE_ROW_ADVICE = "a function that takes one row at a time needs batched = false"


def function_predictor(
    described: SystemFile, entry: ModelEntry, function: Callable[..., Any], derive: Derivation | None
) -> Predictor:
    only_input = {"": InputEntry(signals=entry.signals or list(described.signals))}
    model_inputs = ModelInputs.of(described, entry, entry.inputs or only_input, derive)
    blocks = [model_inputs(windows) for windows in model_inputs.made_up(few=not entry.batched)]
    caller = FunctionCaller(entry, function, list(described.outputs))
    recurrence = caller.recurrence(blocks)
    run = recurrence.from_start if recurrence else caller.run
    if not (probed := probe_function(run, blocks)) and entry.batched and not recurrence:
        caller.check_takes_batches(blocks[0])
    if described.outputs and probed:
        check_width(probed[0], list(described.outputs))
    if not described.is_picked:
        return Predictor(model_inputs, None, run, None, recurrence)
    picker = Picker(entry, described.decision_names)
    if probed:
        picker.check(np.concatenate(probed), whole=probed[-1] if model_inputs.keeps_whole_numbers else None)
    has_scores = not (picker.takes_labels(probed[0]) if probed else entry.pick == "label")
    return Predictor(model_inputs, picker, run, run if has_scores else None, recurrence)


def takes_state(function: Callable[..., Any], keywords: Collection[str] = ()) -> bool:
    """Whether it needs one argument more than the rows, which come as these `keywords` if there are any."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    needed = [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    return bool(needed) and needed[0] not in keywords if keywords else len(needed) == 2


class FunctionCaller:
    def __init__(self, entry: ModelEntry, function: Callable[..., Any], outputs: Sequence[str] = ()) -> None:
        """`outputs` are the names of the system's continuous outputs."""
        self._entry, self._function, self._outputs = entry, function, outputs

    def run(self, inputs: list[Floats]) -> np.ndarray:
        """For a function without state."""
        if not self._entry.batched:
            return np.array([self._row(self._call(row)) for row in zip(*inputs, strict=True)])
        try:
            return self._rows(self._call(inputs), len(inputs[0]))
        except ModelError as error:
            if self._takes_one_row(inputs):
                raise ModelError(f"{error}; {ONE_ROW_ADVICE}") from error
            raise

    def check_takes_batches(self, inputs: list[Floats]) -> None:
        """For a function that fails on all made-up rows. If it takes each of these alone, they are not at fault."""
        with quietly():
            if all(self._takes_one_row([rows[at:] for rows in inputs]) for at in range(len(inputs[0]))):
                self.run(inputs)

    def _takes_one_row(self, inputs: list[Floats]) -> bool:
        try:
            return len(self._row(self._call([rows[0] for rows in inputs]))) > 0
        except (ModelError, ValueError):
            return False

    def recurrence(self, blocks: list[list[Floats]]) -> Recurrence | None:
        """If it takes a state. That is zeros at first where its shape is declared, and else None."""
        shapes, batched = self._entry.state_shapes, self._entry.batched
        if shapes is None and not (self._entry.state is True or takes_state(self._function, self._entry.inputs)):
            return None
        layout = self._found_layout(blocks) if shapes is None else StateLayout.declared(shapes)

        def call(inputs: Sequence[Floats], state: Floats) -> tuple[np.ndarray, Floats]:
            """For streams that have all begun, or none of which has."""
            is_new = shapes is None and not state[..., 0].any()
            after, result = self._call_with(None if is_new else layout.unpacked(state), inputs)
            return self._rows(result, len(state)) if batched else self._row(result), layout.packed(
                after, state.shape[:-1]
            )

        def step(inputs: list[Floats], state: Floats) -> tuple[np.ndarray, Floats]:
            if not batched:
                outputs, states = zip(*map(call, zip(*inputs, strict=True), state), strict=True)
                return np.array(outputs), np.array(states)
            begun = state[:, 0] != 0
            if shapes is not None or begun.all() or not begun.any():
                return call(inputs, state)
            groups = [np.flatnonzero(begun), np.flatnonzero(~begun)]
            outputs, states = zip(*(call([each[rows] for each in inputs], state[rows]) for rows in groups), strict=True)
            back = np.concatenate(groups).argsort()
            return np.concatenate(outputs)[back], np.concatenate(states)[back]

        def advance(inputs: list[Floats], state: Floats) -> tuple[np.ndarray, Floats]:
            outputs = []
            for start in range(0, len(inputs[0]), count := len(state)):
                output, state = step([rows[start : start + count] for rows in inputs], finite(state, "a state"))
                outputs.append(output.copy())
            return np.concatenate(outputs), state

        return Recurrence(advance, layout.size, repr((layout.keys, layout.shapes)))

    def _found_layout(self, blocks: list[list[Floats]]) -> StateLayout:
        failure = None
        for inputs in blocks:
            try:
                with quietly():
                    state, _ = self._call_with(
                        None, [rows.copy() if self._entry.batched else rows[0].copy() for rows in inputs]
                    )
                return StateLayout.of(state, self._entry.batched)
            except ModelError as error:
                failure = failure or error
        raise ValueError(
            f"{failure}; a function of (state, rows) gets the state None at a stream's start, or zeros if their "
            "shape is given, as in state = 8"
        )

    def _call(self, inputs: Sequence[Floats], *state: Any) -> Any:
        if self._entry.inputs:
            return self._function(*state, **dict(zip(self._entry.inputs, inputs, strict=True)))
        return self._function(*state, *inputs)

    def _call_with(self, state: Any, inputs: Sequence[Floats]) -> tuple[Any, Any]:
        result = self._call(inputs, state)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ShapeError(f"it takes (state, rows), so it must return (state, outputs), not {type(result).__name__}")
        return result

    def _row(self, result: Any) -> np.ndarray:
        return np.concatenate(self._parts(result), axis=None)

    def _rows(self, result: Any, count: int) -> np.ndarray:
        parts = self._parts(result)
        for part in parts:
            if part.shape[:1] != (count,) and count > 1:
                raise ShapeError(f"it gave shape {part.shape}, not a result for each row; {ONE_ROW_ADVICE}")
        if len(parts) == 1:
            return parts[0].reshape(count, -1)
        return np.concatenate([part.reshape(count, -1) for part in parts], axis=1)

    def _parts(self, result: Any) -> list[np.ndarray]:
        """Of a dictionary by key, or of a tuple by position."""
        if result is None:
            raise ValueError("it returned nothing")
        is_mapping = isinstance(result, Mapping)
        if not (names := self._entry.output or (self._outputs if is_mapping else ())):
            return [np.asarray(each) for each in (result if self._outputs and isinstance(result, tuple) else [result])]
        parts = result if is_mapping else dict(enumerate(result if isinstance(result, tuple) else [result]))
        try:
            return [np.asarray(list(parts.values())[position_of(name, map(str, parts), "output")]) for name in names]
        except ValueError as error:
            raise ShapeError(str(error)) from error
