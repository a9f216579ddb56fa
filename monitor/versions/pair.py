"""Two versions of a system, asked about the same windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stlwatch.errors import InputError, ModelError
from stlwatch.monitor.core.streams.model_calls import MODEL_INPUT_CELLS, StreamModel
from stlwatch.monitor.core.streams.model_failures import STANDS, ModelCaller
from stlwatch.monitor.core.streams.streams import Arrivals, Streams
from stlwatch.signals import Bools, Floats, Ints, Windows
from stlwatch.system import Model, System

NO_ANSWER = "(no answer)"
"""Stands for the decision of a model that raises an error, or gives a number that is not finite."""


@dataclass(frozen=True, slots=True)
class Labels:
    """One number for two decisions, so that the anchor search can look for where they differ as for any decision.

    Where the two agree, it is that decision's own number.
    """

    names: Sequence[str]

    def of(self, old: Ints, new: Ints) -> Ints:
        return np.where(old == new, old, (old + 1) * len(self.names) + new)

    def differ(self, labels: Ints) -> Bools:
        return labels >= len(self.names)

    def old(self, labels: Ints) -> Ints:
        return np.where(self.differ(labels), labels // len(self.names) - 1, labels)

    def new(self, labels: Ints) -> Ints:
        return labels % len(self.names)

    def change(self, label: int) -> tuple[str, str]:
        old, new = divmod(label - len(self.names), len(self.names))
        return self.names[old], self.names[new]

    def subject(self, system: System, model: Model | None) -> System:
        """The system whose decisions are these labels."""
        changes = (f"{new} instead of {old}" for old in self.names for new in self.names)
        return replace(system, decisions=(*self.names, *changes), model=model, groups={})


class Pair:
    """The `reader` is the version that a trace is read for: the old one, unless the new one has more signals."""

    def __init__(self, old: System, new: System) -> None:
        _check_comparable(old, new)
        self.old, self.new = old, new
        self._reads_old = _names(new) <= _names(old)
        first, self._other = (old, new) if self._reads_old else (new, old)
        if self._other.model is None:
            raise InputError(f"{self._other.name} has no model to ask; to compare one with recorded decisions, replay")
        self.reader = replace(first, window=max(old.window, new.window))
        self.labels = Labels((*dict.fromkeys([*first.decisions, *self._other.decisions]), NO_ANSWER))
        self.can_ask = old.can_ask_model and new.can_ask_model
        self.depth = max(old.depth, new.depth)
        self.uses_previous = any(each.model and each.model.uses_previous for each in (old, new))
        self._first, self._second = (_Version(each, self.reader, self.labels) for each in (first, self._other))

    def subject(self) -> System:
        reads = tuple(sorted({*self._first.reads, *self._second.reads}))
        model = Model(self.label, self.depth, self.uses_previous, reads=reads) if self.can_ask else None
        return self.labels.subject(replace(self.reader, window=self.depth), model)

    def label(self, windows: Floats, previous: Ints) -> Ints:
        """On windows of the reader's signals."""
        return self._labelled(self._first.decide(windows, previous), self._second.decide(windows, previous))

    def labeller(self, streams: Streams) -> Callable[[Arrivals, Ints], Ints]:
        """For the reader's streams: from arrivals, and the places among them to compare, to the labels there."""
        other, second = self._other, self._second
        assert other.model
        # Its state needs a column of its own, even if the two models are the same.
        apart = replace(other, model=replace(other.model, state_key="compared"))
        recurrent = StreamModel(apart, streams.table) if other.model.has_state else None

        def label(arrivals: Arrivals, places: Ints) -> Ints:
            traffic = arrivals.traffic
            if recurrent is None:
                decided = second.decide_all(Windows(traffic.values, places, other.depth), traffic.previous[places])
            else:
                own = replace(traffic, values=second.own(traffic.values), decisions=np.zeros_like(traffic.decisions))
                if failed := recurrent.run(own, arrivals.slots, arrivals.firsts, arrivals.lasts - arrivals.firsts + 1):
                    raise ModelError(next(iter(failed.values())))
                decided = second.numbers[own.decisions[places]]
            return self._labelled(traffic.decisions[places], decided)

        return label

    def _labelled(self, first: Ints, second: Ints) -> Ints:
        return self.labels.of(first, second) if self._reads_old else self.labels.of(second, first)


class _Version:
    """Translates by name, since a version may list its signals and decisions in another order."""

    def __init__(self, system: System, reader: System, labels: Labels) -> None:
        self._system, names = system, [signal.name for signal in reader.measured]
        self._columns = [names.index(signal.name) for signal in system.measured]
        self._is_alike = system.signals == reader.signals
        self._caller = ModelCaller(system)
        self.reads = [self._columns[column] for column in (system.model.reads if system.model else ())]
        self.numbers = np.array([labels.names.index(name) for name in (*system.decisions, NO_ANSWER)])
        self._previous = np.array([system.decisions.index(n) if n in system.decisions else 0 for n in labels.names])

    def own(self, values: Floats) -> Floats:
        """Its own raw signals, with room for its outputs."""
        own = np.zeros((*values.shape[:-1], len(self._system.signals)))
        own[..., : len(self._columns)] = values[..., self._columns]
        return own

    def decide(self, windows: Floats, previous: Ints) -> Ints:
        system = self._system
        assert system.model
        windows = windows[:, -system.depth :]
        windows = windows[:, :, : len(system.signals)] if self._is_alike else self.own(windows)
        if system.model.uses_previous:
            return self.numbers[system.decide(windows, self._previous[previous])]
        decided = self._caller.answer(windows, np.empty((len(windows), 0)))[0].decisions
        return self.numbers[np.where(decided == STANDS, len(system.decisions), decided)]

    def decide_all(self, windows: Windows, previous: Ints) -> Ints:
        size = max(1, MODEL_INPUT_CELLS // (windows.length * windows.series.shape[1]))
        blocks = [slice(start, start + size) for start in range(0, len(windows), size)]
        return np.concatenate([previous[:0], *(self.decide(windows[at].stacked(), previous[at]) for at in blocks)])


def _names(system: System) -> set[str]:
    return {signal.name for signal in system.measured}


def _check_comparable(old: System, new: System) -> None:
    for each in (old, new):
        if not each.decisions:
            raise InputError(f"{each.name} takes no decisions to compare; give it some, by thresholds on its outputs")
    if not set(old.decisions) & set(new.decisions):
        raise InputError(
            f"the old version decides {', '.join(old.decisions)} and the new one {', '.join(new.decisions)}; "
            "give the same decisions the same names"
        )
    if old.period != new.period:
        raise InputError(
            f"the old version samples every {old.period:g} s and the new one every {new.period:g} s; "
            "give both one period"
        )
    if (dropped := _names(old) - _names(new)) and (added := _names(new) - _names(old)):
        raise InputError(
            f'only the old version has the signal "{min(dropped)}", and only the new one "{min(added)}"; '
            "declare both in one of them, and say what its model reads with model.signals"
        )
    units = {signal.name: signal.unit for signal in old.measured}
    for signal in new.measured:
        if signal.unit and (unit := units.get(signal.name)) and unit != signal.unit:
            raise InputError(
                f'"{signal.name}" is in {unit} in the old version and in {signal.unit} in the new one; '
                "declare one unit, and convert with model.scale"
            )
