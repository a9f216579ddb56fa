"""stlwatch check"""

import sys
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Exit, Option

from stlwatch.cli.common import options
from stlwatch.cli.common.printing import counted, say
from stlwatch.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from stlwatch.monitor.core.settings import Evaluator

SHOWN = 5
INFINITE = 1e308
"""JSON has no infinity, and null stands for unknown."""
FAILED = 3
"""The exit code. 1 and 2 are taken by errors."""


def check(
    formula: Annotated[str, Argument(help='Such as "speed > 120 implies eventually[0,5s](speed < 100)".')],
    traces: options.Traces,
    period: Annotated[float | None, Option(help="Seconds between samples. [the trace's own]")] = None,
    system: Annotated[str | None, Option(help="Use this system's units, derived signals and decisions.")] = None,
    column: options.Columns = None,
    time_format: options.TimeFormat = None,
    engine: Annotated[str, Option(metavar="batched|rtamt", help="What evaluates the formula.")] = "batched",
    exit_code: Annotated[
        bool, Option("--exit-code", help="Exit with 3 if a sample fails, or most are unknown.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON per sample.")] = False,
) -> None:
    """Check your own STL requirement on a recording."""
    from stlwatch.api.check import Check

    columns = options.pairs(column, "--column")
    run = Check(formula, traces, period, system, columns, time_format, cast("Evaluator", engine))
    summary = _Summary()
    for piece in run:
        summary.add(piece)
        if as_json:
            piece.drop("rejected").with_columns(piece["robustness"].clip(-INFINITE, INFINITE)).write_ndjson(
                sys.stdout.buffer
            )
    if summary.rejected == summary.samples:
        raise InputError(f"no record could be used; the first is {summary.rejections[0]}")
    notes = [f"trace: {note}" for note in run.notes] + summary.rejection_lines()
    if not summary.holding + summary.failing:
        needed = counted(run.requirement.root.span, "sample")
        notes.append(f"no verdict is known; each needs {needed} in a row, {run.system.period:g} s apart")
    say(
        *notes,
        *([] if as_json else summary.lines(None if run.judged_between_ticks else run.system.period)),
        to_error=as_json,
    )
    if exit_code and not summary.failing and 0 < 2 * summary.holding < summary.samples:
        say("not passed, since most verdicts are unknown", to_error=True)
    if exit_code and (summary.failing or 2 * summary.holding < summary.samples):
        raise Exit(FAILED)


class _Summary:
    def __init__(self) -> None:
        self.samples = self.holding = self.failing = self.rejected = 0
        self.rejections: list[str] = []
        self._first_failures: dict[str, dict[str, Any]] = {}
        self._least: dict[str, Any] | None = None

    def add(self, piece: "pl.DataFrame") -> None:
        failures, rejections = piece.filter(~piece["holds"]), piece["rejected"].drop_nulls()
        self.samples += piece.height
        self.holding += int(piece["holds"].sum())
        self.failing += failures.height
        self.rejected += len(rejections)
        self.rejections += rejections.head(SHOWN - len(self.rejections)).to_list()
        for failure in failures.filter(failures["stream"].is_first_distinct()).iter_rows(named=True):
            self._first_failures.setdefault(failure["stream"], failure)
        if (row := piece["robustness"].arg_min()) is not None:
            least = piece.row(row, named=True)
            self._least = min(self._least or least, least, key=lambda sample: sample["robustness"])

    def rejection_lines(self) -> list[str]:
        more = self.rejected - len(self.rejections)
        return [f"rejected {reason}" for reason in self.rejections] + [f"and {more:,} more"] * (more > 0)

    def lines(self, period: float | None) -> list[str]:
        """`period` is None if every reading was judged, and not only the samples."""
        judged = f"{counted(self.samples, 'sample')} {period:g} s apart" if period else counted(self.samples, "reading")
        unknown, failures = self.samples - self.holding - self.failing, list(self._first_failures.values())
        within = f" in {counted(len(failures), 'stream')}" if failures else ""
        return [
            *(f"first fails {_described(failure)}" for failure in failures[:SHOWN]),
            *([f"least at {_described(self._least)}"] if self._least else []),
            f"{judged}: holds on {self.holding:,}, fails on {self.failing:,}{within}, unknown on {unknown:,}",
        ]


def _described(sample: dict[str, Any]) -> str:
    return f"[{sample['stream']} t={sample['time']:.15g}] robustness {sample['robustness']:.4g}"
