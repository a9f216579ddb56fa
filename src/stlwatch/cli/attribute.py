"""stlwatch attribute, and stlwatch rank"""

from contextlib import closing, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stlwatch.cli import options
from stlwatch.cli.attribution_text import attribution_fields, attribution_lines, decision_lines, ranking_lines
from stlwatch.cli.printing import counted, explanation_lines, progress_bar, say, say_json
from stlwatch.errors import InputError
from stlwatch.explainer.attribution.settings import NAMED_REFERENCES, AttributionSettings

if TYPE_CHECKING:
    import numpy as np

    from stlwatch.api.attribution import Attributor
    from stlwatch.monitor.core.attributing import FiringAttribution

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
    tuning = options.given(steps=steps, samples=samples, features=features, bins=bins, segment=segment, seed=seed)
    tuning |= options.given(signed=signed or None, around_window=around_window or None)
    AttributionSettings.model_validate(tuning)
    naming = options.given(data=data, signals=signals, layout=layout, categorical=categorical, pick=pick)
    _check_outputs(out, plot, model, windows, data, reference, baseline)
    if model and windows and not (state or decision):
        if not _is_system(model):
            _refuse(options.given(baseline=baseline, previous=previous), "a system")
            found = _attributor(model, reference, **naming).attribute(
                _read(windows), method or "ig", target, plot, **tuning
            )
            _write(out, found.values)
            say_json(attribution_fields(found)) if as_json else say(*attribution_lines(found, reference or "zero", out))
            return
    elif model or not (state and decision):
        raise InputError("give either MODEL and WINDOWS, or --state FOLDER and --decision ID")
    _refuse(naming | options.given(target=target), "an ONNX or .nnet file")
    how = _Decisions(method or "shap", reference or "typical", tuning, out, plot, as_json)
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
    _check_outputs(None, plot, model, windows, data, reference)
    if _is_system(model):
        raise InputError(f"rank takes an ONNX or .nnet file, and {model} is a system; give its model's file")
    naming = options.given(data=data, signals=signals, layout=layout, categorical=categorical, pick=pick)
    tuning: dict[str, Any] = options.given(most=most, samples=samples, bins=bins, seed=seed)
    attributor, given = _attributor(model, reference, **naming), _read(windows)
    with nullcontext(lambda share: None) if as_json else progress_bar("Ranking") as progress:
        ranking = attributor.rank(given, _listed(methods), target, plot=plot, progress=progress, **tuning)
    if as_json:
        say_json({"methods": ranking.rows(), "notes": ranking.notes})
    else:
        say(*ranking_lines(ranking, reference or "zero"))


