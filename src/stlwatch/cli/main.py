"""The entry point. Commands import what they need when they run, so that each starts quickly."""

import importlib
import importlib.util
import os
import sqlite3
import sys
from typing import NoReturn

import typer
from pydantic import ValidationError

from stlwatch.cli.printing import say
from stlwatch.errors import StlwatchError, first_problem

app = typer.Typer(
    help="Explain a model's decisions in temporal logic, and flag drift.",
    add_completion=False,
    rich_markup_mode=None,
)
COMMANDS = {
    "demo": ["demo"],
    "init": ["init"],
    "simulate": ["simulate"],
    "learn": ["learn", "anchors"],
    "replay": ["replay"],
    "check": ["check"],
    "serve": ["serve"],
    "query": ["query", "status"],
    "explain": ["explain", "score"],
    "accept": ["accept"],
    "rules": ["rules"],
    "verify": ["verify"],
    "attribute": ["attribute", "rank"],
}
for module, names in COMMANDS.items():
    if importlib.util.find_spec(f"stlwatch.cli.{module}"):
        for name in names:
            app.command()(getattr(importlib.import_module(f"stlwatch.cli.{module}"), name))


def main(arguments: list[str] | None = None) -> NoReturn:
    # Threads only slow the small matrices here, and workers would fight over the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        given = sys.argv[1:] if arguments is None else arguments
        code = typer.main.get_command(app).main(given or ["--help"], "stlwatch", standalone_mode=False)
    except typer.TyperException as error:
        _fail(f"{error.format_message()} See --help.", code=2)
    except ValidationError as error:
        option, _, problem = first_problem(error).partition(": ")
        _fail(f"--{option.replace('_', '-')}: {problem}", code=2)
    except StlwatchError as error:
        _fail(str(error))
    except sqlite3.Error as error:
        _fail(f"cannot use the state folder: {error}")
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    sys.exit(code or 0)


def _fail(message: str, code: int = 1) -> NoReturn:
    say(f"stlwatch: {' '.join(message.split())}", to_error=True)
    sys.exit(code)
