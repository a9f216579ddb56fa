"""The keys of a system's TOML file. docs/systems.md describes them."""

import difflib
import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from stlwatch.names import plain_name
from stlwatch.signals import MAX_SIGNALS
from stlwatch.simulators.custom.spec_values import (
    Description,
    Function,
    Name,
    Names,
    Number,
    Numbers,
    Samples,
    Shape,
    Whole,
    by_name,
    listed,
    word,
)
from stlwatch.system import MOST_BRIDGED_PERIODS

MAX_DECISIONS = 100
USUAL_WINDOW = 4
MAX_ENTRIES = 1000
"""Of examples, of faults and of requirements."""
MAX_STATE = 65_536
RESERVED_NAMES = ("stream", "time", "decision")
Layout = Annotated[Literal["last", "time,signal", "signal,time"], BeforeValidator(word)]
Pick = Annotated[Literal["max", "min", "label", "threshold"], BeforeValidator(word)]


def quoted(names: Iterable[object]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def position_of(name: str, names: Iterable[str], kind: str = "signal") -> int:
    names = list(names)
    if name in names:
        return names.index(name)
    if len(alike := [at for at, each in enumerate(names) if plain_name(each) == plain_name(name)]) == 1:
        return alike[0]
    raise ValueError(f'no {kind} is named "{name}"; choose from {quoted(names)}')


class Table(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def from_value(cls, value: object) -> object:
        """The table that a bare value is short for."""
        return value

    @classmethod
    def unknown_key(cls, key: str) -> str:
        meant = difflib.get_close_matches(key.lower(), cls.model_fields, n=1)
        advice = f'is "{meant[0]}" meant?' if meant else f"the keys here are {', '.join(cls.model_fields)}"
        return f'unknown key "{key}"; {advice}'

    @model_validator(mode="before")
    @classmethod
    def _keys_in_any_case(cls, value: object) -> object:
        table = value if isinstance(value, dict) else cls.from_value(value)
        if not isinstance(table, dict):
            raise ValueError(f"give one table, with keys from {', '.join(cls.model_fields)}")
        keys: dict[str, object] = {}
        for key, entry in table.items():
            if plain_name(key) not in cls.model_fields:
                raise ValueError(cls.unknown_key(key))
            if plain_name(key) in keys:
                raise ValueError(f'"{key}" is given twice, letter case aside')
            keys[plain_name(key)] = entry
        return keys


class Quantity(Table):
    unit: str = ""
    default: Number | None = None
    description: Description = ""

    @classmethod
    def unknown_key(cls, key: str) -> str:
        # TOML reads a.b as a table, and groups such names, which would lose the signals' order.
        return f'{super().unknown_key(key)} (a name with a dot goes in quotes, as in "motor.speed")'


class SignalEntry(Quantity):
    range: tuple[Number, Number] | None = None

    @classmethod
    def from_value(cls, value: object) -> object:
        return {"unit": value}

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.range and self.range[0] > self.range[1]:
            raise ValueError("a range is [lowest, highest]")
        return self


class OutputEntry(Table):
    unit: str = ""
    description: Description = ""

    @classmethod
    def from_value(cls, value: object) -> object:
        return {"unit": value}


class DerivedEntry(Quantity):
    value: str

    @classmethod
    def from_value(cls, value: object) -> object:
        return {"value": value}


class DecisionEntry(Table):
    name: Name
    description: Description = ""
    when: str | None = None

    @classmethod
    def from_value(cls, value: object) -> object:
        return {"name": value}


def _decision_list(value: object) -> object:
    """A table gives each decision's description, bare or under that key."""
    if not isinstance(value, dict):
        return value
    return [{"name": name, **(own if isinstance(own, dict) else {"description": own})} for name, own in value.items()]


class ReadingEntry(Table):
    """The table [input]."""

    columns: dict[str, Name] = {}
    time_format: str | None = Field(default=None, min_length=1)
    max_gap: Annotated[Whole, Field(ge=0, le=MOST_BRIDGED_PERIODS)] = 3
    schema_registry: Name | None = None


class InputEntry(Table):
    signals: Names
    input: Layout | None = None

    @classmethod
    def from_value(cls, value: object) -> object:
        return {"signals": value}


class ModelEntry(Table):
    onnx: str | None = None
    nnet: str | None = None
    python: Function = None
    state: Any = None
    batched: bool = True
    input: Layout = "last"
    samples: Samples | None = None
    signals: Names | None = None
    inputs: dict[str, InputEntry] = {}
    mean: Numbers | None = None
    scale: Numbers | None = None
    clip: bool = False
    output: Names | None = None
    pick: Pick | None = None
    threshold: Numbers | None = None
    labels: Names | None = None

    @property
    def state_shapes(self) -> list[int] | dict[str, list[int]] | None:
        """Of one stream's part of a Python function's state, where they are declared."""
        return None if self.state is True else self.state

    @model_validator(mode="after")
    def _state_suits_the_source(self) -> Self:
        if self.state is None or (self.state is True and self.python is not None):
            return self
        if self.python is None:
            kind, advice = dict[Name, Name], 'name the output that feeds each input, as in state = { h_in = "h_out" }'
        else:
            kind = dict[Name, Shape] if isinstance(self.state, dict) else Shape  # type: ignore[assignment]
            advice = "give the shape of one stream's state, as in state = 8, [2, 8] or { h = 8, c = 8 }"
        try:
            self.state = TypeAdapter(kind).validate_python(self.state)
        except ValidationError as error:
            raise ValueError(f"state: {advice}") from error
        if self.python is not None:
            shapes = self.state.values() if isinstance(self.state, dict) else [self.state]
            if sum(map(math.prod, shapes)) > MAX_STATE:
                raise ValueError(f"state: a stream's state has at most {MAX_STATE:,} numbers")
        return self

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if sum(source is not None for source in (self.onnx, self.nnet, self.python)) != 1:
            raise ValueError("give exactly one of onnx, nnet and python")
        if self.signals and self.inputs:
            raise ValueError("give either signals, for a model with one input, or [model.inputs]")
        if not self.batched and self.python is None:
            raise ValueError("batched is for a Python function; a network's batching is found by trying it")
        if self.scale and 0 in self.scale:
            raise ValueError("inputs are divided by their scale, so none can be 0")
        if self.threshold and self.pick is None:
            self.pick = "threshold"
        if (self.pick == "threshold") != bool(self.threshold):
            raise ValueError('pick = "threshold" and threshold go together: 0.5 suits a probability, 0 a logit')
        if any(low >= high for low, high in pairwise(self.threshold or ())):
            raise ValueError("the thresholds must rise")
        return self


class FaultEntry(Table):
    description: str = ""
    world: dict[str, Any] = {}
    scale: dict[str, Number] = {}
    offset: dict[str, Number] = {}
    noise: dict[str, Annotated[Number, Field(ge=0)]] = {}
    freeze: Names = []


class SimulatorEntry(Table):
    python: Function
    world: dict[str, Any] = {}
    faults: dict[str, FaultEntry] = Field(default={}, max_length=MAX_ENTRIES)


class Example(Table):
    signals: dict[str, Numbers]
    decision: Name | None = None
    outputs: dict[str, Number] = {}

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if self.decision is None and not self.outputs:
            raise ValueError("give the decision, or the outputs, that the model is known to give")
        return self


class SystemFile(Table):
    period: Number = Field(gt=0)
    window: Samples = USUAL_WINDOW
    decisions: Annotated[list[DecisionEntry], BeforeValidator(_decision_list)] = Field(
        default=[], max_length=MAX_DECISIONS
    )
    groups: dict[Name, Names] = Field(default={}, max_length=MAX_DECISIONS)
    signals: Annotated[dict[str, SignalEntry], BeforeValidator(by_name)] = Field(min_length=1, max_length=MAX_SIGNALS)
    outputs: Annotated[dict[str, OutputEntry], BeforeValidator(by_name)] = {}
    derived: dict[str, DerivedEntry] = Field(default={}, max_length=MAX_SIGNALS)
    input: ReadingEntry = ReadingEntry()
    model: ModelEntry | None = None
    simulator: SimulatorEntry | None = None
    examples: Annotated[list[Example], BeforeValidator(listed)] = Field(default=[], max_length=MAX_ENTRIES)
    requirements: dict[str, str] = Field(default={}, max_length=MAX_ENTRIES)

    @property
    def names(self) -> list[str]:
        return [*self.signals, *self.outputs, *self.derived]

    @property
    def decision_names(self) -> list[str]:
        return [entry.name for entry in self.decisions]

    @property
    def has_conditions(self) -> bool:
        return any(entry.when is not None for entry in self.decisions)

    @property
    def is_picked(self) -> bool:
        """Whether a decision is picked from the model's output, by its scores, its label or thresholds."""
        return bool(self.decisions) and not self.has_conditions

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return {name: entry.range for name, entry in self.signals.items() if entry.range}

    @model_validator(mode="after")
    def _has_distinct_names(self) -> Self:
        for kind, names, key in (("signals", self.names, plain_name), ("decisions", self.decision_names, str.casefold)):
            seen: dict[str, str] = {}
            for name in names:
                if key(name) in seen:
                    raise ValueError(f'the {kind} "{seen[key(name)]}" and "{name}" are too alike; rename one')
                seen[key(name)] = name
        for name in self.names:
            if not name or name != name.strip():
                raise ValueError(f'signals: "{name}" is empty, or starts or ends with a space')
            if name.casefold() in RESERVED_NAMES:
                raise ValueError(f'"{name}" is a field of every sample; give the signal another name')
        return self

    @model_validator(mode="after")
    def _groups_hold_decisions(self) -> Self:
        names = self.decision_names
        for group, members in self.groups.items():
            try:
                positions = sorted({position_of(member, names, "decision") for member in members})
            except ValueError as error:
                raise ValueError(f"groups.{group}: {error}") from error
            if len(positions) < 2:
                raise ValueError(f"groups.{group}: a group has at least two decisions")
            if group.casefold() in map(str.casefold, names):
                raise ValueError(f"groups.{group}: a decision has that name; rename the group")
            self.groups[group] = [names[at] for at in positions]
        return self

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if (count := len(self.decisions)) == 1:
            raise ValueError("decisions: give at least two, or none")
        if len(self.signals) + len(self.outputs) > MAX_SIGNALS:
            raise ValueError(f"signals and outputs are at most {MAX_SIGNALS} together")
        if self.has_conditions and not self.outputs:
            raise ValueError("decisions: when is a condition on the model's outputs; name them in [outputs]")
        if self.has_conditions and sum(entry.when is None for entry in self.decisions) != 1:
            raise ValueError("decisions: give when for all but one, which is taken where no other holds")
        if (model := self.model) is None:
            if self.simulator or self.examples or self.outputs:
                raise ValueError("outputs, a simulator and known examples need a [model]")
            return self
        if "window" not in self.model_fields_set:
            self.window = max(self.window, model.samples or 0)
        if (model.samples or 0) > self.window:
            raise ValueError(f"model.samples is more than the window of {self.window}; raise the window")
        if not (count or self.outputs):
            raise ValueError("say what the model gives: its decisions, or its continuous outputs with their units")
        if not self.is_picked and (model.pick or model.labels):
            raise ValueError("model: pick, threshold and labels need decisions, and ones that have no when")
        if self.is_picked and self.outputs and model.pick is None:
            raise ValueError("say how the outputs give the decisions: with model.threshold, model.pick, or when")
        if model.threshold and len(self.outputs) > 1:
            raise ValueError("model.threshold cuts a single output; with several, give the decisions a when")
        if model.threshold and len(model.threshold) != count - 1:
            raise ValueError(f"model.threshold: give {count - 1}, one between each two of the {count} decisions")
        if model.labels and not len(model.labels) == len(set(model.labels)) == count:
            raise ValueError(f"model.labels: give {count} different ones, one for each decision")
        return self
