"""What a requirement means: a tree of a few operators, each of which reads only the past.

A node that looks into the future gives its value `horizon` samples late, so that it too reads only the past.
Its operands are delayed until they are equally late, which is what rtamt's own `pastify` gets wrong.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from stlwatch.signals import Floats


@dataclass(frozen=True, eq=False)
class Node:
    operands: tuple["Node", ...]
    back: int = field(default=0, kw_only=True)
    ahead: int = field(default=0, kw_only=True)
    """How far this operator alone reads, in samples before and after the one that it judges."""
    history: int = field(init=False)
    horizon: int = field(init=False)
    """The same for the whole subtree."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "history", self.back + max((each.history for each in self.operands), default=0))
        object.__setattr__(self, "horizon", self.ahead + max((each.horizon for each in self.operands), default=0))

    @property
    def span(self) -> int:
        """How many samples in a row a value needs."""
        return self.history + self.horizon + 1

    def delay_of(self, operand: "Node") -> int:
        return self.horizon - self.ahead - operand.horizon


@dataclass(frozen=True, eq=False)
class Constant(Node):
    value: float


@dataclass(frozen=True, eq=False)
class Reading(Node):
    line: int
    """Which of the requirement's inputs."""


@dataclass(frozen=True, eq=False)
class Calculation(Node):
    function: Callable[..., Floats]


@dataclass(frozen=True, eq=False)
class Condition(Node):
    """Holds where its operand, a margin, is above zero or, unless it is strict, at zero."""

    strict: bool


@dataclass(frozen=True, eq=False)
class Shift(Node):
    """Its operand one sample `back` or `ahead`."""


@dataclass(frozen=True, eq=False)
class Not(Node):
    pass


@dataclass(frozen=True, eq=False)
class Join(Node):
    every: bool


@dataclass(frozen=True, eq=False)
class Window(Node):
    """Its operand at `every` or at some sample, from `newest` to `oldest` steps ago."""

    every: bool
    newest: int
    oldest: int

    @classmethod
    def of(cls, operand: Node, every: bool, first: int, last: int, future: bool) -> "Window":
        if future:
            return cls((operand,), every, 0, last - first, ahead=last)
        return cls((operand,), every, first, last, back=last)


@dataclass(frozen=True, eq=False)
class Since(Node):
    """Bounded. One that looks `ahead` is "until", which is "since" on samples taken in reverse."""

    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Memory(Node):
    """Unbounded "since" or, with one operand, "once". Its value is carried from batch to batch."""


def walk(node: Node) -> Iterator[Node]:
    yield node
    for operand in node.operands:
        yield from walk(operand)
