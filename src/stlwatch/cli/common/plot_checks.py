"""Checks on the pictures that a command is asked to draw, before the work starts."""

from collections.abc import Mapping
from pathlib import Path

from stlwatch.cli.common.options import check_output
from stlwatch.errors import InputError


def check_pictures(by_option: Mapping[str, Path | None], animated: str = "") -> None:
    """`animated` is the option that may name a GIF."""
    asked = {option: path for option, path in by_option.items() if path}
    for option, path in asked.items():
        # It brings matplotlib.
        from stlwatch.explainer.anchors.pictures import check_format

        check_format(path, option == animated)
        check_output(path)
    if len({path.resolve() for path in asked.values()}) < len(asked):
        raise InputError(f"{' and '.join(asked)} name the same file; give each its own")
