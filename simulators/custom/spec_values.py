"""The kinds of value that the keys of a system's file take, as people write them."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from stlwatch.signals import LARGEST_VALUE, MAX_WINDOW

MAX_DESCRIPTION = 200


def word(value: object) -> object:
    return "".join(value.lower().split()) if isinstance(value, str) else value


def _name(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value.strip() if isinstance(value, str) else value


def _no_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return value


def _within_limits(value: float) -> float:
    if abs(value) > LARGEST_VALUE:
        raise ValueError("a number must lie within ±3e38")
    return value


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _function(value: object) -> object:
    if not (isinstance(value, str) or callable(value)):
        raise ValueError('give a function, as in "module:function"')
    return value


def by_name(value: object) -> object:
    """A list of names is short for a table of them with no units."""
    if not (isinstance(value, list) and all(isinstance(name, str) for name in value)):
        return value
    if len(set(value)) < len(value):
        raise ValueError("a name is given twice")
    return dict.fromkeys(value, "")


Number = Annotated[float, BeforeValidator(_no_truth_value), AfterValidator(_within_limits)]
Whole = Annotated[int, BeforeValidator(_no_truth_value)]
Samples = Annotated[Whole, Field(ge=1, le=MAX_WINDOW)]
Numbers = Annotated[list[Number], BeforeValidator(listed), Field(min_length=1)]
Name = Annotated[str, BeforeValidator(_name), Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(listed), Field(min_length=1)]
Function = Annotated[Any, AfterValidator(_function)]
"""Its reference in a TOML file, or the function itself in Python."""
Shape = Annotated[list[Annotated[Whole, Field(ge=1)]], BeforeValidator(listed)]
Description = Annotated[str, AfterValidator(lambda text: " ".join(text.split())), Field(max_length=MAX_DESCRIPTION)]
