"""Systems by name."""

import importlib
from pathlib import Path

from stlwatch.errors import InputError
from stlwatch.simulators.custom import load_custom
from stlwatch.system import System

# Imported on demand: ACAS Xu brings in onnx and onnxruntime.
BUNDLED = {
    "transmission": "stlwatch.simulators.transmission",
    "acas-xu": "stlwatch.simulators.acas_xu",
    "vertcas": "stlwatch.simulators.vertcas.airspace",
}


def load_system(name: str | Path) -> System:
    """A bundled system, or the user's own from a .toml file. VertCAS takes options: "vertcas:pilot-delay=1"."""
    if str(name).lower().endswith(".toml"):
        return load_custom(Path(name))
    base, _, options = str(name).partition(":")
    bundled = base.lower().replace("_", "-")
    if bundled not in BUNDLED:
        raise InputError(f'no system is named "{name}"; choose {", ".join(BUNDLED)} or a .toml file')
    if options and bundled != "vertcas":
        raise InputError(f'{bundled} takes no options; leave out ":{options}"')
    module = importlib.import_module(BUNDLED[bundled])
    return module.system(options) if options else module.system()
