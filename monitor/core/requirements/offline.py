"""One requirement's verdict on every sample of a recording."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.requirements.compiler import Requirement
from stlwatch.monitor.core.requirements.evaluation import reported
from stlwatch.monitor.core.requirements.online import OnlineRequirement
from stlwatch.monitor.core.settings import Evaluator
from stlwatch.monitor.core.streams.streams import Arrivals, Streams


def check_batches(
    requirement: Requirement, streams: Streams, batches: Iterable[Batch], evaluator: Evaluator
) -> Iterator[pl.DataFrame]:
    """A row for each record that is a sample, is judged or is rejected, in order. `record` is its number."""
    watch, horizon = OnlineRequirement("checked", requirement, streams, evaluator), requirement.root.horizon
    unfinished: list[pl.DataFrame] = []
    for piece in _judged(watch, streams.read(batches)):
        unfinished.append(piece)
        # A verdict that looks ahead, or a reading that waits, comes with a record that may be anywhere further on.
        if not (horizon or streams.sampler.is_waiting().any()):
            yield _finished(pl.concat(unfinished))
            unfinished.clear()
    if unfinished:
        yield _finished(pl.concat(unfinished).with_columns(pl.col("signed").shift(-horizon).over("number")))


def for_every_record(verdicts: pl.DataFrame, batches: Sequence[Batch]) -> pl.DataFrame:
    """A record that became no sample gets an unknown verdict, so that the table lines up with its recording."""
    if len(verdicts) == sum(map(len, batches)):
        return verdicts
    records = pl.concat(pl.DataFrame({"stream": _names(batch), "time": batch.times}) for batch in batches)
    records = records.fill_nan(None).with_columns(record=pl.int_range(pl.len()))
    return records.join(verdicts.drop("stream", "time"), "record", "left", maintain_order="left").select(
        verdicts.columns
    )


def _names(batch: Batch) -> pl.Series:
    """NO_STREAM counts from the end, where the null is."""
    if len(batch.names) == 1 and not batch.streams.any():
        return pl.Series(batch.names, dtype=pl.String).new_from_index(0, len(batch))
    return pl.Series([*batch.names, None], dtype=pl.String).gather(batch.streams)


def _judged(watch: OnlineRequirement, parts: Iterable[Arrivals]) -> Iterator[pl.DataFrame]:
    for arrivals in parts:
        batch, verdicts = arrivals.batch, watch.judge(arrivals)
        signed, numbers, is_shown = (
            np.full(len(batch), np.nan),
            np.full(len(batch), -1),
            batch.is_sample & ~batch.is_held,
        )
        signed[verdicts.rows], numbers[arrivals.rows] = verdicts.signed, arrivals.traffic.streams[arrivals.places]
        is_shown |= batch.is_between & ~np.isnan(signed)
        rejected = pl.Series(dtype=pl.String).clear(len(batch))
        if rows := sorted(arrivals.rejections):
            rejected = rejected.scatter(rows, [f"{batch.where(row)}: {arrivals.rejections[row][1]}" for row in rows])
            is_shown[rows] = True
        columns = {"stream": _names(batch), "time": batch.times, "signed": signed, "number": numbers}
        yield pl.DataFrame(columns | {"rejected": rejected, "record": batch.sources, "is_shown": is_shown})


def _finished(piece: pl.DataFrame) -> pl.DataFrame:
    piece = piece if piece["is_shown"].all() else piece.filter("is_shown")
    piece = piece if piece["record"].is_sorted() else piece.sort("record")
    signed, times = piece["signed"].to_numpy(), piece["time"].to_numpy()
    return pl.DataFrame(
        [
            piece["stream"],
            pl.Series("time", times, nan_to_null=True),
            pl.Series("robustness", reported(signed), nan_to_null=True),
            pl.Series("holds", signed, nan_to_null=True) > 0,
            piece["rejected"],
            piece["record"],
        ]
    )
