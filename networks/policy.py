"""A decision model as ReLU networks, which is the form that proofs need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from stlwatch.networks.nnet import Network


@dataclass(frozen=True, slots=True)
class Branch:
    """A network that decides by its highest output, and when it does. A model's branches cover every window."""

    network: Callable[[], Network]
    """Reads it."""
    inputs: tuple[tuple[int, int], ...]
    """For each input, how many samples back it reads, and which signal: derived ones follow the raw."""
    previous: int | None = None
    """The decision that it follows; None is any."""
    ranges: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    """By signal, where the newest sample must lie, ends included."""
