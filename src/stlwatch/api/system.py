"""A system, made in Python or loaded from its file."""

import os
from collections.abc import Callable, KeysView, Mapping, Sequence
from dataclasses import fields
from typing import Any, cast

import numpy as np
from pydantic import ValidationError

from stlwatch import system as core
from stlwatch.errors import InputError, first_problem
from stlwatch.simulators import catalog
from stlwatch.simulators.custom import build_system
from stlwatch.simulators.custom.spec import ModelEntry, SystemFile

Table = Mapping[str, Any]
MOST_NESTING = 8


class _AnySystem(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, core.System)


class System(core.System, metaclass=_AnySystem):
    """What is watched: signals with units, the seconds between samples, and optionally a model and its decisions.

    The keywords are the keys and tables of a system's TOML file, which docs/systems.md describes. `model` is a function
    of an array of (row, signal); a function of (state, rows) that returns (state, outputs); the path of an .onnx or
    .nnet file; or a dictionary of the keys of [model], such as {"python": policy, "batched": False}.

    >>> System(signals={"level": "m"}, period=0.5, model=lambda rows: rows[:, 0] > 2, decisions=["fill", "drain"])
    <System system: a sample every 0.5 s, windows of 4, a model; signals level [m]; decisions fill, drain>
    """

    __slots__ = ()

    def __init__(
        self,
        *,
        signals: Table | Sequence[str],
        period: float,
        model: Callable[..., Any] | str | os.PathLike[str] | Table | None = None,
        decisions: Sequence[Any] | Table | None = None,
        outputs: Table | Sequence[str] | None = None,
        window: int | None = None,
        derived: Table | None = None,
        requirements: Mapping[str, str] | None = None,
        groups: Mapping[str, Sequence[str]] | None = None,
        examples: Sequence[Table] | None = None,
        simulator: Callable[..., Any] | Table | None = None,
        input: Table | None = None,
        name: str = "system",
        **others: Any,
    ) -> None:
        for key in others.keys() & ModelEntry.model_fields.keys():
            raise InputError(f'{key} is a key of the model; give it as in model={{"python": policy, "{key}": ...}}')
        if not (isinstance(name, str) and name.strip()):
            raise InputError("a system's name is some text")
        keys = {
            "signals": signals,
            "period": period,
            "model": _model_table(model),
            "decisions": decisions,
            "outputs": outputs,
            "window": window,
            "derived": derived,
            "requirements": requirements,
            "groups": groups,
            "examples": examples,
            "simulator": {"python": simulator} if callable(simulator) else simulator,
            "input": input,
        } | others
        try:
            described = SystemFile.model_validate({key: _plain(own) for key, own in keys.items() if own is not None})
        except ValidationError as error:
            raise InputError(f"{name}: {first_problem(error)}") from error
        built = build_system(described, name)
        super().__init__(**{each.name: getattr(built, each.name) for each in fields(built)})
        # This class only says how to make a system. A copy with changes needs the plain constructor, of its fields.
        object.__setattr__(self, "__class__", core.System)


def load_system(name: str | os.PathLike[str]) -> System:
    """A bundled system ("transmission", "acas-xu" or "vertcas"), or your own from a .toml file."""
    try:
        return cast("System", catalog.load_system(os.fspath(name)))
    except OSError as error:
        raise InputError(f"cannot read {error.filename or name}: {error.strerror}") from error


def _model_table(model: Any) -> Any:
    if model is None or isinstance(model, Mapping):
        return model
    if callable(model):
        return {"python": model}
    if not isinstance(model, str | os.PathLike):
        advice = "pass its method, as in model=estimator.predict" if hasattr(model, "predict") else "give a function"
        raise InputError(f"the model is a {type(model).__name__}; {advice}, or the path of an .onnx or .nnet file")
    source = os.fspath(model)
    is_function = not os.path.exists(source) and source.rpartition(":")[2].isidentifier() and ":" in source
    return {"python" if is_function else "nnet" if source.lower().endswith(".nnet") else "onnx": source}


def _plain(value: Any, depth: int = 0) -> Any:
    """As TOML would give it. A simulator's world reaches the user's own function, so it stays as it is."""
    if depth > MOST_NESTING or callable(value) or isinstance(value, str | bytes):
        return value
    if isinstance(value, Mapping):
        return {key: own if key == "world" else _plain(own, depth + 1) for key, own in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic) or hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    return [_plain(own, depth + 1) for own in value] if isinstance(value, Sequence | KeysView) else value
