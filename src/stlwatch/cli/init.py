"""stlwatch init"""

import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stlwatch.cli.common import options
from stlwatch.cli.common.printing import say
from stlwatch.errors import InputError, ModelError

if TYPE_CHECKING:
    from stlwatch.simulators.custom.init.sample import Sample

PICKS = ("max", "min", "label", "threshold")
MODEL_SUFFIXES = (".onnx", ".nnet", ".py", ".pt", ".pth", ".pkl", ".joblib", ".h5")
"""The last five are refused, with advice on exporting them."""


def init(
    files: Annotated[
        list[str],
        Argument(metavar="[MODEL] TRACE...", help="An .onnx or .nnet file or FILE.py:FUNCTION, and recordings."),
    ],
    out: Annotated[Path | None, Option(help="The .toml file to write. [named after the model or trace]")] = None,
    column: options.Columns = None,
    time_format: options.TimeFormat = None,
    pick: Annotated[
        str | None,
        Option(metavar="max|min|label|threshold", help="How the model's output gives the decision. [guessed]"),
    ] = None,
) -> None:
    """Write a starting .toml file from a recording, and from your model if you have one."""
    from stlwatch.monitor.inputs.init_sample import sample_trace

    model = files[0] if _is_model(files[0]) else None
    traces = files[bool(model) :]
    if not traces or any(trace == "-" or _is_model(trace) for trace in traces):
        raise InputError("the last argument must be a trace's file, as in: stlwatch init pump.onnx log.csv")
    if pick and (pick := pick.strip().lower()) and not (model and pick in PICKS):
        raise InputError(f"--pick is one of {', '.join(PICKS)}, and needs a model")
    out = out or Path(re.sub(r"[*?[\]]", "", Path(files[0]).absolute().name.partition(".")[0]) or "system").with_suffix(
        ".toml"
    )
    if out.suffix.lower() != ".toml":
        raise InputError(f"--out is {out}; a system's file must end in .toml")
    options.check_output(out)
    if out.exists():
        raise InputError(f"{out} exists and may hold your edits; remove it, or choose another --out")

    given = options.pairs(column, "--column")
    sample, renamed = sample_trace([Path(trace) for trace in traces], given, time_format)
    notes = [f"The trace's samples are {sample.period:g} s apart."]
    if len(renamed) > len(given):
        notes.append(f'Guessed: the column "{renamed["stream"]}" names the streams, since times repeat.')
    reading = options.given(columns=renamed or None, time_format=time_format)
    text = (
        _with_model(model, pick, sample, reading, out, notes) if model else _without_model(sample, reading, out, notes)
    )
    with out.open("x", encoding="utf-8") as file:
        file.write(text)
    say(*notes, f"wrote {out}; next: {shlex.join(['stlwatch', 'replay', str(out), *traces])}")


def _is_model(argument: str) -> bool:
    return ".py:" in argument.lower() or argument.lower().endswith(MODEL_SUFFIXES)


def _without_model(sample: "Sample", reading: dict[str, Any], out: Path, notes: list[str]) -> str:
    from stlwatch.simulators.custom.files import parse_description
    from stlwatch.simulators.custom.init.columns import watched_signals
    from stlwatch.simulators.custom.init.template import starting_text
    from stlwatch.simulators.custom.spec import quoted

    signals, left_out = watched_signals(sample)
    decisions = list(sample.decisions) if len(sample.decisions) > 1 else []
    if decisions:
        notes.append(f"With no model, the recorded decisions are explained: {quoted(decisions)}.")
        notes.append(f"Guessed: they rest on {quoted(signals)}. Remove any that only follows from the decision.")
    else:
        notes.append(f"These signals are watched for drift, and by any requirements that you add: {quoted(signals)}.")
        notes += [f"The trace records only {quoted(sample.decisions)}, so nothing is explained."] * len(
            sample.decisions
        )
    notes += left_out
    text = starting_text(sample, decisions, {}, signals, reading, notes)
    parse_description(text, out)
    return text


def _with_model(
    model: str, pick: str | None, sample: "Sample", reading: dict[str, Any], out: Path, notes: list[str]
) -> str:
    from stlwatch.simulators.custom import build_system
    from stlwatch.simulators.custom.files import parse_description
    from stlwatch.simulators.custom.init.guess import guess_model
    from stlwatch.simulators.custom.init.notes import guess_notes, trial_note
    from stlwatch.simulators.custom.init.template import starting_text

    file, colon, function = model.rpartition(":") if ".py:" in model.lower() else (model, "", "")
    if Path(file).suffix.lower() == ".py" and not function:
        raise InputError(f"name the function too, as in {file}:decide")
    kind = "python" if function else "nnet" if Path(file).suffix.lower() == ".nnet" else "onnx"
    try:
        guess = guess_model(kind, model, sample, pick)
    except (ValueError, ModelError) as error:
        raise ModelError(f"cannot fit {model} to the trace: {error}") from error
    found, folder = Path(file).absolute(), out.parent.resolve()
    is_elsewhere = Path(file).is_absolute() and not found.is_relative_to(folder)
    written = (found if is_elsewhere else Path(os.path.relpath(found, folder))).as_posix()
    keys = {kind: written + colon + function} | guess.keys
    entries = keys.get("inputs", {"": keys}).values()
    signals = list(dict.fromkeys(name for entry in entries for name in entry["signals"]))
    notes += guess_notes(guess, sample)
    draft = starting_text(sample, guess.decisions, keys, signals, reading, notes)
    notes.append(trial_note(build_system(parse_description(draft, out), out.stem, out), sample))
    return starting_text(sample, guess.decisions, keys, signals, reading, notes)
