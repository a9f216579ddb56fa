"""Systems by name."""

import importlib
from pathlib import Path

from stlwatch.errors import InputError
from stlwatch.simulators.custom import load_custom
from stlwatch.simulators.system import System

# Imported on demand: ACAS Xu brings in onnx and onnxruntime.
BUNDLED = {"transmission": "stlwatch.simulators.transmission", "acas-xu": "stlwatch.simulators.acas_xu"}


def load_system(name: str | Path) -> System:
    """A bundled system, or the user's own from a .toml file."""
    if str(name).lower().endswith(".toml"):
        return load_custom(Path(name))
    module = BUNDLED.get(str(name).lower().replace("_", "-"))
    if module is None:
        raise InputError(f'no system is named "{name}"; choose {", ".join(BUNDLED)} or a .toml file')
    return importlib.import_module(module).system()
