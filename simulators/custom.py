"""A user's own system, described in a TOML file."""

import importlib
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from stlwatch.errors import InputError, ModelError, first_problem
from stlwatch.signals import MAX_SIGNALS, MAX_WINDOW, Floats, Ints, Signal
from stlwatch.simulators.system import Model, System

RESERVED_NAMES = {"stream", "time", "decision"}


class ModelEntry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    onnx: str | None = None
    nnet: str | None = None
    python: str | None = Field(default=None, pattern=r"^[\w.]+:\w+$")
    input: Literal["last", "time,signal", "signal,time"] = "last"
    pick: Literal["max", "min", "label"] = "max"

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.onnx, self.nnet, self.python)) != 1:
            raise ValueError("give exactly one of onnx, nnet and python")
        return self


class SystemFile(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    period: float = Field(gt=0)
    window: int = Field(ge=1, le=MAX_WINDOW)
    decisions: list[str] = Field(min_length=2, max_length=100)
    signals: dict[str, str] = Field(min_length=1, max_length=MAX_SIGNALS)
    model: ModelEntry

    @model_validator(mode="after")
    def _has_distinct_names(self) -> Self:
        for kind, names in (("signals", list(self.signals)), ("decisions", self.decisions)):
            if len({name.casefold() for name in names}) < len(names):
                raise ValueError(f"two {kind} have the same name, letter case aside")
        if any(not name or name != name.strip() for name in self.signals):
            raise ValueError("a signal's name cannot be empty, or start or end with a space")
        if taken := RESERVED_NAMES & {name.casefold() for name in self.signals}:
            raise ValueError(f'"{taken.pop()}" is a field of every sample; give the signal another name')
        return self


def load_custom(path: Path) -> System:
    try:
        described = SystemFile.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error)}") from error
    except ValueError as error:
        raise InputError(f"{path}: not TOML in UTF-8: {error}") from error
    entry = described.model
    try:
        predict = _predictor(entry, path.parent)
    except Exception as error:
        raise ModelError(f"{path}: cannot load the model: {error}") from error

    def decide(samples: Floats, _: Ints) -> Ints:
        inputs = {"last": samples[:, -1], "time,signal": samples, "signal,time": samples.swapaxes(1, 2)}
        try:
            outputs = np.asarray(predict(inputs[entry.input].copy()))
            return _to_decisions(outputs, len(samples), entry.pick, described.decisions)
        except Exception as error:
            shape = inputs[entry.input].shape
            raise ModelError(f"{path}: the model failed on inputs of shape {shape}: {error}") from error

    return System(
        name=path.stem,
        period=described.period,
        window=described.window,
        signals=tuple(Signal(name, unit) for name, unit in described.signals.items()),
        decisions=tuple(described.decisions),
        model=Model(decide, depth=1 if entry.input == "last" else described.window, uses_previous=False),
        file=path.resolve(),
    )


def _predictor(entry: ModelEntry, folder: Path) -> Callable[[Floats], Any]:
    if entry.python is not None:
        module, function = entry.python.split(":")
        # Last, so that the user's files cannot shadow a library.
        sys.path.append(str(folder.resolve()))
        return getattr(importlib.import_module(module), function)

    from stlwatch.networks.runtime import Session

    if entry.nnet is not None:
        from stlwatch.networks.graphs import to_onnx
        from stlwatch.networks.nnet import read_nnet

        return Session(to_onnx(read_nnet(folder / entry.nnet)))
    return Session(str(folder / str(entry.onnx)))


def _to_decisions(outputs: np.ndarray, count: int, pick: str, decisions: list[str]) -> Ints:
    if pick != "label":
        if outputs.size != count * len(decisions):
            raise ValueError(f'it gave shape {outputs.shape}, not a score per decision; is pick = "label" meant?')
        scores = outputs.reshape(count, len(decisions))
        if np.isnan(scores).any():
            raise ValueError("it gave a score that is not a number")
        return scores.argmax(axis=1) if pick == "max" else scores.argmin(axis=1)

    labels, positions = np.unique(outputs.reshape(count), return_inverse=True)
    return np.array([_label_index(label, decisions) for label in labels.tolist()], np.int64)[positions]


def _label_index(label: object, decisions: list[str]) -> int:
    """A label is a decision's name or, where the names are not numbers themselves, its position."""
    text = f"{label:g}" if isinstance(label, int | float) else str(label)
    if text in decisions:
        return decisions.index(text)
    if not any(name.isdigit() for name in decisions) and text.isdigit() and int(text) < len(decisions):
        return int(text)
    raise ValueError(f"it gave the label {label!r}, which is none of {', '.join(decisions)}")
