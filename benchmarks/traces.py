"""Replay of the same ACAS Xu samples in every format, against the fleet's JSON Lines. Times are CPU seconds."""

import gzip
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from common import default_baseline, header, row
from stlwatch.cli.main import main
from stlwatch.monitor.inputs.formats.writers import fleet_frame
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

STREAMS, STEPS, ROUNDS = 5000, 60, 2
SAMPLES = STREAMS * STEPS
system = default_baseline("acas-xu").system
SIGNALS = [signal.name for signal in system.signals]
fleet, single = (
    fleet_frame(system, simulate_fleet(system, FleetPlan(streams=streams, steps=SAMPLES // streams)), False)
    for streams in (STREAMS, 1)
)
rng = np.random.default_rng(0)
dated = fleet.with_columns(pl.from_epoch(pl.col("time").cast(pl.Int64) + 1_800_000_000).dt.to_string("%FT%T%.3fZ"))


def lists(size):
    return (
        single.group_by(pl.int_range(pl.len()) // size, maintain_order=True)
        .agg(pl.first("stream"), "time", *SIGNALS)
        .drop("literal")
    )


def kcat(path):
    payloads = fleet.drop("stream").write_ndjson().splitlines()
    envelope = {"topic": pl.lit("samples"), "partition": 0, "offset": pl.int_range(pl.len()), "ts": 1_800_000_000_000}
    fleet.select(**envelope, key="stream", payload=pl.Series(payloads)).write_ndjson(path)


def simulink(path):
    groups = single.select("time", *SIGNALS[:3], pl.col("time").alias("again"), *SIGNALS[3:])
    names = "time,rho,theta,psi,time,v_own,v_int,tau\n,Unit: ft,Unit: rad,Unit: rad,,Unit: ft/s,Unit: ft/s,Unit: s\n"
    path.write_text(names + groups.write_csv(include_header=False))


def tracks(path):
    """Pairs of aircraft that cross, far from the other pairs. Each report gives one sample."""
    aircraft, second = np.divmod(np.arange(SAMPLES), STEPS)
    pair, eastbound = np.divmod(aircraft, 2)
    to_go = (second - 50) * 0.00135
    place = {"lat": pair % 50 - 25 + to_go * (1 - eastbound), "lon": pair % 97 + to_go * eastbound}
    frame = pl.DataFrame(
        {"time": second + pair, "icao24": aircraft, **place, "velocity": 150.0, "heading": 90 * eastbound}
    )
    frame.sort("time").write_csv(path)


FORMATS = {
    "JSON Lines: the fleet benchmark": fleet.write_ndjson,
    "JSON Lines, standard input": fleet.write_ndjson,
    "JSON Lines, gzip": lambda path: path.write_bytes(gzip.compress(fleet.write_ndjson().encode(), 1)),
    "JSON Lines, ISO times": dated.write_ndjson,
    "kcat -J": kcat,
    "Parquet": fleet.write_parquet,
    "CSV": fleet.write_csv,
    "CSV, all quoted": lambda path: fleet.write_csv(path, quote_style="always"),
    "CSV, semicolons and decimal commas": lambda path: fleet.write_csv(path, separator=";", decimal_comma=True),
    "CSV, ISO times": dated.write_csv,
    "CSV, in metres": fleet.with_columns(pl.col("rho") * 0.3048).rename({"rho": "rho [m]"}).write_csv,
    "CSV, jittered by 0.4 s": fleet.with_columns(pl.col("time") + rng.uniform(-0.4, 0.4, SAMPLES)).write_csv,
    "long CSV, 6 rows a sample": fleet.unpivot(index=["stream", "time"]).sort("time", "stream").write_csv,
    "long CSV, a signal after another": fleet.unpivot(index=["stream", "time"]).write_csv,
    "state vectors, CSV": tracks,
    "one stream, JSON Lines": single.write_ndjson,
    "one stream, lists of 500": lists(500).write_ndjson,
    "one stream, Simulink CSV": simulink,
}


def replay(path, piped):
    """In this process, so start-up is left out."""
    with path.open() as sys.stdin, open(os.devnull, "w") as quiet:
        printed, sys.stdout, began = sys.stdout, quiet, time.process_time()
        try:
            main(["replay", "acas-xu", "-" if piped else str(path), "--explain", "none", "--events", f"{path}.events"])
        except SystemExit as ending:
            assert not ending.code
        sys.stdout = printed
    return time.process_time() - began


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "trace")
    fleet.head(600).write_ndjson(path)
    loading = min(replay(path, False) for _ in range(3))
    header("Format", "Time, against JSON Lines")
    first = None
    for label, write in FORMATS.items():
        write(path)
        seconds = min(replay(path, "standard input" in label) for _ in range(ROUNDS)) - loading
        first = first or seconds
        row(label, f"{seconds / first:.1f}")
    print(f"\nLoading the system and its baseline, {loading:.2f} s, is left out.")
