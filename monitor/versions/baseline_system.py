"""The system of a baseline that was given alone. A baseline may be a stranger's, so no code that it names is run."""

from contextlib import suppress
from pathlib import Path

from stlwatch.errors import InputError, StlwatchError
from stlwatch.monitor.core.baseline.baseline import Manifest, Outline
from stlwatch.simulators.catalog import BUNDLED, load_system
from stlwatch.simulators.custom import build_system
from stlwatch.simulators.custom.files import read_description
from stlwatch.system import System, file_hashes


def system_of_baseline(manifest: Manifest, path: Path) -> System:
    """A bundled one, or that of its unchanged file, or else just its signals and decisions."""
    outline, provenance = manifest.system, manifest.provenance
    if provenance and provenance.system_file:
        name = Path(provenance.system_file).name
        for file in (path.parent / name, Path(name)):
            if file.is_file() and file_hashes([file]).items() <= provenance.model.items():
                return _without_code(file, provenance.model)
    elif outline.name in BUNDLED and not Outline.of(bundled := load_system(outline.name)).differences(outline):
        return bundled
    read = {term.signal for rule in (*manifest.anchors, *manifest.responses) for term in rule.condition.terms}
    if derived := [signal.name for signal in outline.derived if signal.name in read]:
        raise InputError(f'the rules of {path} read the derived signal "{derived[0]}"; give its system with --system')
    return System(outline.name, outline.period, outline.window, outline.signals, outline.decisions, None)


def _without_code(file: Path, hashes: dict[str, str]) -> System:
    """It keeps its model only if that is the very network that the baseline was learned with."""
    described = read_description(file).model_copy(update={"simulator": None})
    if described.model and described.model.python is None:
        with suppress(StlwatchError):
            if (system := build_system(described, file.stem, file)).hashes.items() <= hashes.items():
                return system
    return build_system(described.model_copy(update={"model": None}), file.stem, file)
