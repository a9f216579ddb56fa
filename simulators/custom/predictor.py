"""A user's model between its feeds and its pick."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.networks.differentiable import Differentiable
from stlwatch.networks.policy import Branch
from stlwatch.signals import Floats, Ints
from stlwatch.simulators.custom.conditions import Conditions
from stlwatch.simulators.custom.model_inputs import ModelInputs
from stlwatch.simulators.custom.model_outputs import NotFiniteError, Picker, continuous_outputs, finite
from stlwatch.simulators.custom.spec import MAX_STATE, SystemFile
from stlwatch.system import Answers, Model

Run = Callable[[list[Floats]], np.ndarray]
"""From an array per input to one of shape (row, value)."""


@dataclass(frozen=True, slots=True)
class Recurrence:
    """How a model with state is run."""

    advance: Callable[[list[Floats], Floats], tuple[np.ndarray, Floats]]
    """As `Run`, but it also takes and gives each stream's state. The rows are one step of all streams, or more."""
    size: int
    identity: str
    """Differs between models that cannot use each other's states."""

    def __post_init__(self) -> None:
        if self.size > MAX_STATE + 1:
            raise ValueError(f"its state has over {MAX_STATE:,} numbers a stream, which is the limit")

    def from_start(self, inputs: list[Floats]) -> np.ndarray:
        return self.advance(inputs, np.zeros((len(inputs[0]), self.size)))[0]


@dataclass(frozen=True, slots=True)
class Predictor:
    model_inputs: ModelInputs
    picker: Picker | None
    """None if the decisions have conditions, or there are none."""
    run: Run
    run_scores: Run | None
    recurrence: Recurrence | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Per signal, the values that the model's own file says it was made for."""
    branches: Callable[[], list[Branch]] | None = None
    differentiable: Callable[[int, Floats], Differentiable | None] | None = None

    def model(self, place: str, described: SystemFile, conditions: Conditions | None) -> Model:
        """`place` starts its messages."""
        picker, recurrence, names, run_scores = self.picker, self.recurrence, list(described.outputs), self.run_scores

        def guarded(windows: Floats, call: Callable[[list[Floats]], Any]) -> Any:
            inputs = self.model_inputs(windows)
            try:
                return call(inputs)
            except NotFiniteError as error:
                newest = zip(described.signals, windows[error.row, -1].tolist(), strict=False)
                sample = ", ".join(f"{name} = {value:g}" for name, value in newest)
                raise ModelError(f"{place}: the model failed at {sample}: {error}") from error
            except Exception as error:  # onnxruntime's errors share no narrower base.
                shapes = " and ".join(str(each.shape) for each in inputs)
                raise ModelError(f"{place}: the model failed on inputs of shape {shapes}: {error}") from error

        def answer(windows: Floats, state: Floats) -> Answers:
            def call(inputs: list[Floats]) -> Answers:
                output, after = recurrence.advance(inputs, state) if recurrence else (self.run(inputs), state)
                values = continuous_outputs(output, names)
                if picker:
                    decisions = picker.decide(output)
                else:
                    decisions = conditions(windows[:, -1], values) if conditions else np.zeros(len(values), np.int64)
                return Answers(decisions, values, finite(after, "a state") if recurrence else after)

            if not len(windows):
                return Answers(np.empty(0, np.int64), np.empty((0, len(names))), state)
            return guarded(windows, call)

        def decide(windows: Floats, _: Ints) -> Ints:
            return answer(windows, np.zeros((len(windows), recurrence.size if recurrence else 0))).decisions

        def scores(windows: Floats, _: Ints) -> Floats:
            assert picker and run_scores
            if not len(windows):
                return np.empty((0, len(picker.decisions)))
            return guarded(windows, lambda inputs: picker.scores(run_scores(inputs)))

        return Model(
            decide,
            depth=self.model_inputs.depth,
            uses_previous=False,
            scores=scores if picker and run_scores and not recurrence else None,
            reads=self.model_inputs.measured(conditions.reads if conditions else ()),
            branches=self.branches,
            differentiable=self.differentiable,
            answer=answer if names or recurrence else None,
            state_size=recurrence.size if recurrence else 0,
            state_key=hashlib.sha256(recurrence.identity.encode()).hexdigest()[:12] if recurrence else "",
        )
