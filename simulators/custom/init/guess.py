"""Tries a model's possible wirings on a trace. The plainest stands unless the recorded decisions favour another."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from pathlib import Path

import numpy as np

from stlwatch.networks.batching import Outputs, Runner
from stlwatch.networks.onnx_file import read_export
from stlwatch.signals import Floats, Ints
from stlwatch.simulators.custom.function_model import FunctionCaller, takes_state
from stlwatch.simulators.custom.function_probes import quietly
from stlwatch.simulators.custom.graph_model import random_output_message, signal_named_by, slots_of
from stlwatch.simulators.custom.graph_state import graph_recurrence, likely_state
from stlwatch.simulators.custom.init.readings import Reading, readings
from stlwatch.simulators.custom.init.sample import Sample
from stlwatch.simulators.custom.init.wirings import Keys, orders, shapes
from stlwatch.simulators.custom.model_inputs import ModelInputs
from stlwatch.simulators.custom.model_outputs import may_be_labels
from stlwatch.simulators.custom.predictor import Recurrence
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
    may_be_labels: bool
    """The output was read as scores, though it has only whole numbers."""
    random_outputs: tuple[str, ...] = ()
    """Those that were passed over."""


def guess_model(kind: str, source: str, sample: Sample, pick: str | None = None) -> Guess:
    """`kind` is the key of [model] that names the `source`. Only the given `pick` is tried, if there is one."""
    trials = _Trials(kind, source, sample, pick)
    wirings = iter(trials)
    if not (first := next(wirings, None)):
        wanted = f"suits --pick {pick}" if pick else "is a label, one value or a score per decision"
        raise ValueError(trials.first_failure or f"none of its outputs {wanted}")
    best = plainest = _best(first, UNSURE_LEAD) if sample.can_confirm else first[0]
    deadline = time.process_time() + MOST_CPU_SECONDS
    for guesses in chain([first], wirings):
        if not sample.can_confirm or best.match > 1 - CLEAR_LEAD or time.process_time() > deadline:
            break
        best = _best([best, *guesses], CLEAR_LEAD)
    guess = best if best.match >= GOOD_MATCH else plainest
    if guess.may_be_labels and not pick and not (sample.can_confirm and guess.match >= GOOD_MATCH):
        raise ValueError(
            "it gives several whole numbers a row, which could be scores or labels; if they are scores, give --pick "
            "max or --pick min"
        )
    return replace(guess, random_outputs=trials.random_outputs)


def _best(guesses: list[Guess], lead: float) -> Guess:
    return reduce(lambda best, guess: guess if guess.match > best.match + lead else best, guesses)


class _Trials:
    def __init__(self, kind: str, source: str, sample: Sample, pick: str | None) -> None:
        self._source, self._sample, self._pick = {kind: source}, sample, pick
        self._names = [signal.name for signal in sample.signals]
        self._function = UserCode(Path()).function(source) if kind == "python" else None
        self._export = None if kind == "python" else read_export(Path(source), is_nnet=kind == "nnet")
        likely = likely_state(self._export) if self._export else {}
        self._state = {name: output for name, output in likely.items() if not signal_named_by(name, self._names)}
        self._has_state = bool(self._state) or bool(self._function and takes_state(self._function))
        self.first_failure = ""
        self.random_outputs: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[list[Guess]]:
        """Each wiring's readings. Every shape is tried in the trace's order before any is tried in another."""
        fed = tuple(each for each in self._export.inputs if each.name not in self._state) if self._export else None
        forms = shapes(fed, self._names)
        if self._has_state:
            state = {"state": self._state} if self._state else {}
            forms = [form | state for form in forms if "samples" not in form] or [forms[0] | state]
        forms += [{**forms[0], "batched": False}] if self._function else []
        turns = deque(map(self._of_shape, forms))
        while turns:
            turn = turns.popleft()
            if (guesses := next(turn, None)) is not None:
                turns.append(turn)
                yield from [guesses] if guesses else []

    def _of_shape(self, shape: Keys) -> Iterator[list[Guess]]:
        length = shape.get("samples", 1)
        windows, recorded = self._sample.in_order(length) if self._has_state else self._sample.windows(length, True)
        try:
            if not len(windows):
                raise ValueError(f"the trace has no {windows.shape[1]} usable samples in a row")
            run = self._runner(shape)
            for keys in orders(shape, self._names):
                for scaling in ({}, self._sample.standardised(self._feeds(keys).signals))[
                    : 1 if "nnet" in self._source else 2
                ]:
                    with quietly():
                        outputs = run(self._feeds(keys | scaling)(windows))
                    yield [
                        Guess(keys | scaling | chosen | reading.keys, reading.decisions, reading.match, is_unclear)
                        for chosen, reading, is_unclear in self._readings(outputs, recorded)
                    ]
        except Exception as error:  # onnxruntime's errors share no narrower base.
            self.first_failure = self.first_failure or str(error)

    def _readings(self, outputs: Outputs, recorded: np.ndarray) -> Iterator[tuple[Keys, Reading, bool]]:
        classes, count = self._export.classes if self._export else (), len(self._sample.decisions)
        names = list(outputs)[: 1 if classes else None]
        for name in sorted(names, key=lambda name: count > 1 and outputs[name].shape[1] not in (1, count)):
            for reading in readings(outputs[name], classes, recorded, self._sample.decisions, self._pick):
                yield (
                    {"output": name} if names[1:] or self.random_outputs else {},
                    reading,
                    may_be_labels(outputs[name]),
                )

    def _feeds(self, keys: Keys) -> ModelInputs:
        entry = ModelEntry.model_validate(self._source | keys)
        only = self._export.inputs[0].name if self._export else ""
        return ModelInputs(
            entry, entry.inputs or {only: InputEntry(signals=keys["signals"])}, self._names, keys.get("samples", 1)
        )

    def _runner(self, shape: Keys) -> Callable[[list[Floats]], Outputs]:
        if export := self._export:
            runner = Runner(export, slots_of(export, self._feeds(shape)), self._state)
            self.random_outputs = tuple(runner.random)
            steady = [name for name in export.outputs if name not in (*runner.random, *self._state.values())]
            if not steady:
                raise ValueError(random_output_message(runner.random[0], []))
            if not self._state:
                return lambda inputs: runner(inputs, steady)
            recurrences = {name: graph_recurrence(export, runner, self._state, [name]) for name in steady}
            return lambda inputs: {name: self._in_turn(each, inputs, shape) for name, each in recurrences.items()}
        assert self._function
        caller = FunctionCaller(ModelEntry.model_validate(self._source | shape), self._function)
        if recurrence := caller.recurrence([self._feeds(shape)(self._sample.in_order(1)[0])]):
            return lambda inputs: {"": self._in_turn(recurrence, inputs, shape)}
        return lambda inputs: {"": caller.run(inputs)}

    def _in_turn(self, recurrence: Recurrence, inputs: list[Floats], shape: Keys) -> np.ndarray:
        def advance(rows: Ints, state: Floats) -> tuple[np.ndarray, Floats]:
            return recurrence.advance([each[rows] for each in inputs], state)

        return self._sample.in_turn(shape.get("samples", 1), advance, recurrence.size)
