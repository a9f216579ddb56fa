"""One requirement's verdict on every sample of a recording."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.requirements.compiler import Requirement
from stlwatch.monitor.core.requirements.evaluation import reported
from stlwatch.monitor.core.requirements.online import OnlineRequirement
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.system import System


def check_batches(
    requirement: Requirement, system: System, batches: Iterable[Batch], evaluator: Evaluator
) -> Iterator[pl.DataFrame]:
    """A row per record, in order: stream, time, robustness, holds, and why it was rejected if it was."""
    pieces = _judged(requirement, system, batches, evaluator)
    if not (horizon := requirement.root.horizon):
        yield from map(_finished, pieces)
    elif held := list(pieces):
        # A verdict comes with a later sample of its stream, which may be anywhere further on in the recording.
        yield _finished(pl.concat(held).with_columns(pl.col("signed").shift(-horizon).over("number")))


def _judged(
    requirement: Requirement, system: System, batches: Iterable[Batch], evaluator: Evaluator
) -> Iterator[pl.DataFrame]:
    streams = Streams(system)
    watch = OnlineRequirement("checked", requirement, streams, evaluator)
    for batch in (part for whole in batches for part in streams.parts(whole)):
        arrivals = streams.advance(batch)
        signed, numbers = np.full(len(batch), np.nan), np.full(len(batch), -1)
        signed[arrivals.rows] = watch.judge(batch, arrivals).signed[arrivals.places]
        numbers[arrivals.rows] = arrivals.traffic.streams[arrivals.places]
        rejected = pl.repeat(None, len(batch), dtype=pl.String, eager=True)
        if rows := sorted(arrivals.problems):
            rejected = rejected.scatter(rows, [f"{batch.where(row)}: {arrivals.problems[row]}" for row in rows])
        # NO_STREAM counts from the end, where the null is.
        names = pl.Series([*batch.names, None], dtype=pl.String).gather(batch.streams)
        yield pl.DataFrame(
            {"stream": names, "time": batch.times, "signed": signed, "number": numbers, "rejected": rejected}
        )
    streams.model_caller.finish()


def _finished(piece: pl.DataFrame) -> pl.DataFrame:
    signed = piece["signed"].to_numpy()
    robustness = pl.Series(reported(signed), nan_to_null=True)
    holds = pl.Series(signed, nan_to_null=True) > 0
    return piece.select(
        "stream", pl.col("time").fill_nan(None), robustness.alias("robustness"), holds.alias("holds"), "rejected"
    )
