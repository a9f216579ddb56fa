"""What the explainer is given: a model to ask, and windows of its traffic."""

from dataclasses import dataclass
from typing import Protocol

from stlwatch.signals import Bools, Floats, Ints, Signal, Windows


class Subject(Protocol):
    """The system whose decisions are explained."""

    @property
    def signals(self) -> tuple[Signal, ...]: ...

    @property
    def all_signals(self) -> tuple[Signal, ...]:
        """The raw signals, then the derived ones."""

    @property
    def decisions(self) -> tuple[str, ...]: ...

    @property
    def depth(self) -> int:
        """How many of a window's newest samples the model reads."""

    @property
    def has_model(self) -> bool:
        """Without one, `decide` cannot be called, and only recorded traffic can bear a rule out."""

    def decide(self, windows: Floats, previous: Ints) -> Ints: ...

    def with_derived(self, raw: Floats) -> Floats: ...


@dataclass(frozen=True, slots=True)
class Population:
    """Windows with the decision taken on each, and the one before it."""

    windows: Windows
    decisions: Ints
    previous: Ints
    clusters: Ints
    """Windows of one cluster, such as a stream, are not independent of each other."""

    def __len__(self) -> int:
        return len(self.decisions)

    def __getitem__(self, chosen: Ints | Bools) -> "Population":
        return Population(self.windows[chosen], self.decisions[chosen], self.previous[chosen], self.clusters[chosen])
