"""A system: signals with units, a period, a window length and a decision model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from stlwatch.errors import InputError, ModelError
from stlwatch.signals import Bits, Floats, Ints, Signal

MOST_BRIDGED_PERIODS = 100


@dataclass(frozen=True, slots=True)
class InputSettings:
    """How records become samples, from a file and from Kafka alike. A baseline does not depend on these."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """For a signal, `time`, `stream` or `decision`: the input's name for it, or a path into a nested record."""
    time_format: str | None = None
    max_gap: int = 3
    """The longest gap, in periods, that is bridged by holding the last values."""
    schema_registry: str | None = None


@dataclass(frozen=True, slots=True)
class Model:
    decide: Callable[[Floats, Ints], Ints]
    """From raw signals of shape (n, depth, signal) and n previous decisions, to n decisions."""
    depth: int = 1
    """How many of the newest samples it reads."""
    uses_previous: bool = True
    scores: Callable[[Floats, Ints], Floats] | None = None
    """From the same arguments as `decide`, to a score of shape (n, decision). Higher is more favoured."""


class Simulator(Protocol):
    def __call__(
        self, rng: np.random.Generator, count: int, steps: int, changes: Mapping[str, Any], onset: int
    ) -> tuple[Floats, Ints]:
        """True signals (stream, step, signal) and decisions (stream, step) of a closed-loop fleet.

        `changes` replace the world's healthy parameters from step `onset` on.
        """


def check_onset(changes: Mapping[str, Any], onset: int, starts: Ints, steps: int) -> None:
    """For a world that changes only between encounters. `starts` are the steps at which they begin."""
    if changes and len(starts) and not ((starts >= onset) & (starts < steps)).any():
        raise InputError(
            f"this fault begins with a new encounter, and none does from step {onset}; "
            "raise --steps, or lower --fault-from-step"
        )


SensorFault = Callable[[Floats, np.random.Generator], Floats]
"""From one signal's true values (stream, step), starting at the fault's onset, to what is reported."""


@dataclass(frozen=True, slots=True)
class Fault:
    description: str
    world: Mapping[str, Any] = field(default_factory=dict)
    sensors: Mapping[str, SensorFault] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Guard:
    """A system's own check of each decision."""

    requirement: str
    outcomes: tuple[str, ...]
    """One of them is "violation"."""
    judge: Callable[[Floats, Ints, Ints], tuple[Ints, Bits]]
    """From raw signals (n, signal), previous decisions and decisions, to each one's outcome and, as a bit per
    decision, the allowed ones that would have passed."""


@dataclass(frozen=True, slots=True)
class System:
    name: str
    period: float
    """Seconds between samples."""
    window: int
    signals: tuple[Signal, ...]
    decisions: tuple[str, ...]
    """A stream starts from the first."""
    model: Model | None
    """With none, each sample's recorded decision is the decision."""
    derived: tuple[Signal, ...] = ()
    derive: Callable[[Floats], Floats] | None = None
    """From raw signals (n, signal) to derived ones (n, derived)."""
    simulator: Simulator | None = None
    faults: Mapping[str, Fault] = field(default_factory=dict)
    requirements: Mapping[str, str] = field(default_factory=dict)
    """The user's own STL, by name."""
    guard: Guard | None = None
    model_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Per signal, the values that the model was made for."""
    decision_descriptions: Mapping[str, str] = field(default_factory=dict)
    """In plain words, for those decisions that have one."""
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By name, decisions that a response rule may treat as one. Groups may overlap."""
    input: InputSettings = field(default_factory=InputSettings)
    stream_noun: str = "stream"
    decision_noun: str = "decision"
    file: Path | None = None

    @property
    def source(self) -> str:
        """What loads it again, in another process."""
        return str(self.file or self.name)

    @property
    def all_signals(self) -> tuple[Signal, ...]:
        return self.signals + self.derived

    @property
    def depth(self) -> int:
        """How many samples a decision rests on. With no model, it may be the whole window."""
        return self.model.depth if self.model else self.window

    @property
    def has_model(self) -> bool:
        return self.model is not None

    def decide(self, windows: Floats, previous: Ints) -> Ints:
        """The model on windows (n, time, signal), with or without their derived signals."""
        if self.model is None:
            raise ModelError(f"{self.name} has only recorded decisions, and this needs its model; add a [model]")
        return self.model.decide(windows[:, -self.depth :, : len(self.signals)], previous)

    def with_derived(self, raw: Floats) -> Floats:
        """`raw` with the derived signals appended along its last axis."""
        if self.derive is None:
            return np.ascontiguousarray(raw)
        derived = self.derive(raw.reshape(-1, len(self.signals)))
        return np.concatenate([raw, derived.reshape(*raw.shape[:-1], len(self.derived))], axis=-1)
