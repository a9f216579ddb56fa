"""An ONNX or .nnet file as a system's model."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from stlwatch.networks.batching import Runner
from stlwatch.networks.nnet import Network, read_nnet
from stlwatch.networks.onnx_file import Export, Input, Slot, read_export
from stlwatch.networks.onnx_graph import output_limits
from stlwatch.signals import Floats
from stlwatch.simulators.custom.derived import Derivation
from stlwatch.simulators.custom.graph_network import GraphNetwork
from stlwatch.simulators.custom.graph_state import fed_back_outputs, graph_recurrence, joined, likely_state, state_slot
from stlwatch.simulators.custom.model_inputs import ModelInput, ModelInputs
from stlwatch.simulators.custom.model_outputs import Picker, check_width
from stlwatch.simulators.custom.predictor import Predictor
from stlwatch.simulators.custom.spec import InputEntry, ModelEntry, SystemFile, position_of, quoted

SCORES_AGREE = 0.9
"""Scores beside a label count only if the highest is mostly the label's. Some are of pairs of classes."""


def graph_predictor(described: SystemFile, entry: ModelEntry, file: Path, derive: Derivation | None) -> Predictor:
    export = read_export(file, is_nnet=entry.nnet is not None)
    nnet, fed_back = read_nnet(file) if entry.nnet is not None else None, fed_back_outputs(export, entry.state or {})
    model_inputs = ModelInputs.of(described, entry, _input_entries(described, entry, export, fed_back), derive)
    slots = slots_of(export, model_inputs)
    runner = Runner(export, slots, fed_back)
    picker = Picker(entry, described.decision_names, export.classes) if described.is_picked else None
    deciding = _deciding_outputs(described, entry, runner, picker, fed_back)
    if described.outputs:
        check_width(joined(runner.probed, deciding), list(described.outputs))
    scoring = _scoring_outputs(entry, export, runner, picker, deciding) if picker else []
    ranges = _header_ranges(nnet, model_inputs) if nnet else {}
    if fed_back:
        recurrence = graph_recurrence(export, runner, fed_back, deciding)
        return Predictor(model_inputs, picker, recurrence.from_start, None, recurrence)

    def run(inputs: list[Floats]) -> np.ndarray:
        return joined(runner(inputs, deciding), deciding)

    run_scores = (lambda inputs: joined(runner(inputs, scoring), scoring)) if scoring else None
    if picker is None:
        return Predictor(model_inputs, None, run, None, ranges=ranges)
    network = GraphNetwork(export, nnet, slots[0], deciding, model_inputs, picker, run, run_scores)
    return Predictor(model_inputs, picker, run, run_scores, None, ranges, network.branches, network.differentiable)


def signal_named_by(name: str, signals: list[str]) -> str | None:
    """skl2onnx names an input after each column of a data frame, with underscores for other characters."""
    alike = [signal for signal in signals if _letters(signal) == _letters(name)]
    return name if name in signals else alike[0] if len(alike) == 1 else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _input_entries(
    described: SystemFile, entry: ModelEntry, export: Export, fed_back: Mapping[str, str]
) -> dict[str, InputEntry]:
    inputs = [each for each in export.inputs if each.name not in fed_back]
    names, advice = [each.name for each in inputs], 'if an input is recurrent, set state = { INPUT = "OUTPUT" }'
    if not names:
        raise ValueError("state names all of its inputs, and one must take the signals")
    if not entry.inputs and not entry.state and (likely := likely_state(export)):
        pairs = ", ".join(f'"{name}" = "{output}"' for name, output in likely.items())
        advice = f"if it is recurrent, set state = {{ {pairs} }}"
    if len(names) == 1 and not entry.inputs:
        return {names[0]: InputEntry(signals=entry.signals or list(described.signals))}
    if entry.signals:
        raise ValueError(f"it has the inputs {quoted(names)}; give each its signals in [model.inputs], or, {advice}")
    given = {names[position_of(name, names, "input")]: each for name, each in entry.inputs.items()}
    for each in inputs:
        if each.name not in given:
            if (signal := signal_named_by(each.name, described.names)) is None:
                raise ValueError(f"nothing feeds its input {each}; give it signals in [model.inputs], or, {advice}")
            given[each.name] = InputEntry(signals=[signal])
    if (entry.mean or entry.scale) and list(given) != names:
        raise ValueError(f"with mean or scale, list [model.inputs] in the model's order: {quoted(names)}")
    return {name: given[name] for name in names}


