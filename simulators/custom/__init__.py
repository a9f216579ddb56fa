"""A user's own system, described in a TOML file or by the same keys in Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from stlwatch.errors import InputError, ModelError, StlwatchError
from stlwatch.signals import Signal
from stlwatch.simulators.custom.conditions import Conditions
from stlwatch.simulators.custom.derived import Derivation
from stlwatch.simulators.custom.examples import check_example
from stlwatch.simulators.custom.files import find_file, read_description
from stlwatch.simulators.custom.function_model import function_predictor
from stlwatch.simulators.custom.predictor import Predictor
from stlwatch.simulators.custom.simulator import SteppedSimulator, faults_of
from stlwatch.simulators.custom.spec import ModelEntry, SystemFile
from stlwatch.simulators.custom.user_code import UserCode, own_source
from stlwatch.system import InputSettings, System, file_hashes


def load_custom(path: Path) -> System:
    return build_system(read_description(path), path.stem, path)


def build_system(described: SystemFile, name: str, path: Path | None = None) -> System:
    """`path` is its TOML file. With none, the files that it names are sought from the working folder."""
    place, folder = str(path or name), path.parent if path else Path()
    with _reported(InputError, place):
        derive = Derivation(described) if described.derived else None
        conditions = Conditions(described, derive) if described.has_conditions else None
    system = System(
        name=name,
        period=described.period,
        window=described.window,
        signals=(
            *(Signal(key, entry.unit, entry.default, entry.description) for key, entry in described.signals.items()),
            # With a default, no input needs a column for an output. The model fills it in.
            *(Signal(key, entry.unit, 0.0, entry.description) for key, entry in described.outputs.items()),
        ),
        output_count=len(described.outputs),
        decisions=tuple(described.decision_names),
        model=None,
        derived=tuple(Signal(key, entry.unit, None, entry.description) for key, entry in described.derived.items()),
        derive=derive,
        derived_from=derive.sources if derive else {},
        requirements=described.requirements,
        model_ranges=described.ranges,
        decision_descriptions={entry.name: entry.description for entry in described.decisions if entry.description},
        groups={group: tuple(members) for group, members in described.groups.items()},
        input=InputSettings(**described.input.model_dump()),
        # The file itself may be a link, as in a Kubernetes volume, and the files that it names lie beside the link.
        file=path and folder.resolve() / path.name,
        hashes=file_hashes([path] if path and path.is_file() else []),
        can_reload=path is not None,
    )
    if described.model is None:
        return system

    code, signals = UserCode(folder), list(described.signals)
    with _reported(ModelError, f"{place}: cannot load the model"):
        predictor, files = _predictor(described, described.model, folder, code, derive)
    own_ranges = {key: ends for key, ends in predictor.ranges.items() if key in signals}
    model = predictor.model(place, described, conditions)
    hashes = {**system.hashes, **file_hashes(files)}
    system = replace(system, model=model, model_ranges={**own_ranges, **system.model_ranges}, hashes=hashes)
    for number, example in enumerate(described.examples, 1):
        with _reported(ModelError, f"{place}: known example {number} fails"):
            check_example(system, model, example)
    if entry := described.simulator:
        with _reported(ModelError, f"{place}: cannot load the simulator"):
            simulator = SteppedSimulator(code.function(entry.python), entry.world, system, model, place)
            system = replace(system, simulator=simulator, faults=faults_of(entry, signals))
    return system


def _predictor(
    described: SystemFile, entry: ModelEntry, folder: Path, code: UserCode, derive: Derivation | None
) -> tuple[Predictor, list[Path]]:
    """With the files that it is made from."""
    if entry.python is not None:
        function = code.function(entry.python)
        return function_predictor(described, entry, function, derive), own_source(function)
    # onnx and onnxruntime are slow to import.
    from stlwatch.networks.onnx_file import export_files
    from stlwatch.simulators.custom.graph_model import graph_predictor

    file = find_file(folder, entry.onnx or entry.nnet or "")
    return graph_predictor(described, entry, file, derive), export_files(file) if entry.onnx else [file]


@contextmanager
def _reported(kind: type[StlwatchError], place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, ModelError) as error:
        raise kind(f"{place}: {error}") from error
