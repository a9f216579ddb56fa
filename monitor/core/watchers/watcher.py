"""The contract that every watcher keeps. `tests/monitor/core/watchers/test_contract.py` checks it on all of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Generic, TypeVar

from stlwatch.monitor.core.events import Placed
from stlwatch.monitor.core.step import Step

State = TypeVar("State")


class Watcher(ABC):
    """Raises events from decided samples. Until a search adds an anchor, their batching must make no difference.

    What it remembers of one stream goes in columns that it adds to the StreamTable when it is made. The engine stores
    those, and gives and takes them with the stream when a partition moves.
    """

    @abstractmethod
    def observe(self, step: Step) -> Iterable[Placed]: ...


class FleetWatcher(Watcher, Generic[State]):
    """A watcher that also remembers something of all the streams together."""

    name: str
    """Its field in the engine's snapshot."""

    @abstractmethod
    def snapshot(self) -> State:
        """A copy, which later samples do not change."""

    @abstractmethod
    def restore(self, state: State) -> None:
        """Replaces all that it remembers with a snapshot made under the same baseline."""

    def merge(self, given: State, records: int) -> None:
        """Streams come from an engine with the state `given`, to this one, which has its own and has read `records`.

        Evidence about two sets of streams does not add up, so by default a watcher keeps its own.
        """
