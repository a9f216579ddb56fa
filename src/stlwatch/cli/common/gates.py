"""--fail-on and --junit, which `replay` and `diff` share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from stlwatch.cli.common.options import check_output
from stlwatch.cli.common.printing import Fields, escaped
from stlwatch.errors import InputError

FAILED = 3
JunitFile = Annotated[Path | None, Option(help="Write the limits' outcomes here, as JUnit XML.")]


def check_junit(junit: Path | None, fail_on: list[str] | None, *others: Path | None) -> None:
    """`others` are the command's inputs and its other outputs."""
    if junit is None:
        return
    if not fail_on:
        raise InputError("--junit reports on limits; give some with --fail-on")
    if str(junit) == "-" or any(other and other.resolve() == junit.resolve() for other in others):
        raise InputError(f"--junit needs a path of its own, and {junit} is not one; choose another name")
    check_output(junit, *others)


def conclude(suite: str, gates: Sequence[Fields], lines: Sequence[str], junit: Path | None) -> None:
    """Exits if a limit has failed."""
    if junit:
        from stlwatch.monitor.storage.atomic import replacing
        from stlwatch.monitor.versions import gates as limits

        with replacing(junit) as file:
            file.write(limits.junit(suite, gates, [escaped(line) for line in lines]))
    if any(gate["outcome"] == "failed" for gate in gates):
        raise Exit(FAILED)
