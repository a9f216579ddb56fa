"""Faults that a user can mend. Each message says where, what was found and what to do."""

from pydantic import ValidationError


class StlwatchError(Exception):
    """Shown to the user as one line, with no traceback."""


class InputError(StlwatchError, ValueError):
    """An option, file or array cannot be used."""


class NoNetworkError(InputError):
    """A system's model is not in a form that can be verified."""


class ModelError(StlwatchError):
    """A decision model cannot be loaded, or gave an answer that is not a decision."""


class UnavailableError(StlwatchError):
    """A broker, service or download cannot be reached."""


def first_problem(error: ValidationError) -> str:
    """pydantic's report, cut to one line."""
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
