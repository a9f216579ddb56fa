"""Tries a model's possible wirings on a trace. The plainest stands unless the recorded decisions favour another."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from pathlib import Path

import numpy as np

from stlwatch.networks.batching import Outputs, Runner
from stlwatch.networks.onnx_file import read_export
from stlwatch.signals import Floats
from stlwatch.simulators.custom.function_model import FunctionCaller
from stlwatch.simulators.custom.graph_model import slots_of
from stlwatch.simulators.custom.init.readings import Reading, readings
from stlwatch.simulators.custom.init.sample import Sample
from stlwatch.simulators.custom.init.wirings import Keys, orders, shapes
from stlwatch.simulators.custom.model_inputs import ModelInputs
from stlwatch.simulators.custom.spec import InputEntry, ModelEntry
from stlwatch.simulators.custom.user_code import UserCode

GOOD_MATCH = 0.9
"""Below it, a wiring's lead over the plainest may be luck."""
CLEAR_LEAD = 0.03
UNSURE_LEAD = 0.15
"""What another pick needs to replace the plainest one, where neither is a good match."""
MOST_CPU_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Guess:
    keys: Keys
    decisions: list[str]
    match: float


def guess_model(kind: str, source: str, sample: Sample) -> Guess:
    """`kind` is the key of [model] that names the `source`."""
    trials = _Trials(kind, source, sample)
    wirings = iter(trials)
    if not (first := next(wirings, None)):
        raise ValueError(trials.first_failure or "none of its outputs is a label, one value or a score per decision")
    best = plainest = _best(first, UNSURE_LEAD) if sample.can_confirm else first[0]
    deadline = time.process_time() + MOST_CPU_SECONDS
    for guesses in chain([first], wirings):
        if not sample.can_confirm or best.match > 1 - CLEAR_LEAD or time.process_time() > deadline:
            break
        best = _best([best, *guesses], CLEAR_LEAD)
    return best if best.match >= GOOD_MATCH else plainest


def _best(guesses: list[Guess], lead: float) -> Guess:
    return reduce(lambda best, guess: guess if guess.match > best.match + lead else best, guesses)


class _Trials:
    def __init__(self, kind: str, source: str, sample: Sample) -> None:
        self._source, self._sample = {kind: source}, sample
        self._names = [signal.name for signal in sample.signals]
        self._function = UserCode(Path()).function(source) if kind == "python" else None
        self._export = None if kind == "python" else read_export(Path(source), is_nnet=kind == "nnet")
        self.first_failure = ""

    def __iter__(self) -> Iterator[list[Guess]]:
        """Each wiring's readings. Every shape is tried in the trace's order before any is tried in another."""
        forms = shapes(self._export, self._names)
        forms += [{**forms[0], "batched": False}] if self._function else []
        turns = deque(map(self._of_shape, forms))
        while turns:
            turn = turns.popleft()
            if (guesses := next(turn, None)) is not None:
                turns.append(turn)
                yield from [guesses] if guesses else []

    def _of_shape(self, shape: Keys) -> Iterator[list[Guess]]:
        windows, recorded = self._sample.windows(shape.get("samples", 1), balanced=True)
        try:
            if not len(windows):
                raise ValueError(f"the trace has no {windows.shape[1]} usable samples in a row")
            run = self._runner(shape)
            for keys in orders(shape, self._names):
                for scaling in ({}, self._sample.standardised(self._feeds(keys).signals))[
                    : 1 if "nnet" in self._source else 2
                ]:
                    with np.errstate(all="ignore"):
                        outputs = run(self._feeds(keys | scaling)(windows))
                    yield [
                        Guess(keys | scaling | chosen | reading.keys, reading.decisions, reading.match)
                        for chosen, reading in self._readings(outputs, recorded)
                    ]
        except Exception as error:  # onnxruntime's errors share no narrower base.
            self.first_failure = self.first_failure or str(error)

    def _readings(self, outputs: Outputs, recorded: np.ndarray) -> Iterator[tuple[Keys, Reading]]:
        classes, count = self._export.classes if self._export else (), len(self._sample.decisions)
        names = list(outputs)[: 1 if classes else None]
        for name in sorted(names, key=lambda name: count > 1 and outputs[name].shape[1] not in (1, count)):
            for reading in readings(outputs[name], classes, recorded, self._sample.decisions):
                yield {"output": name} if len(names) > 1 else {}, reading

    def _feeds(self, keys: Keys) -> ModelInputs:
        entry = ModelEntry.model_validate(self._source | keys)
        only = self._export.inputs[0].name if self._export else ""
        return ModelInputs(
            entry, entry.inputs or {only: InputEntry(signals=keys["signals"])}, self._names, keys.get("samples", 1)
        )

    def _runner(self, shape: Keys) -> Callable[[list[Floats]], Outputs]:
        if export := self._export:
            runner = Runner(export, slots_of(export, self._feeds(shape)))
            return lambda inputs: runner(inputs, export.outputs)
        assert self._function
        run = FunctionCaller(ModelEntry.model_validate(self._source | shape), self._function).run
        return lambda inputs: {"": run(inputs)}
