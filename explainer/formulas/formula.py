"""Conjunctions of past-time STL terms, and their exact text."""

import json
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from stlwatch.errors import InputError
from stlwatch.signals import number_text


@dataclass(frozen=True, slots=True, order=True)
class Lookback:
    """The samples from `newest` to `oldest` steps ago, both included; 0 is now."""

    newest: int
    oldest: int

    def __post_init__(self) -> None:
        if not 0 <= self.newest <= self.oldest:
            raise InputError(f"[{self.newest},{self.oldest}] is no interval; put the smaller bound first")

    def __contains__(self, other: "Lookback") -> bool:
        return self.newest <= other.newest and other.oldest <= self.oldest


@dataclass(frozen=True, slots=True)
class Term:
    """`once` asks for one sample of the lookback past the threshold; otherwise all must be."""

    signal: str
    once: bool
    lookback: Lookback
    above: bool
    threshold: float

    def __post_init__(self) -> None:
        if not math.isfinite(self.threshold):
            raise InputError(f"the threshold of {self.signal} must be a finite number")
        if self.lookback.newest == self.lookback.oldest:
            # On one sample the two operators agree, so equal terms get equal text.
            object.__setattr__(self, "once", True)

    def __str__(self) -> str:
        operator = "once" if self.once else "historically"
        bounds = f"[{self.lookback.newest},{self.lookback.oldest}]"
        return f"{operator}{bounds}({self.comparison})"

    @property
    def name(self) -> str:
        """The signal, as a formula writes it."""
        return self.signal if re.fullmatch(r"[^\W\d]\w*", self.signal) else json.dumps(self.signal)

    @property
    def comparison(self) -> str:
        return f"{self.name} {'>' if self.above else '<'} {number_text(self.threshold)}"

    def short(self) -> str:
        return str(self) if self.lookback.oldest else self.comparison

    def rounded(self) -> "Term":
        """For display only: four digits."""
        return replace(self, threshold=float(f"{self.threshold:.4g}"))

    def implies(self, other: "Term") -> bool:
        if (self.signal, self.above) != (other.signal, other.above):
            return False
        if self.threshold < other.threshold if self.above else self.threshold > other.threshold:
            return False
        mine, theirs = self.lookback, other.lookback
        if self.once:
            return mine in theirs and other.once
        return mine.newest <= theirs.oldest and theirs.newest <= mine.oldest if other.once else theirs in mine


@dataclass(frozen=True, slots=True)
class Formula:
    """Holds where every term does. No term repeats, since rtamt gets repeated terms wrong."""

    terms: tuple[Term, ...] = ()

    @classmethod
    def of(cls, terms: Iterable[Term]) -> "Formula":
        """Drops each term that another implies, which leaves the robustness as it was."""
        kept: list[Term] = []
        for term in terms:
            if not any(earlier.implies(term) for earlier in kept):
                kept = [earlier for earlier in kept if not term.implies(earlier)] + [term]
        return cls(tuple(kept))

    @property
    def depth(self) -> int:
        """How many samples it reads."""
        return 1 + max((term.lookback.oldest for term in self.terms), default=0)

    def __str__(self) -> str:
        return " and ".join(map(str, self.terms)) or "true"

    def short(self, past: Callable[[Term], str] = str) -> str:
        """As people write it, such as "1920 < rho < 3280". `past` writes each term that looks back."""
        now = {(term.signal, term.above): term for term in self.terms if not term.lookback.oldest}
        parts = []
        for term in self.terms:
            low, high = now.get((term.signal, True)), now.get((term.signal, False))
            if term.lookback.oldest:
                parts.append(past(term))
            else:
                parts.append(f"{number_text(low.threshold)} < {high.comparison}" if low and high else term.comparison)
        return " and ".join(dict.fromkeys(parts)) or "true"
