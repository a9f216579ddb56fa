"""Options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stlwatch.cli.common.printing import progress_bar
from stlwatch.errors import InputError
from stlwatch.explainer.anchors.settings import SearchSettings

if TYPE_CHECKING:
    from stlwatch.monitor.core.baseline.baseline import Baseline
    from stlwatch.system import System

DEFAULT_PORT = 8000

SystemName = Annotated[str, Argument(metavar="SYSTEM", help="transmission, acas-xu, vertcas or a .toml file.")]
BaselineFile = Annotated[
    Path | None, Option(help="From `learn`. With none, a bundled system learns and caches its own.")
]
Columns = Annotated[
    list[str] | None,
    Option(metavar="FIELD=NAME", help="The input's name for a signal, time, stream or decision; [unit] may follow."),
]
TimeFormat = Annotated[
    str | None, Option(metavar="FORMAT", help="How the input's dates are written, such as '%d/%m/%Y %H:%M:%S'.")
]
Traces = Annotated[
    list[Path],
    Argument(
        metavar="TRACE...", help="JSON Lines, CSV or Parquet files, folders of them, or globs; - is standard input."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
StateFolder = Annotated[Path | None, Option(help="A state folder, as given to serve or replay.")]
FalseAlarmEvery = Annotated[
    float | None,
    Option(metavar="SAMPLES", help="At most about one false drift alarm in this many samples. [20 million]"),
]
Precision = Annotated[float | None, Option(help="The precision that an anchor must be certified at. [0.95]")]
Risk = Annotated[float | None, Option(help="The chance that an anchor's stated precision is too high. [0.05]")]
Margin = Annotated[float | None, Option(help="Each term's least margin, as a share of its signal's range. [0]")]
Terms = Annotated[int | None, Option(help="The most conditions in an anchor. [4]")]
Budget = Annotated[int | None, Option(help="The most candidate rules that a search builds. [24]")]
Seed = Annotated[int | None, Option(help="The random seed. [0]")]


def given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def search_settings(base: SearchSettings, options: dict[str, object]) -> SearchSettings:
    return SearchSettings.model_validate(base.model_dump() | options)


def pairs(texts: list[str] | None, option: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise InputError(f'{option} "{text}" must have the form NAME=VALUE')
        if found.setdefault(name, value) != value:
            raise InputError(f'{option} gives "{name}" twice, as "{found[name]}" and as "{value}"; keep one')
    return found


def with_input(system: "System", columns: list[str] | None, time_format: str | None) -> "System":
    """--column and --time-format take the place of what the system's [input] table says."""
    from stlwatch.monitor.inputs.fields import reading

    return reading(system, pairs(columns, "--column"), time_format)


def check_output(path: Path, *inputs: Path | None) -> None:
    """Before the work starts, not after it."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(
            f"cannot write {path}: " + ("it is a folder" if path.is_dir() else "its folder does not exist")
        )
    # A file is replaced by a new one, which takes the right to write in its folder.
    needed = [path] * path.exists() + [path.resolve().parent] * (path.is_file() or not path.exists())
    if not all(os.access(each, os.W_OK) for each in needed):
        raise InputError(f"cannot write {path}: permission denied")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is also an input, and would be overwritten; choose another name")


def obtain_baseline(system: "System", path: Path | None) -> tuple["Baseline", Path]:
    """The one in the file, or else the system's default one."""
    from stlwatch.api.baseline import Baseline

    with progress_bar(f"Learning a baseline of {system.name}, once") as progress:
        baseline = Baseline.load(system, path) if path else Baseline.default(system, progress)
    assert baseline.file
    return baseline.core, baseline.file
