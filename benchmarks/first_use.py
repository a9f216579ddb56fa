"""The first commands after an install, with nothing compiled or learned, beside release 0.3.0.

    first_use.py [COMMAND...] [--ours PYTHON] [--release PYTHON] [--runs N]

It installs a wheel of each in an environment of its own. `--ours` and `--release` name ones that exist.
"""

import argparse
import asyncio
import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import httpx
import polars as pl

import brokers
from common import ROOT, UV, header, headline, row, timed
from stlwatch.networks.weights import cache_folder

RELEASE = "09f022a"
COMMANDS = {
    "demo": "demo",
    "acas-xu": "demo acas-xu",
    "learn": "learn transmission --from cars.jsonl --out {scratch}/cars.stlw",
    "replay": "replay transmission cars.jsonl",
    "check": "check 'rpm > 4000 -> eventually[0,5](rpm < 4000)' cars.jsonl",
    "serve": "serve transmission --kafka {address} --topic cars --port {port} --state {scratch}/state --group {port}",
}


def installed(source, folder):
    """With bytecode, as pip installs."""
    subprocess.run([*UV, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*UV, "pip", "install", "--compile-bytecode", "--python", folder, source], check=True)
    return folder / "bin" / "python"


def seconds_of(python, command, scratch, address):
    """The service is timed until it has judged the topic's samples."""
    port = brokers.free_port()
    arguments = shlex.split(command.format(scratch=tempfile.mkdtemp(dir=scratch), address=address, port=port))
    caches = [f"STLWATCH_CACHE={scratch}/cache", f"NUMBA_CACHE_DIR={scratch}/numba"]
    line = ["env", *caches, Path(python).with_name("stlwatch"), *arguments]
    if arguments[0] == "serve":
        with brokers.running(*line), httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
            return timed(brokers.until, lambda: brokers.metric(client, "samples_total") == 6000)[0]
    seconds, result = timed(subprocess.run, line, capture_output=True)
    # `check` ends with 1 when a requirement fails.
    assert result.returncode == 0 or (result.stdout and not result.stderr), result.stderr.decode()
    return seconds


def first_runs(python, command, address, count):
    with tempfile.TemporaryDirectory() as scratch:
        # The networks are a download, which is not timed.
        Path(scratch, "cache").mkdir()
        Path(scratch, "cache", "acasxu").symlink_to(cache_folder() / "acasxu")
        return [seconds_of(python, command, scratch, address) for _ in range(count)]


parser = argparse.ArgumentParser()
parser.add_argument("commands", nargs="*", default=list(COMMANDS))
parser.add_argument("--ours")
parser.add_argument("--release")
parser.add_argument("--runs", type=int, default=3)
given = parser.parse_args()
with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
    os.chdir(folder := Path(name))
    Path("networks.py").write_text("raise SystemExit('an unrelated networks.py was imported')")
    ours = given.ours or installed(ROOT, folder / "ours")
    old = given.release or installed(f"git+{ROOT.as_uri()}@{RELEASE}", folder / "old")
    subprocess.run(
        [sys.executable, "-P", "-m", "stlwatch", "simulate", "transmission", "--out", "cars.jsonl"], check=True
    )
    address = stack.enter_context(brokers.broker()) if "serve" in given.commands else None
    if address:
        asyncio.run(brokers.fill(address, "cars", pl.read_ndjson("cars.jsonl")))
    header("Command", "First run", "0.3.0's first run", "Ratio", "Second run")
    for key in given.commands:
        turns = ((ours, 2), (old, 1))
        runs = [[first_runs(each, COMMANDS[key], address, count) for each, count in turns] for _ in range(given.runs)]
        first, second, theirs = (median(run[who][turn] for run in runs) for who, turn in ((0, 0), (0, 1), (1, 0)))
        row(key, f"{first:.1f} s", f"{theirs:.1f} s", f"{first / theirs:.2f}", f"{second:.1f} s")
        if key == "demo":
            headline("the first `stlwatch demo`", first, "release 0.3.0", theirs, "s")
