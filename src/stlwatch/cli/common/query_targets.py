"""The services and state folders that query and status ask."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Option

from stlwatch.cli.common.options import DEFAULT_PORT
from stlwatch.cli.common.printing import say
from stlwatch.errors import UnavailableError

if TYPE_CHECKING:
    from stlwatch.monitor.query.sources import Source

DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
Result = TypeVar("Result")

Sources = Annotated[
    list[str] | None, Argument(metavar="[SOURCE]...", help=f"Services' addresses and state folders. [{DEFAULT_URL}]")
]
Urls = Annotated[list[str] | None, Option(help="A source that is a service.")]
Folders = Annotated[list[Path] | None, Option(help="A source that is a state folder.")]


@contextmanager
def opened(given: list[str] | None, urls: list[str] | None, folders: list[Path] | None) -> Iterator[list["Source"]]:
    from stlwatch.monitor.query.sources import Folder, Service

    places = [Path(place) if Path(place).exists() or ":" not in place else place for place in given or ()]
    places = [*places, *(urls or ()), *(folders or ())] or [DEFAULT_URL]
    distinct = {place.resolve() if isinstance(place, Path) else place.rstrip("/"): place for place in places}
    with ExitStack() as stack:
        yield [
            stack.enter_context(closing(Folder(place))) if isinstance(place, Path) else Service(place)
            for place in distinct.values()
        ]


def from_each(sources: Sequence["Source"], ask: Callable[["Source"], Result]) -> list[Result]:
    """An instance that is down is named, and the others still answer."""
    answers, failures = [], []
    for source in sources:
        try:
            answers.append(ask(source))
        except UnavailableError as error:
            failures.append(error)
    if not answers:
        raise UnavailableError("; ".join(map(str, failures)))
    say(*(f"stlwatch: {error}" for error in failures), to_error=True)
    return answers
