"""A response rule: an anchor that promises one of a group of decisions within a deadline."""

import hashlib
import json
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field

from stlwatch.explainer.anchors.anchor import Anchor

LONGEST_DEADLINE = 5
MOST_RESPONSES = 64
"""In a baseline, so that their verdicts fit one word."""


@dataclass(frozen=True, kw_only=True)
class Response(Anchor):
    """Its `decision` is the group's name, or its only member."""

    previous: str
    decisions: tuple[str, ...]
    within: Annotated[int, Field(ge=1, le=LONGEST_DEADLINE)]
    """The decision is taken now, or at most this many samples from now."""
    firing_coverage: float
    """Of the changes from `previous` to one of `decisions`, the share on which the formula holds."""

    @cached_property
    def id(self) -> str:
        meaning = json.dumps([self.decisions, self.previous, self.formula, self.within])
        return "r-" + hashlib.sha256(meaning.encode()).hexdigest()[:10]

    @property
    def stl(self) -> str:
        """The whole rule, in the language of requirements."""
        before, *promised = (json.dumps(name) for name in (self.previous, *self.decisions))
        outcome = " or ".join(f"decision == {name}" for name in promised)
        return f"prev(decision) == {before} and {self.formula} implies eventually[0,{self.within}]({outcome})"


@dataclass(frozen=True, kw_only=True)
class ResponseListing:
    """A response rule as events and the status show it."""

    id: str
    formula: str
    """The premise alone."""
    previous: str
    decision: str
    """The group's name, or its only member."""
    decisions: list[str]
    within: int
    stl: str
    precision: float
    precision_lower: float
    base_rate: float
    coverage: float
    firing_coverage: float

    @classmethod
    def of(cls, rule: Response, **more: Any) -> Self:
        own = {field.name: getattr(rule, field.name) for field in fields(ResponseListing)}
        own["decisions"] = list(rule.decisions)
        return cls(**own, **more)
