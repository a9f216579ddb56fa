"""The entry point. Commands import what they need when they run, so that each starts quickly."""

import atexit
import gc
import io
import os
import sqlite3
import sys
from collections import Counter
from typing import Annotated, Any, NoReturn

import typer
from pydantic import ValidationError
from typer.core import TyperCommand, TyperOption

from stlwatch.cli.accept import accept
from stlwatch.cli.attribute import attribute, rank
from stlwatch.cli.check import check
from stlwatch.cli.common.printing import say
from stlwatch.cli.common.progress import compiling
from stlwatch.cli.demo import demo
from stlwatch.cli.diff import diff
from stlwatch.cli.explain import explain, score
from stlwatch.cli.init import init
from stlwatch.cli.learn import anchors, learn
from stlwatch.cli.query import query
from stlwatch.cli.replay import replay
from stlwatch.cli.rules import rules
from stlwatch.cli.serve import serve
from stlwatch.cli.simulate import simulate
from stlwatch.cli.status import status
from stlwatch.cli.verify import verify
from stlwatch.errors import StlwatchError, first_problem
from stlwatch.jit.ahead import compiling_ahead


class Command(TyperCommand):
    """Left to itself, the parser keeps the last of a repeated option and drops the others without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                ctx.fail(f"{option.opts[0]} is given {count} times, and takes one value.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with compiling_ahead(self.name or "", compiling):
            return super().invoke(ctx)


app = typer.Typer(
    help="Explain a model's decisions in temporal logic, and flag drift.",
    add_completion=False,
    rich_markup_mode=None,
)
COMMANDS = (
    demo, init, simulate, learn, anchors, replay, diff, check, serve, query, status,
    explain, score, accept, rules, verify, attribute, rank,
)  # fmt: skip
for command in COMMANDS:
    app.command(cls=Command, short_help=command.__doc__)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"stlwatch {version('stlwatch')}")
        raise typer.Exit


@app.callback()
def _shared_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> NoReturn:
    # Threads only slow the small matrices here, and workers would fight over the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and polls make objects by the ten thousand, hardly any of them garbage that needs the collector.
    gc.set_threshold(200_000)
    # Python's last collection would take up to a second, to free memory that is about to go anyway.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and units may hold characters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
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
