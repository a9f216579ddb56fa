"""Decisions that fired or that a guard refused, with all that it takes to explain them, now or later."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from stlwatch.errors import InputError
from stlwatch.explainer.anchors.explainer import Explainer
from stlwatch.explainer.anchors.explanation import Explanation
from stlwatch.explainer.anchors.search import Search
from stlwatch.monitor.core.events import Decision, Explained, GuardViolation
from stlwatch.signals import Bools, Floats, Ints


class Firing(msgspec.Struct, frozen=True):
    event: Decision | GuardViolation
    window: Floats
    """Raw signals (time, signal), with NaN for samples that the stream lacks.

    Where the model reads the whole window it has one sample more, which the cause needs.
    """

    @classmethod
    def of(cls, event: Mapping[str, Any], window: Floats) -> "Firing":
        """From a stored event's fields."""
        if event["type"] == "decision":
            return cls(msgspec.convert(event, Decision), window)
        if event.get("decision") is None:
            raise InputError(f'"{event["id"]}" is about a requirement, not a decision, so it has no explanation')
        return cls(msgspec.convert(event, GuardViolation), window)

    def explain(self, explainer: Explainer, prove: bool = False) -> tuple[Explanation, list[Search]]:
        event = self.event
        previous, decision = map(explainer.system.decisions.index, (event.previous, event.decision))
        after_gap, chatter = (event.after_gap, event.chatter) if isinstance(event, Decision) else (False, None)
        return explainer.explain(self.window, previous, decision, after_gap=after_gap, chatter=chatter, prove=prove)

    def samples(self, length: int) -> Floats:
        """Those of the newest `length` that the stream had."""
        newest = self.window[-length:]
        return newest[~np.isnan(newest).any(axis=1)]

    def explained_by(self, explanation: Explanation) -> Explained:
        event = self.event
        return Explained(
            id="explanation:" + event.id.removeprefix("decision:"),
            stream=event.stream,
            time=event.time,
            decision_id=event.id,
            **vars(explanation),
        )


@dataclass(frozen=True, slots=True)
class Firings:
    events: list[Decision | GuardViolation]
    windows: Floats
    full: Bools
    """The stream had all the samples that the decision rests on."""
    covered: Bools
    """A provisional anchor of its decision holds, so its search is the first to be shed."""

    @classmethod
    def chained(cls, parts: Sequence["Firings"]) -> "Firings":
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in ("windows", "full", "covered"))
        return cls([event for part in parts for event in part.events], *arrays)

    def __getitem__(self, index: int) -> Firing:
        return Firing(self.events[index], self.windows[index].copy())

    def chosen(self, indices: Ints) -> Iterator[Firing]:
        return map(Firing, map(self.events.__getitem__, indices.tolist()), self.windows.take(indices, axis=0))

    def uncited(self) -> list[int]:
        """Those that ask for a search."""
        return [index for index, event in enumerate(self.events) if event.anchor is None]
