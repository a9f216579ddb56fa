"""A runtime monitor that explains decisions in temporal logic and flags drift."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stlwatch.api.functions import Explainer as Explainer
    from stlwatch.api.functions import explain as explain
    from stlwatch.api.tables import Rules as Rules
    from stlwatch.api.tables import rules as rules
    from stlwatch.errors import StlwatchError as StlwatchError

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Explainer": "stlwatch.api.functions",
    "explain": "stlwatch.api.functions",
    "Rules": "stlwatch.api.tables",
    "rules": "stlwatch.api.tables",
    "StlwatchError": "stlwatch.errors",
}
__all__ = ["Explainer", "Rules", "StlwatchError", "explain", "rules"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stlwatch' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