def slots_of(export: Export, model_inputs: ModelInputs) -> list[Slot]:
    """An input that takes no signals is recurrent."""
    feeds = model_inputs.by_input
    fed = {each.name: _slot(each, feeds[each.name]) for each in export.inputs if each.name in feeds}
    rows = max(slot.rows for slot in fed.values())
    return [fed.get(each.name) or state_slot(each, rows) for each in export.inputs]


def _slot(entry: Input, feed: ModelInput) -> Slot:
    if slot := entry.slot(feed.shape):
        return slot
    others = [ModelInput(feed.columns, layout, feed.samples) for layout in ("last", "time,signal", "signal,time")]
    fitting = [f'input = "{other.layout}"' for other in others if entry.slot(other.shape)]
    advice = f"is {' or '.join(fitting)} meant?" if fitting else "check the signals, input and samples"
    given = ", ".join(map(str, feed.shape))
    raise ValueError(f'it takes {entry}, but its signals with input = "{feed.layout}" make (n, {given}); {advice}')


def _deciding_outputs(
    described: SystemFile, entry: ModelEntry, runner: Runner, picker: Picker | None, fed_back: Mapping[str, str]
) -> list[str]:
    """Those that `output` names, or that are named like the system's outputs; else the first that suits."""
    probed, wanted = runner.probed, list(described.outputs)
    names = [name for name in probed if name not in fed_back.values()] or list(probed)

    def suits(name: str) -> bool:
        return picker.fits(probed[name]) if picker and not wanted else probed[name].shape[1] == len(wanted)

    alike = [own for name in wanted if (own := signal_named_by(name, names))]
    if entry.output:
        chosen = [list(probed)[position_of(name, probed, "output")] for name in entry.output]
    elif wanted and len(alike) == len(wanted):
        chosen = alike
    else:
        chosen = [name for name in names if suits(name)][:1] or names[: None if wanted else 1]
    for name in runner.random:
        if name in fed_back.values():
            raise ValueError(f'its state "{name}" is random; export the model again in evaluation mode')
        if name in chosen:
            steady = [other for other in names if other not in runner.random and suits(other)]
            raise ValueError(random_output_message(name, steady))
    return chosen


def random_output_message(name: str, steady: list[str]) -> str:
    advice = (
        f'set output = "{steady[0]}", which is steady'
        if steady
        else "export it again in evaluation mode, with its scores or its likeliest action as an output"
    )
    return f'its output "{name}" is random, so equal samples would get different results; {advice}'


def _scoring_outputs(
    entry: ModelEntry, export: Export, runner: Runner, picker: Picker, deciding: list[str]
) -> list[str]:
    """Those that give a score for each decision, if any do. Raises ValueError if the deciding ones miss the pick."""
    probed = joined(runner.probed, deciding)
    picker.check(probed)
    highest = Picker(entry.model_copy(update={"pick": "max"}), picker.decisions, export.classes)
    steady = {name: output for name, output in runner.probed.items() if name not in runner.random}
    if picker.takes_labels(probed):
        return [name for name, output in steady.items() if _agreement(output, probed, highest) >= SCORES_AGREE][:1]
    if export.classes and entry.pick != "min" and _agreement(probed, next(iter(steady.values())), highest) < 0.5:
        raise ValueError('its highest score is mostly not that of the label it gives; use pick = "label"')
    low, high = output_limits(export.model.graph, deciding[0])
    for threshold in picker.thresholds[(picker.thresholds <= low) | (picker.thresholds >= high)]:
        raise ValueError(
            f"its output lies between {low:g} and {high:g}, so it never crosses the threshold {threshold:g}"
        )
    return deciding


def _agreement(scores: np.ndarray, labels: np.ndarray, highest: Picker) -> float:
    """The share of rows whose highest score is their label's; NaN unless they are scores and labels."""
    if scores.dtype.kind != "f" or labels.shape[1] != 1:
        return np.nan
    try:
        return float((highest.decide(np.nan_to_num(scores)) == highest.label_decisions(labels[:, 0])).mean())
    except ValueError:
        return np.nan


def _header_ranges(network: Network, model_inputs: ModelInputs) -> dict[str, tuple[float, float]]:
    """The limits that a .nnet file clips each signal's newest sample to, in the signal's own units."""
    (feed,) = model_inputs.by_input.values()
    ends = np.array([network.input_low, network.input_high]).reshape(2, *feed.shape)
    newest = ends if feed.layout == "last" else ends[:, -1] if feed.layout == "time,signal" else ends[:, :, -1]
    low, high = np.sort(newest * model_inputs.scale[feed.columns] + model_inputs.mean[feed.columns], axis=0).tolist()
    return {model_inputs.signals[column]: (low[at], high[at]) for at, column in enumerate(feed.columns)}
