"""stlwatch accept"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import SecretStr
from typer import Argument, Option

from stlwatch.cli.common.connection import TokenFile
from stlwatch.cli.common.options import check_output
from stlwatch.cli.common.printing import progress_bar, say
from stlwatch.cli.learn import baseline_lines
from stlwatch.errors import InputError

if TYPE_CHECKING:
    from stlwatch.explainer.anchors.anchor import Anchor


def accept(
    url: Annotated[str | None, Argument(metavar="[URL]", help="A service, whose whole group then switches.")] = None,
    undo: Annotated[bool, Option("--undo", help="Take the group back to its baseline before.")] = False,
    token_file: TokenFile = None,
    state: Annotated[Path | None, Option(help="Or the state folder of a service or a replay.")] = None,
    out: Annotated[Path | None, Option(help="With --state, the new baseline file. It must not exist yet.")] = None,
) -> None:
    """Make a new baseline that takes a run's new anchors, or its drifted data, as normal."""
    if url and not (state or out):
        _in_service(url, undo, token_file)
    elif state and out and not (url or undo):
        _into_file(state, out)
    else:
        raise InputError("give either a service's address, or --state FOLDER and --out FILE")


def _in_service(url: str, undo: bool, token_file: Path | None) -> None:
    from stlwatch.monitor.kafka.settings import secret
    from stlwatch.monitor.query.http_client import post

    token = secret(SecretStr(os.environ.get("STLWATCH_TOKEN", "")), token_file)
    reply = post(url, "/api/accept", token or "", undo=undo)
    say(f"The group is switching to {reply['baseline']}, which is in each instance's state folder.")


def _into_file(state: Path, out: Path) -> None:
    from stlwatch.monitor.storage.state_folder import write_accepted

    check_output(out)
    if out.exists():
        raise InputError(f"{out} exists, and an old baseline is never replaced; choose another name")
    with progress_bar("Learning the new baseline") as progress:
        engine, baseline = write_accepted(state, out, progress)
    kept = {anchor.id for anchor in baseline.anchors}

    def share(anchors: "list[Anchor]") -> str:
        return f"{sum(anchor.id in kept for anchor in anchors)} of {len(anchors)}"

    regions = len(engine.novelty.certificate().provisional_regions)
    anchors = (
        f"keeps {share(engine.baseline.anchors)} approved anchors, and takes in {share(engine.provisional.anchors)} "
        "provisional anchors and"
    )
    say(
        *baseline_lines(baseline),
        f"It {anchors if baseline.system.decisions else 'takes in'} {regions} provisional regions.",
        f"wrote {out}; run with --baseline {out} to use it. The old baseline stays in {state}.",
    )
