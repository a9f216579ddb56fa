"""A runtime monitor that explains decisions in temporal logic and flags drift."""

import importlib
from typing import TYPE_CHECKING, Any

from stlwatch import environment

environment.prepare()

if TYPE_CHECKING:
    from stlwatch.api.attribution import Attributor as Attributor
    from stlwatch.api.attribution import attribute as attribute
    from stlwatch.api.attribution import rank as rank
    from stlwatch.api.baseline import Baseline as Baseline
    from stlwatch.api.baseline import learn as learn
    from stlwatch.api.check import check as check
    from stlwatch.api.diff import diff as diff
    from stlwatch.api.explain import Explainer as Explainer
    from stlwatch.api.explain import explain as explain
    from stlwatch.api.monitor import Monitor as Monitor
    from stlwatch.api.results import Event as Event
    from stlwatch.api.results import Events as Events
    from stlwatch.api.rules import Rules as Rules
    from stlwatch.api.rules import rules as rules
    from stlwatch.api.system import System as System
    from stlwatch.api.system import load_system as load_system
    from stlwatch.errors import StlwatchError as StlwatchError

# Imported on first use, so that the command line starts quickly.
_MODULES = {
    "System": "stlwatch.api.system",
    "load_system": "stlwatch.api.system",
    "Baseline": "stlwatch.api.baseline",
    "learn": "stlwatch.api.baseline",
    "Monitor": "stlwatch.api.monitor",
    "Event": "stlwatch.api.results",
    "Events": "stlwatch.api.results",
    "Attributor": "stlwatch.api.attribution",
    "attribute": "stlwatch.api.attribution",
    "rank": "stlwatch.api.attribution",
    "Explainer": "stlwatch.api.explain",
    "explain": "stlwatch.api.explain",
    "check": "stlwatch.api.check",
    "diff": "stlwatch.api.diff",
    "Rules": "stlwatch.api.rules",
    "rules": "stlwatch.api.rules",
    "StlwatchError": "stlwatch.errors",
}
__all__ = [
    "Attributor", "Baseline", "Event", "Events", "Explainer", "Monitor", "Rules", "StlwatchError", "System",
    "attribute", "check", "diff", "explain", "learn", "load_system", "rank", "rules",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'stlwatch' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
