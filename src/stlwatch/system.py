"""A system: signals with units, a period, a window length and a decision model."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from stlwatch.errors import InputError, ModelError, NoNetworkError
from stlwatch.networks.differentiable import Differentiable
from stlwatch.networks.policy import Branch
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


class Answers(NamedTuple):
    """All that a model gives for n windows."""

    decisions: Ints
    outputs: Floats
    """Of shape (n, output)."""
    state: Floats
    """Of shape (stream, state_size): what each stream's next call gets."""


@dataclass(frozen=True, slots=True)
class Model:
    """Whoever builds a model states here what it can do."""

    decide: Callable[[Floats, Ints], Ints]
    """From raw signals of shape (n, depth, signal) and n previous decisions, to n decisions."""
    depth: int = 1
    """How many of the newest samples it reads."""
    uses_previous: bool = True
    scores: Callable[[Floats, Ints], Floats] | None = None
    """From the same arguments as `decide`, to a score of shape (n, decision). Higher is more favoured."""
    reads: tuple[int, ...] = ()
    """The positions of the measured signals that it rests on. If none is given, the system fills in all of them."""
    branches: Callable[[], list[Branch]] | None = None
    """Its ReLU networks, for proofs. It may raise NoNetworkError, which says why it has none."""
    differentiable: Callable[[int, Floats], Differentiable | None] | None = None
    """From a previous decision and a window, to the network that decides there, for gradients."""
    answer: Callable[[Floats, Floats], Answers] | None = None
    """From windows and their streams' states. A model with continuous outputs or with state has it.

    With state, it may be given several steps of the same streams, each step's windows after those of the step before.
    """
    state_size: int = 0
    """How many numbers it keeps for each stream. They are zeros at a stream's start and after a gap."""
    state_key: str = ""
    """Tells its states from those of another model, which it must not resume from."""

    @property
    def has_state(self) -> bool:
        return self.state_size > 0

    def answers(self, windows: Floats, previous: Ints, state: Floats) -> Answers:
        """From any kind of model."""
        if self.answer:
            return self.answer(windows, state)
        return Answers(self.decide(windows, previous), np.empty((len(windows), 0)), state)


def file_hashes(files: Iterable[Path]) -> dict[str, str]:
    """By the files' names, as sha256sum gives them."""
    hashes = {}
    for path in files:
        with path.open("rb") as file:
            hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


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
    """The measured ones, and then the model's outputs."""
    decisions: tuple[str, ...]
    """A stream starts from the first. A system with none is watched for drift and requirements only."""
    model: Model | None
    """With none, each sample's recorded decision is the decision."""
    derived: tuple[Signal, ...] = ()
    derive: Callable[[Floats], Floats] | None = None
    """From raw signals (n, signal) to derived ones (n, derived)."""
    derived_from: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """By derived signal, the positions of the measured ones that it is computed from. The default is all of them."""
    output_count: int = 0
    """So many of `signals`, the last ones, are filled in by the model."""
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
    hashes: Mapping[str, str] = field(default_factory=dict)
    """By name, the SHA-256 that each file of its description and its model had when it was loaded."""
    can_reload: bool = True
    """Whether `source` loads it again. One that was made in Python exists only in its own process."""

    def __post_init__(self) -> None:
        if self.model and not self.model.reads:
            object.__setattr__(self, "model", replace(self.model, reads=tuple(range(len(self.measured)))))

    @property
    def source(self) -> str:
        """What loads it again, in another process."""
        return str(self.file or self.name)

    @property
    def all_signals(self) -> tuple[Signal, ...]:
        return self.signals + self.derived

    @property
    def measured(self) -> tuple[Signal, ...]:
        return self.signals[: len(self.signals) - self.output_count]

    @property
    def outputs(self) -> tuple[Signal, ...]:
        return self.signals[len(self.signals) - self.output_count :]

    @property
    def relevant_columns(self) -> tuple[int, ...]:
        """The positions in `all_signals` of what the model reads, and of the signals derived from that alone."""
        everything = range(len(self.measured))
        reads = self.model.reads if self.model else everything
        return (
            *reads,
            *(
                column
                for column, signal in enumerate(self.derived, len(self.signals))
                if set(self.derived_from.get(signal.name, everything)) <= set(reads)
            ),
        )

    @property
    def depth(self) -> int:
        """How many samples a decision rests on. With state or with no model, it may be the whole window."""
        return self.model.depth if self.model and not self.model.has_state else self.window

    @property
    def has_model(self) -> bool:
        return self.model is not None

    @property
    def can_ask_model(self) -> bool:
        """Whether `decide` works. If not, only recorded traffic tells what is decided on a window."""
        return self.model is not None and bool(self.decisions) and not self.model.has_state

    def branches(self) -> list[Branch]:
        """The model as ReLU networks, for proofs. Raises NoNetworkError."""
        if self.model is None or not self.decisions:
            raise NoNetworkError(f"{self.name} has no model that takes decisions")
        if self.model.branches is None:
            raise NoNetworkError(
                f"the model of {self.name} is no ReLU network in an ONNX or .nnet file, without state, "
                "that decides by a score, a label or a threshold"
            )
        return self.model.branches()

    def differentiable(self, previous: int, window: Floats) -> Differentiable | None:
        """The network that decides on this window, if it gives gradients."""
        return self.model.differentiable(previous, window) if self.model and self.model.differentiable else None

    def decide(self, windows: Floats, previous: Ints) -> Ints:
        """The model on windows (n, time, signal), with or without their derived signals."""
        if self.model is None:
            raise ModelError(f"{self.name} has only recorded decisions, and this needs its model; add a [model]")
        if self.model.has_state:
            raise ModelError(f"the model of {self.name} keeps a state, so a window alone does not settle its decision")
        return self.model.decide(windows[:, -self.depth :, : len(self.signals)], previous)

    def __repr__(self) -> str:
        def listed(signals: tuple[Signal, ...]) -> str:
            return ", ".join(f"{signal.name} [{signal.unit}]" if signal.unit else signal.name for signal in signals)

        parts = {
            "signals": listed(self.measured),
            "derived": listed(self.derived),
            "outputs": listed(self.outputs),
            "decisions": ", ".join(self.decisions),
            "requirements": ", ".join(self.requirements),
        }
        model = "no model" if self.model is None else "a model with state" if self.model.has_state else "a model"
        head = f"{self.name}: a sample every {self.period:g} s, windows of {self.window}, {model}"
        return "<System " + "; ".join([head, *(f"{key} {text}" for key, text in parts.items() if text)]) + ">"

    def with_derived(self, raw: Floats) -> Floats:
        """`raw` with the derived signals appended along its last axis."""
        if self.derive is None:
            return np.ascontiguousarray(raw)
        derived = self.derive(raw.reshape(-1, len(self.signals)))
        return np.concatenate([raw, derived.reshape(*raw.shape[:-1], len(self.derived))], axis=-1)
