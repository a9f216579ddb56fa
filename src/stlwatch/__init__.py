"""A runtime monitor that explains decisions in temporal logic and flags drift."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stlwatch.api.attribution import Attributor as Attributor
    from stlwatch.api.attribution import attribute as attribute
    from stlwatch.api.attribution import rank as rank
    from stlwatch.api.functions import Explainer as Explainer
    from stlwatch.api.functions import explain as explain
    from stlwatch.api.requirements import check as check
    from stlwatch.api.tables import Rules as Rules
    from stlwatch.api.tables import rules as rules
    from stlwatch.errors import StlwatchError as StlwatchError

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Attributor": "stlwatch.api.attribution",
    "attribute": "stlwatch.api.attribution",
    "rank": "stlwatch.api.attribution",
    "Explainer": "stlwatch.api.functions",
    "explain": "stlwatch.api.functions",
    "check": "stlwatch.api.requirements",
    "Rules": "stlwatch.api.tables",
    "rules": "stlwatch.api.tables",
    "StlwatchError": "stlwatch.errors",
}
__all__ = ["Attributor", "Explainer", "Rules", "StlwatchError", "attribute", "check", "explain", "rank", "rules"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stlwatch' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
