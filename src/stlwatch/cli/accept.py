"""stlwatch accept"""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option

from stlwatch.cli.learn import baseline_lines
from stlwatch.cli.options import check_output
from stlwatch.cli.printing import progress_bar, say
from stlwatch.errors import InputError


def accept(
    state: Annotated[Path, Option(help="The state folder of a service or a replay.")],
    out: Annotated[Path, Option(help="The new baseline file. It must not exist yet.")],
) -> None:
    """Make a new baseline from what a run has learned."""
    from stlwatch.monitor.adapters.baselines import save_baseline
    from stlwatch.monitor.adapters.journal import Journal
    from stlwatch.monitor.core import accepting
    from stlwatch.monitor.state import stored_engine

    check_output(out)
    if out.exists():
        raise InputError(f"{out} exists, and an old baseline is never replaced; choose another name")
    engine = stored_engine(state)
    with closing(Journal(state)) as journal, progress_bar("Learning the new baseline") as progress:
        baseline = accepting.accept(engine, journal.drifted(), progress)
    save_baseline(baseline, out)
    kept = {anchor.id for anchor in baseline.anchors}

    def share(anchors: list) -> str:
        return f"{sum(anchor.id in kept for anchor in anchors)} of {len(anchors)}"

    say(
        *baseline_lines(baseline),
        f"It keeps {share(engine.baseline.anchors)} approved anchors, and takes in {share(engine.provisional.anchors)} "
        f"provisional anchors and {len(engine.trust.certificate().provisional_regions)} provisional regions.",
        f"wrote {out}; run with --baseline {out} to use it. The old baseline stays in {state}.",
    )
