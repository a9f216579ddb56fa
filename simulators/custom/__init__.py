"""A user's own system, described in a TOML file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from stlwatch.errors import InputError, ModelError, StlwatchError
from stlwatch.signals import Signal
from stlwatch.simulators.custom.derived import Derivation
from stlwatch.simulators.custom.examples import check_example
from stlwatch.simulators.custom.files import find_file, read_description
from stlwatch.simulators.custom.function_model import function_predictor
from stlwatch.simulators.custom.predictor import Predictor
from stlwatch.simulators.custom.simulator import SteppedSimulator, faults_of
from stlwatch.simulators.custom.spec import ModelEntry, SystemFile
from stlwatch.simulators.custom.user_code import UserCode
from stlwatch.system import InputSettings, System


def load_custom(path: Path) -> System:
    return build_system(read_description(path), path)


def build_system(described: SystemFile, path: Path) -> System:
    with _reported(InputError, f"{path}"):
        derive = Derivation(described) if described.derived else None
    system = System(
        name=path.stem,
        period=described.period,
        window=described.window,
        signals=tuple(
            Signal(name, entry.unit, entry.default, entry.description) for name, entry in described.signals.items()
        ),
        decisions=tuple(described.decision_names),
        model=None,
        derived=tuple(
            Signal(name, entry.unit, description=entry.description) for name, entry in described.derived.items()
        ),
        derive=derive,
        requirements=described.requirements,
        model_ranges=described.ranges,
        decision_descriptions={entry.name: entry.description for entry in described.decisions if entry.description},
        groups={name: tuple(members) for name, members in described.groups.items()},
        input=InputSettings(**described.input.model_dump()),
        file=path.resolve(),
    )
    if described.model is None:
        return system

    code, signals = UserCode(path.parent), list(described.signals)
    with _reported(ModelError, f"{path}: cannot load the model"):
        predictor = _predictor(described, described.model, path.parent, code, derive)
    model = predictor.model(path, signals, len(system.decisions))
    own_ranges = {name: ends for name, ends in predictor.ranges.items() if name in signals}
    system = replace(system, model=model, model_ranges={**own_ranges, **system.model_ranges})
    for number, example in enumerate(described.examples, 1):
        with _reported(ModelError, f"{path}: known example {number} fails"):
            check_example(system, example)
    if entry := described.simulator:
        with _reported(ModelError, f"{path}: cannot load the simulator"):
            simulator = SteppedSimulator(code.function(entry.python), entry.world, system, model, path)
            system = replace(system, simulator=simulator, faults=faults_of(entry, signals))
    return system


def _predictor(
    described: SystemFile, entry: ModelEntry, folder: Path, code: UserCode, derive: Derivation | None
) -> Predictor:
    if entry.python is not None:
        return function_predictor(described, entry, code.function(entry.python), derive)
    # onnx and onnxruntime are slow to import.
    from stlwatch.simulators.custom.graph_model import graph_predictor

    return graph_predictor(described, entry, find_file(folder, entry.onnx or entry.nnet or ""), derive)


@contextmanager
def _reported(kind: type[StlwatchError], place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, ModelError) as error:
        raise kind(f"{place}: {error}") from error
