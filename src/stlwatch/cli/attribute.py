"""stlwatch attribute, and stlwatch rank"""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stlwatch.cli.attribution_text import attribution_fields, attribution_lines, ranking_lines
from stlwatch.cli.common import options
from stlwatch.cli.common.printing import progress_bar, say, say_json
from stlwatch.errors import InputError
from stlwatch.explainer.attribution.settings import AttributionSettings

if TYPE_CHECKING:
    from stlwatch.api.attribution import Attributor

Target = Annotated[int | None, Option(help="The output to explain, from 0. [the decided one]")]
Reference = Annotated[
    str | None,
    Option(help="What absent cells become: zero, mean, typical or a .npy window. [zero; typical for a system]"),
]
Data = Annotated[Path | None, Option(help="Windows like those that the model meets, as .npy. [WINDOWS]")]
Signals = Annotated[str | None, Option(metavar="A,B", help="The signals' names.")]
Order = Annotated[str | None, Option(help='"time,signal" or "signal,time". [time is the longer axis]')]
Categorical = Annotated[str | None, Option(metavar="A,B", help="Signals whose values are codes.")]
Pick = Annotated[str | None, Option(help="min if the least output is the decision. [max]")]
Samples = Annotated[int | None, Option(help="Model calls per window. [LIME 5000; SHAP 2048 and two a cell]")]
Bins = Annotated[str | None, Option(help="LIME's bins: quartile, decile, entropy or none. [quartile]")]


def attribute(
    model: Annotated[str | None, Argument(metavar="MODEL", help="An ONNX or .nnet file, or a system.")] = None,
    windows: Annotated[Path | None, Argument(metavar="WINDOWS", help="A .npy array in the model's layout.")] = None,
    method: Annotated[str | None, Option(help="saliency, ig, deeplift, lime or shap. [ig; shap for a system]")] = None,
    out: Annotated[Path | None, Option(help="Write the values as .npy, in the shape of WINDOWS.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the first window's values: .png, .svg or .pdf.")] = None,
    target: Target = None,
    reference: Reference = None,
    data: Data = None,
    signals: Signals = None,
    layout: Order = None,
    categorical: Categorical = None,
    pick: Pick = None,
    signed: Annotated[bool, Option("--signed", help="Keep the sign of saliency.")] = False,
    steps: Annotated[int | None, Option(help="Steps of Integrated Gradients. [50]")] = None,
    samples: Samples = None,
    features: Annotated[int | None, Option(help="Cells that LIME keeps; 0 for all. [10; all for a system]")] = None,
    bins: Bins = None,
    around_window: Annotated[bool, Option("--around-window", help="With no bins, draw around the window.")] = False,
    segment: Annotated[int | None, Option(help="Samples of a signal that SHAP takes together. [1]")] = None,
    seed: options.Seed = None,
    baseline: options.BaselineFile = None,
    previous: Annotated[str | None, Option(help="A system's decision before each window. [its first]")] = None,
    state: options.StateFolder = None,
    decision: Annotated[str | None, Option(metavar="ID", help="A stored decision, with --state.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show which signal mattered to a model, and when."""
    from stlwatch.api.arrays import read_array, write_array

    tuning = options.given(steps=steps, samples=samples, features=features, bins=bins, segment=segment, seed=seed)
    tuning |= options.given(signed=signed or None, around_window=around_window or None)
    AttributionSettings.model_validate(tuning)
    naming = options.given(data=data, signals=signals, layout=layout, categorical=categorical, pick=pick)
    _check_outputs(out, plot, model, windows, data, reference, baseline)
    if model and windows and not (state or decision):
        if not _is_system(model):
            _refuse(options.given(baseline=baseline, previous=previous), "a system")
            found = _attributor(model, reference, **naming).attribute(
                read_array(windows), method or "ig", target, plot, **tuning
            )
            write_array(out, found.values)
            say_json(attribution_fields(found)) if as_json else say(*attribution_lines(found, reference or "zero", out))
            return
    elif model or not (state and decision):
        raise InputError("give either MODEL and WINDOWS, or --state FOLDER and --decision ID")
    _refuse(naming | options.given(target=target), "an ONNX or .nnet file")
    from stlwatch.cli.attribute_decisions import Decisions

    how = Decisions(method or "shap", reference or "typical", tuning, out, plot, as_json)
    if state and decision:
        _refuse(options.given(baseline=baseline, previous=previous), "a system and its windows")
        how.stored(state, decision)
    elif model and windows:
        how.of_windows(model, baseline, previous, windows)


def rank(
    model: Annotated[str, Argument(metavar="MODEL", help="An ONNX or .nnet file.")],
    windows: Annotated[Path, Argument(metavar="WINDOWS", help="A .npy array in the model's layout.")],
    methods: Annotated[str | None, Option(metavar="A,B", help="Of the five, and anchor. [all that apply]")] = None,
    most: Annotated[int | None, Option(help="The most windows to rank on. [20]")] = None,
    plot: Annotated[Path | None, Option(help="Draw the curves: .png, .svg or .pdf.")] = None,
    target: Target = None,
    reference: Reference = None,
    data: Data = None,
    signals: Signals = None,
    layout: Order = None,
    categorical: Categorical = None,
    pick: Pick = None,
    samples: Samples = None,
    bins: Bins = None,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
) -> None:
    """Rank the attribution methods by their faithfulness to a model."""
    from stlwatch.api.arrays import read_array

    _check_outputs(None, plot, model, windows, data, reference)
    if _is_system(model):
        raise InputError(f"rank takes an ONNX or .nnet file, and {model} is a system; give its model's file")
    naming = options.given(data=data, signals=signals, layout=layout, categorical=categorical, pick=pick)
    tuning: dict[str, Any] = options.given(most=most, samples=samples, bins=bins, seed=seed)
    attributor, given = _attributor(model, reference, **naming), read_array(windows)
    with nullcontext(lambda share: None) if as_json else progress_bar("Ranking") as progress:
        ranking = attributor.rank(given, _listed(methods), target, plot=plot, progress=progress, **tuning)
    if as_json:
        say_json({"methods": ranking.rows(), "notes": ranking.notes})
    else:
        say(*ranking_lines(ranking, reference or "zero"))


def _is_system(model: str) -> bool:
    """A bundled system's name has no suffix, and is no file."""
    return Path(model).suffix.lower() == ".toml" or not (Path(model).suffix or Path(model).exists())


def _refuse(given: dict[str, object], command: str) -> None:
    if given:
        raise InputError(f"--{next(iter(given))} applies only to {command}")


def _check_outputs(out: Path | None, plot: Path | None, *inputs: str | Path | None) -> None:
    if plot:
        from stlwatch.explainer.anchors.pictures import check_format

        check_format(plot)
    if out and plot and out.resolve() == plot.resolve():
        raise InputError(f"--out and --plot both name {out}; choose two names")
    for path in filter(None, (out, plot)):
        options.check_output(path, *(Path(each) for each in inputs if each))


def _attributor(model: str, reference: str | None, **naming: Any) -> "Attributor":
    from stlwatch.api.arrays import read_array, read_reference
    from stlwatch.api.attribution import Attributor

    readers: dict[str, Any] = {"data": read_array, "signals": _listed, "categorical": _listed}
    arguments: dict[str, Any] = {name: readers.get(name, str)(value) for name, value in naming.items()}
    return Attributor(model, reference=read_reference(reference or "zero"), **arguments)


def _listed(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]
