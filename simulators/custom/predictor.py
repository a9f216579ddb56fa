"""A user's model between its feeds and its pick."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from stlwatch.errors import ModelError
from stlwatch.signals import Floats, Ints
from stlwatch.simulators.custom.model_inputs import ModelInputs
from stlwatch.simulators.custom.model_outputs import NoScoreError, Picker
from stlwatch.system import Model

Run = Callable[[list[Floats]], np.ndarray]
"""From an array per input to one of shape (row, value)."""


@dataclass(frozen=True, slots=True)
class Predictor:
    model_inputs: ModelInputs
    picker: Picker
    run: Run
    run_scores: Run | None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Per signal, the values that the model's own file says it was made for."""

    def model(self, path: Path, signals: list[str], decisions: int) -> Model:
        def guarded(run: Run, pick: Callable[[np.ndarray], Any], nothing: np.ndarray) -> Callable[[Floats, Ints], Any]:
            def call(windows: Floats, _: Ints) -> Any:
                if not len(windows):
                    return nothing
                inputs = self.model_inputs(windows)
                try:
                    return pick(run(inputs))
                except NoScoreError as error:
                    newest = zip(signals, windows[error.row, -1].tolist(), strict=True)
                    sample = ", ".join(f"{name} = {value:g}" for name, value in newest)
                    raise ModelError(f"{path}: the model failed at {sample}: {error}") from error
                except Exception as error:  # onnxruntime's errors share no narrower base.
                    shapes = " and ".join(str(each.shape) for each in inputs)
                    raise ModelError(f"{path}: the model failed on inputs of shape {shapes}: {error}") from error

            return call

        decide = guarded(self.run, self.picker.decide, np.empty(0, np.int64))
        scores = guarded(self.run_scores, self.picker.scores, np.empty((0, decisions))) if self.run_scores else None
        return Model(decide, depth=self.model_inputs.depth, uses_previous=False, scores=scores)
