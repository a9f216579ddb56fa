"""The Python functions that a TOML file names. Each file gets the modules of its own folder, whatever their names."""

import importlib
import importlib.util
import inspect
import itertools
import re
import sys
import traceback
from collections.abc import Callable
from functools import partial, reduce
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from stlwatch.errors import ModelError
from stlwatch.simulators.custom.files import find_file


class UserCode:
    _numbers: ClassVar = itertools.count()
    _active: ClassVar["UserCode | None"] = None
    """Python has one table of modules, so the folders take turns in it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._packages: dict[Path, str] = {}
        """Per folder, the name of a package made of it."""
        self._added_paths: list[str] = []
        self._modules: dict[str, ModuleType] = {}

    def function(self, reference: str | Callable[..., Any]) -> Callable[..., Any]:
        """From "module:function", "file.py:function" or the function itself. What it raises becomes a ModelError."""
        if callable(reference):
            what = getattr(reference, "__name__", type(reference).__name__)
            return _like(reference, partial(_reporting, what, _is_no_library, reference))
        source, _, name = (part.strip() for part in reference.rpartition(":"))
        if not (source and re.fullmatch(r"[\w.]+", name)):
            raise ValueError(f'"{reference}" must have the form "module:function" or "file.py:function"')
        folder, module = self._folder, source
        if source.lower().endswith(".py"):
            file = find_file(folder, source).resolve()
            folder, module = file.parent, file.stem
        found = self._run(f"importing {source}", self._import, folder, module)
        try:
            target: Any = reduce(getattr, name.split("."), found)
        except AttributeError as error:
            raise ValueError(f'{source} has no function "{name}"') from error
        if not callable(target):
            raise ValueError(f'"{name}" in {source} is not a function')
        return _like(target, partial(self._run, reference, target))

    def _import(self, folder: Path, module: str) -> ModuleType:
        importlib.invalidate_caches()
        if folder not in self._packages:
            self._packages[folder] = package = f"stlwatch_user_{next(self._numbers)}"
            sys.modules[package] = importlib.util.module_from_spec(ModuleSpec(package, None, is_package=True))
            sys.modules[package].__path__.append(str(folder))
            self._extend_path()
        own = PathFinder.find_spec(module.partition(".")[0], [str(folder)])
        # A folder with no __init__.py may only share its name with an installed module.
        if own is None or (own.origin is None and "." not in module):
            return importlib.import_module(module)
        return importlib.import_module(f"{self._packages[folder]}.{module}")

    def _run(self, what: str, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if (other := UserCode._active) is not self:
            if other:
                other._leave()
            UserCode._active = self
            sys.modules.update(self._modules)
            self._extend_path()
        return _reporting(what, self._is_own, function, *arguments, **keywords)

    def _is_own(self, filename: str) -> bool:
        return _is_no_library(filename) and any(map(Path(filename).is_relative_to, self._packages))

    def _extend_path(self) -> None:
        """At the end, so that the user's files cannot shadow a library."""
        missing = [str(folder) for folder in self._packages if str(folder) not in sys.path]
        sys.path += missing
        self._added_paths += missing

    def _leave(self) -> None:
        """Takes out of Python's table the modules that were imported by their own names from these folders."""
        tops = set()
        for name, module in list(sys.modules.items()):
            if "." not in name and (spec := getattr(module, "__spec__", None)) and name != "__main__":
                places = spec.submodule_search_locations or [spec.origin or ""]
                if any(str(Path(place).parent) in self._added_paths for place in places) and not name.startswith(
                    "stlwatch"
                ):
                    tops.add(name)
        self._modules = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}
        sys.path[:] = [entry for entry in sys.path if entry not in self._added_paths]
        self._added_paths = []


def own_source(function: Callable[..., Any]) -> list[Path]:
    """The file that defines it, if there is one. A library's file says nothing of the user's model."""
    try:
        name = inspect.getsourcefile(inspect.unwrap(function))
    except TypeError:
        return []
    return [Path(name)] if name and Path(name).is_file() and _is_no_library(name) else []


def _like(function: Callable[..., Any], wrapper: Any) -> Callable[..., Any]:
    """The wrapper, with the function's signature, which tells whether it takes a state."""
    wrapper.__wrapped__ = function
    return wrapper


def _is_no_library(filename: str) -> bool:
    return filename != __file__ and "site-packages" not in Path(filename).parts


def _reporting(
    what: str, is_own: Callable[[str], bool], function: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> Any:
    try:
        return function(*arguments, **keywords)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_own(frame.filename)]
        place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        raise ModelError(f"{what} raised {type(error).__name__}{place}: {error}") from error
