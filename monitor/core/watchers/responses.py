"""Response rules on live traffic. Each window on which one holds is a promise, which is judged at its deadline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stlwatch.explainer.anchors.anchor import scope_of, screen_of
from stlwatch.explainer.anchors.response import LONGEST_DEADLINE, Response, ResponseListing
from stlwatch.explainer.formulas.verdicts import WORD, count, pack
from stlwatch.jit import kernel
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.monitor.core.streams.traffic import Traffic
from stlwatch.monitor.core.watchers.rtamt_monitors import RtamtMonitor, screen_with_rtamt
from stlwatch.signals import Bits, Bools, Ints, Windows
from stlwatch.system import System

NO_PROMISES = np.zeros(2 * LONGEST_DEADLINE + 1, np.uint64)
"""A stream's state: the rules that held on each of its last samples, those of them not yet met, and its stay."""
OUTSIDE, KEEPING, REPORTED = range(3)
"""A stay is a run of samples on which some deadline falls. It is reported once: at its first miss, or at its end."""
NOTHING, KEPT, MISSED = range(3)


@dataclass(frozen=True, kw_only=True)
class LiveResponse(ResponseListing):
    live_matches: int
    """Live windows on which it held, and whose deadline has come."""
    live_precision: float | None


class ResponseMonitor:
    def __init__(self, system: System, rules: Sequence[Response], evaluator: Evaluator = "batched") -> None:
        self.rules, self._system = rules, system
        self.tallies = np.zeros((2, WORD), np.int64)
        """Per rule, the promises that it broke, and those that it kept."""
        self._screen = screen_of(rules, system.all_signals, system.decisions, system.window)
        self._monitors = [RtamtMonitor(rule.condition, system.all_signals) for rule in rules if evaluator == "rtamt"]
        meets = [[name in rule.decisions for rule in rules] for name in system.decisions]
        due = [[rule.within == age for rule in rules] for age in range(LONGEST_DEADLINE + 1)]
        self._met_by, self._due_at = (pack(np.array(flags, bool, ndmin=2))[:, 0].copy() for flags in (meets, due))

    def advance(self, traffic: Traffic, ends: Ints, firsts: Ints, lasts: Ints, states: Bits, slots: Ints) -> Ints:
        """Follows each stream's rows from first to last, with its row of `states`. Returns each row's report.

        `ends` are the rows that end a full window.
        """
        windows, previous = Windows(traffic.values, ends, self._system.window), traffic.previous[ends]
        if self._monitors:
            scopes = [scope_of(rule.previous, self._system.decisions) for rule in self.rules]
            verdicts = screen_with_rtamt(self._monitors, scopes, windows, previous)
        else:
            verdicts = self._screen(windows, previous)
        return _judge(
            verdicts, ends, traffic.decisions, traffic.ages, traffic.held, firsts, lasts, states, slots,
            self._met_by, self._due_at, self.tallies,
        )  # fmt: skip

    def live(self) -> list[LiveResponse]:
        return [
            LiveResponse.of(
                rule, live_matches=broken + kept, live_precision=kept / (broken + kept) if broken + kept else None
            )
            for rule, broken, kept in zip(self.rules, *self.tallies.tolist(), strict=False)
        ]


def deadline_miss_rate(system: System, rules: Sequence[Response], traffic: Traffic) -> float:
    """The share of stays that miss a deadline, in the held-out half of healthy traffic."""
    if not rules:
        return 0.0
    ends = np.flatnonzero(traffic.is_full(system.window) & ~traffic.held & traffic.held_out(system.window))
    firsts = np.flatnonzero(np.diff(traffic.streams, prepend=traffic.streams[0] - 1))
    lasts, states = np.append(firsts[1:], len(traffic)) - 1, np.tile(NO_PROMISES, (len(firsts), 1))
    reports = ResponseMonitor(system, rules).advance(traffic, ends, firsts, lasts, states, np.arange(len(firsts)))
    return count(reports == MISSED) / max(1, count(reports != NOTHING))


@kernel(nogil=True)
def _judge(
    verdicts: Bits,
    ends: Ints,
    decisions: Ints,
    ages: Ints,
    bridged: Bools,
    firsts: Ints,
    lasts: Ints,
    states: Bits,
    slots: Ints,
    met_by: Bits,
    due_at: Bits,
    tallies: Ints,
) -> Ints:
    reports, held = np.zeros(len(ages), np.int64), np.zeros(len(ages), np.uint64)
    for window in range(len(ends)):
        held[ends[window]] = verdicts[window, 0]
    depth = len(due_at) - 1
    for stream in range(len(slots)):
        slot, is_idle = slots[stream], False
        for row in range(firsts[stream], lasts[stream] + 1):
            if is_idle and not held[row]:
                continue
            # A promise that a gap cuts short counts on neither side.
            follows = ages[row] == ages[row - 1] + 1 and not bridged[row]
            made = unmet = held[row]
            due = missed = waiting = np.uint64(0)
            for age in range(depth + 1):
                unmet &= ~met_by[decisions[row]]
                due, missed = due | made & due_at[age], missed | unmet & due_at[age]
                if age < depth:
                    waiting |= made
                    made, states[slot, age] = states[slot, age] * np.uint64(follows), made
                    unmet, states[slot, depth + age] = states[slot, depth + age] * np.uint64(follows), unmet
            for rule in range(WORD if due else 0):
                bit = np.uint64(1) << np.uint64(rule)
                if due & bit:
                    tallies[0 if missed & bit else 1, rule] += 1
            stay = states[slot, -1]
            if stay != REPORTED and (missed or (stay == KEEPING and not due)):
                reports[row] = MISSED if missed else KEPT
            states[slot, -1] = OUTSIDE if not due else REPORTED if missed or stay == REPORTED else KEEPING
            is_idle = not (waiting or due)
    return reports
