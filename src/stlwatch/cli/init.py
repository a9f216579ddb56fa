"""stlwatch init"""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stlwatch.cli.common import options
from stlwatch.cli.common.printing import say
from stlwatch.errors import InputError, ModelError

if TYPE_CHECKING:
    from stlwatch.simulators.custom.init.sample import Sample


def init(
    files: Annotated[
        list[str],
        Argument(metavar="[MODEL] TRACE", help="An .onnx or .nnet file or FILE.py:FUNCTION, and a recording."),
    ],
    out: Annotated[Path | None, Option(help="The .toml file to write. [named after the model or trace]")] = None,
    column: options.Columns = None,
) -> None:
    """Write a starting .toml file from your model and a trace, or from a trace that has a decision column."""
    from stlwatch.monitor.inputs.init_sample import sample_trace

    if len(files) > 2:
        raise InputError("give a model and a trace, or a trace alone")
    trace, model = Path(files[-1]), files[0] if len(files) == 2 else None
    if str(trace) == "-" or trace.suffix.lower() in (".onnx", ".nnet"):
        raise InputError("the last argument must be a trace's file, as in: stlwatch init pump.onnx log.csv")
    out = out or Path(f"{Path(files[0]).name.partition('.')[0]}.toml")
    if out.suffix.lower() != ".toml":
        raise InputError(f"--out is {out}; a system's file must end in .toml")
    options.check_output(out)
    if out.exists():
        raise InputError(f"{out} exists and may hold your edits; remove it, or choose another --out")

    given = options.pairs(column, "--column")
    sample, renamed = sample_trace(trace, given)
    notes = [f"The trace's samples are {sample.period:g} s apart."]
    if len(renamed) > len(given):
        notes.append(f'Guessed: the column "{renamed["stream"]}" names the streams, since times repeat.')
    mapped = [word for pair in renamed.items() for word in ("--column", "=".join(pair))]
    command = shlex.join(["stlwatch", "replay", str(out), str(trace), *mapped])
    text = _with_model(model, sample, out, notes) if model else _without_model(trace, sample, out, notes)
    with out.open("x", encoding="utf-8") as file:
        file.write(text)
    say(*notes, f"wrote {out}; next: {command}")


def _without_model(trace: Path, sample: "Sample", out: Path, notes: list[str]) -> str:
    from stlwatch.signals import MAX_SIGNALS
    from stlwatch.simulators.custom.files import parse_description
    from stlwatch.simulators.custom.init.template import starting_text
    from stlwatch.simulators.custom.spec import quoted

    if len(sample.decisions) < 2:
        found = f"records only {quoted(sample.decisions)}" if sample.decisions else 'has no "decision" column'
        raise InputError(f"{trace} {found}; name the column to explain with --column decision=NAME, or give a model")
    signals = [signal.name for signal in sample.signals][:MAX_SIGNALS]
    notes.append(f"With no model, the recorded decisions are explained: {quoted(sample.decisions)}.")
    notes.append(f"Guessed: they rest on {quoted(signals)}. Remove any that only follows from the decision.")
    text = starting_text(sample, list(sample.decisions), {}, signals, notes)
    parse_description(text, out)
    return text


def _with_model(model: str, sample: "Sample", out: Path, notes: list[str]) -> str:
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
        guess = guess_model(kind, model, sample)
    except (ValueError, ModelError) as error:
        raise ModelError(f"cannot fit {model} to the trace: {error}") from error
    found, folder = Path(file).absolute(), out.parent.resolve()
    is_elsewhere = Path(file).is_absolute() and not found.is_relative_to(folder)
    written = (found if is_elsewhere else Path(os.path.relpath(found, folder))).as_posix()
    keys = {kind: written + colon + function} | guess.keys
    entries = keys.get("inputs", {"": keys}).values()
    signals = list(dict.fromkeys(name for entry in entries for name in entry["signals"]))
    notes += guess_notes(guess, sample)
    draft = starting_text(sample, guess.decisions, keys, signals, notes)
    notes.append(trial_note(build_system(parse_description(draft, out), out.stem, out), sample))
    return starting_text(sample, guess.decisions, keys, signals, notes)