class _Decisions:
    """Attributes a system's decisions, and reports them."""

    def __init__(
        self, method: str, reference: str, tuning: dict[str, object], out: Path | None, plot: Path | None, as_json: bool
    ) -> None:
        from stlwatch.monitor.core.attributing import EVERY_CELL

        self._method, self._reference, self._out, self._plot, self._as_json = method, reference, out, plot, as_json
        self._settings = AttributionSettings.model_validate(EVERY_CELL.model_dump() | tuning)

    def stored(self, folder: Path, decision_id: str) -> None:
        from stlwatch.monitor.adapters.journal import Journal
        from stlwatch.monitor.core.attributing import DecisionAttributor
        from stlwatch.monitor.state import stored_baseline

        with closing(Journal(folder)) as journal:
            baseline, run = stored_baseline(journal)
            firing = journal.firing(decision_id, len(baseline.system.signals))
        event, window = firing.event, firing.window
        previous, decision = map(baseline.system.decisions.index, (event.previous, event.decision))
        attributor = DecisionAttributor(baseline, previous, self._chosen_reference(window.shape))
        found = attributor.attribute(window, decision, self._method, self._settings)
        anchor = asdict(firing.explain(baseline.explainer(run.search))[0])
        self._save(found.values, window, found)
        if self._as_json:
            say_json(asdict(found) | {"decision": event.decision, "explanation": anchor})
        else:
            say(*explanation_lines(anchor), "", *decision_lines(found))

    def of_windows(self, name: str, baseline_file: Path | None, previous: str | None, path: Path) -> None:
        import numpy as np

        from stlwatch.monitor.core.attributing import DecisionAttributor
        from stlwatch.simulators.catalog import load_system

        system, given = load_system(name), _read(path).astype(np.float64)
        shape, names = (system.window, len(system.signals)), system.decisions
        if given.shape[-2:] != shape or given.ndim > 3 or not given.size:
            signals = ", ".join(signal.name for signal in system.signals)
            raise InputError(
                f"{path} has shape {given.shape}; {system.name} takes windows of {shape[0]} rows of {signals}"
            )
        if previous is not None and previous not in names:
            raise InputError(f'--previous "{previous}" is none of {", ".join(names)}')
        baseline, windows = options.obtain_baseline(system, baseline_file)[0], given.reshape(-1, *shape)
        attributor = DecisionAttributor(baseline, names.index(previous or names[0]), self._chosen_reference(shape))
        decided = attributor.decide(windows).tolist()
        found = [
            attributor.attribute(*pair, self._method, self._settings) for pair in zip(windows, decided, strict=True)
        ]
        self._save(np.reshape([each.values for each in found], given.shape), windows[0], found[0])
        if self._as_json:
            say_json([asdict(each) | {"decision": names[at]} for each, at in zip(found, decided, strict=True)])
        else:
            say(f"{counted(len(found), 'window')}; the first gives {names[decided[0]]}.", *decision_lines(found[0]))

    def _chosen_reference(self, shape: tuple[int, ...]) -> Any:
        reference = _reference(self._reference)
        if not isinstance(reference, str) and reference.shape not in (shape, (1, *shape)):
            raise InputError(f"{self._reference} has shape {reference.shape}; give one window, of shape {shape}")
        return reference if isinstance(reference, str) else reference.reshape(shape).astype(float)

    def _save(self, values: Any, window: "np.ndarray", first: "FiringAttribution") -> None:
        _write(self._out, values)
        if self._plot:
            import numpy as np

            from stlwatch.explainer.attribution.pictures import draw_heat

            draw_heat(window, np.array(first.values), first.signals, first.note, self._plot)


def _is_system(model: str) -> bool:
    """A bundled system's name has no suffix, and is no file."""
    return Path(model).suffix.lower() == ".toml" or not (Path(model).suffix or Path(model).exists())


def _refuse(given: dict[str, object], home: str) -> None:
    if given:
        raise InputError(f"--{next(iter(given))} applies only to {home}")


def _check_outputs(out: Path | None, plot: Path | None, *inputs: str | Path | None) -> None:
    if plot:
        from stlwatch.explainer.anchors.pictures import check_format

        check_format(plot)
    if out and plot and out.resolve() == plot.resolve():
        raise InputError(f"--out and --plot both name {out}; choose two names")
    for path in filter(None, (out, plot)):
        options.check_output(path, *(Path(each) for each in inputs if each))


def _attributor(model: str, reference: str | None, **naming: Any) -> "Attributor":
    from stlwatch.api.attribution import Attributor

    readers: dict[str, Any] = {"data": _read, "signals": _listed, "categorical": _listed}
    arguments: dict[str, Any] = {name: readers.get(name, str)(value) for name, value in naming.items()}
    return Attributor(model, reference=_reference(reference or "zero"), **arguments)


def _listed(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",")]


def _reference(text: str) -> "str | np.ndarray":
    if text.casefold() in NAMED_REFERENCES:
        return text.casefold()
    if not Path(text).exists():
        raise InputError(f'--reference "{text}" is no file, and none of {", ".join(NAMED_REFERENCES)}')
    return _read(Path(text))


def _read(path: Path) -> "np.ndarray":
    from tokenize import TokenError

    from numpy.lib.format import open_memmap

    from stlwatch.api.arrays import numbers

    try:
        # Mapped, so that a header that claims more than the file holds costs no memory.
        array = open_memmap(path, "r")
    except (ValueError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        raise InputError(f"{path} is not a complete .npy array of numbers; write it with numpy.save") from error
    if array.dtype.kind not in "fiub":
        raise InputError(f"{path} holds {array.dtype}, not real numbers; save it after .astype(float)")
    return numbers(array, str(path), array.dtype)


def _write(path: Path | None, values: Any) -> None:
    import numpy as np

    if path:
        # Given a name, numpy would add .npy to it.
        with path.open("wb") as file:
            np.save(file, np.ascontiguousarray(values))
