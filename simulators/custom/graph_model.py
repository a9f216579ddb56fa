"""An ONNX or .nnet file as a system's model."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from stlwatch.networks.batching import Outputs, Runner
from stlwatch.networks.nnet import read_nnet
from stlwatch.networks.onnx_file import Export, Input, Slot, read_export
from stlwatch.signals import Floats
from stlwatch.simulators.custom.model_inputs import ModelInput, ModelInputs
from stlwatch.simulators.custom.model_outputs import Picker
from stlwatch.simulators.custom.predictor import Predictor
from stlwatch.simulators.custom.spec import InputEntry, ModelEntry, SystemFile, position_of, quoted

SCORES_AGREE = 0.9
"""Scores beside a label count only if the highest is mostly the label's. Some are of pairs of classes."""


def graph_predictor(
    described: SystemFile, entry: ModelEntry, file: Path, derive: Callable[[Floats], Floats] | None
) -> Predictor:
    export = read_export(file, is_nnet=entry.nnet is not None)
    inputs = _input_entries(described, entry, export)
    model_inputs = ModelInputs(entry, inputs, described.names, described.window, derive, described.ranges)
    runner = Runner(export, slots_of(export, model_inputs))
    picker = Picker(entry, described.decision_names, export.classes)
    deciding = _deciding_outputs(entry, runner.probed, picker)
    probed = _joined(runner.probed, deciding)
    # Made-up rows may give no number, so only the output's form is tried here.
    picker.decide(probed[:0])
    highest = Picker(entry.model_copy(update={"pick": "max"}), described.decision_names, export.classes)
    if picker.takes_labels(probed):
        shares = {name: _agreement(output, probed, highest) for name, output in runner.probed.items()}
        scoring = [name for name, share in shares.items() if share >= SCORES_AGREE][:1]
    else:
        scoring, first = deciding, next(iter(runner.probed.values()))
        if export.classes and entry.pick != "min" and _agreement(probed, first, highest) < 0.5:
            raise ValueError('its highest score is mostly not that of the label it gives; use pick = "label"')
    return Predictor(
        model_inputs,
        picker,
        run=lambda inputs: _joined(runner(inputs, deciding), deciding),
        run_scores=(lambda inputs: _joined(runner(inputs, scoring), scoring)) if scoring else None,
        ranges=_header_ranges(file, model_inputs) if entry.nnet is not None else {},
    )


def signal_named_by(name: str, signals: list[str]) -> str | None:
    """skl2onnx names an input after each column of a data frame, with underscores for other characters."""
    alike = [signal for signal in signals if _letters(signal) == _letters(name)]
    return name if name in signals else alike[0] if len(alike) == 1 else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _input_entries(described: SystemFile, entry: ModelEntry, export: Export) -> dict[str, InputEntry]:
    names = [each.name for each in export.inputs]
    if len(names) == 1 and not entry.inputs:
        return {names[0]: InputEntry(signals=entry.signals or list(described.signals))}
    if entry.signals:
        raise ValueError(f"it has the inputs {quoted(names)}; give each its signals in [model.inputs]")
    given = {names[position_of(name, names, "input")]: each for name, each in entry.inputs.items()}
    for each in export.inputs:
        if each.name not in given:
            if (signal := signal_named_by(each.name, described.names)) is None:
                raise ValueError(f'nothing feeds its input {each}; add "{each.name}" = [SIGNALS] to [model.inputs]')
            given[each.name] = InputEntry(signals=[signal])
    if (entry.mean or entry.scale) and list(given) != names:
        raise ValueError(f"with mean or scale, list [model.inputs] in the model's order: {quoted(names)}")
    return {name: given[name] for name in names}


def slots_of(export: Export, model_inputs: ModelInputs) -> list[Slot]:
    return [_slot(each, model_inputs.by_input[each.name]) for each in export.inputs]


def _slot(entry: Input, feed: ModelInput) -> Slot:
    if slot := entry.slot(feed.shape):
        return slot
    others = [ModelInput(feed.columns, layout, feed.samples) for layout in ("last", "time,signal", "signal,time")]
    fitting = [f'input = "{other.layout}"' for other in others if entry.slot(other.shape)]
    advice = f"is {' or '.join(fitting)} meant?" if fitting else "check the signals, input and samples"
    given = ", ".join(map(str, feed.shape))
    raise ValueError(f'it takes {entry}, but its signals with input = "{feed.layout}" make (n, {given}); {advice}')


def _deciding_outputs(entry: ModelEntry, probed: Outputs, picker: Picker) -> list[str]:
    """Those named; else the first that suits the pick."""
    names = list(probed)
    if entry.output:
        return [names[position_of(name, names, "output")] for name in entry.output]
    return [next((name for name in names if picker.fits(probed[name])), names[0])]


def _agreement(scores: np.ndarray, labels: np.ndarray, highest: Picker) -> float:
    """The share of rows whose highest score is their label's; NaN unless they are scores and labels."""
    if scores.dtype.kind != "f" or labels.shape[1] != 1:
        return np.nan
    try:
        return float((highest.decide(np.nan_to_num(scores)) == highest.label_decisions(labels[:, 0])).mean())
    except ValueError:
        return np.nan


def _joined(outputs: Outputs, names: list[str]) -> np.ndarray:
    return outputs[names[0]] if len(names) == 1 else np.concatenate([outputs[name] for name in names], axis=1)


def _header_ranges(file: Path, model_inputs: ModelInputs) -> dict[str, tuple[float, float]]:
    """The limits that a .nnet file clips each signal's newest sample to, in the signal's own units."""
    network, (feed,) = read_nnet(file), model_inputs.by_input.values()
    ends = np.array([network.input_low, network.input_high]).reshape(2, *feed.shape)
    newest = ends if feed.layout == "last" else ends[:, -1] if feed.layout == "time,signal" else ends[:, :, -1]
    low, high = np.sort(newest * model_inputs.scale[feed.columns] + model_inputs.mean[feed.columns], axis=0).tolist()
    return {model_inputs.signals[column]: (low[at], high[at]) for at, column in enumerate(feed.columns)}
