"""Records which kernels each command calls, for compiling them ahead. `make plans` runs it.

`serve` needs Java and Maven for its broker.
"""

import asyncio
import contextlib
import json
import pkgutil
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import polars as pl

import brokers
from stlwatch.jit.plans import MESSY, PLANS
from stlwatch.jit.signatures import describe, signature_of

RECORDER = """
import json, sys
from stlwatch.cli.main import main
from stlwatch.jit import ahead
from stlwatch.jit.signatures import describe

def record(kernel, signature):
    with open("calls.jsonl", "a") as file:
        print(json.dumps([kernel.name, describe(signature)]), file=file)
    return first_call(kernel, signature)

if __name__ == "__main__":
    first_call, ahead.first_call = ahead.first_call, record
    main()
"""
RUNS = {
    "demo": "demo",
    "learn": "learn transmission cars.jsonl --out learned.stlw",
    "replay": "replay transmission cars.jsonl",
    "check": "check 'rpm > 4000 -> eventually[0,5](rpm < 4000)' cars.jsonl",
    "serve": "serve",
    MESSY: "replay transmission messy.jsonl --baseline learned.stlw --explain none",
}


def serve(command):
    """A bundled system learns its baseline first, as it does for a user who gives none."""
    with brokers.broker() as address:
        port, frame = brokers.free_port(), pl.read_ndjson("cars.jsonl")
        asyncio.run(brokers.fill(address, "cars", frame))
        options = ["--kafka", address, "--topic", "cars", "--port", port, "--state", "state"]
        with (
            brokers.running(*command, "serve", "transmission", *options),
            httpx.Client(base_url=f"http://127.0.0.1:{port}") as client,
        ):
            brokers.until(lambda: brokers.metric(client, "samples_total") == len(frame))


def calls_of(run):
    with tempfile.TemporaryDirectory() as cache:
        command = ["env", f"STLWATCH_CACHE={cache}", sys.executable, "recorder.py"]
        serve(command) if run == "serve" else subprocess.run([*command, *shlex.split(run)], stdout=subprocess.DEVNULL)
    calls = list(map(json.loads, Path("calls.jsonl").read_text().splitlines()))
    Path("calls.jsonl").unlink()
    # A simulator's kernels are needed at once, and only by its own system.
    return [(name, described) for name, described in calls if not name.startswith("stlwatch.simulators.")]


def code_size(name):
    kernel, signature = pkgutil.resolve_name(name), signature_of(json.loads(next(iter(signatures[name]))))
    kernel.compile(signature)
    return str(kernel.overloads[signature].library._get_module_for_linking()).count("\n")


commands, signatures = {}, {}
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    Path("recorder.py").write_text(RECORDER)
    simulate = "simulate transmission --streams 400 --fault speed-kmh --fault-from-stream 350 --out cars.jsonl"
    subprocess.run([sys.executable, "-m", "stlwatch", *simulate.split()], check=True)
    # Readings go missing, and the last ones still wait for them at the end.
    pl.read_ndjson("cars.jsonl").sample(fraction=0.95, seed=0).sort("time").write_ndjson("messy.jsonl")
    for command, run in RUNS.items():
        for name, described in calls_of(run):
            assert describe(signature_of(described)) == described, name
            if command != MESSY or name not in commands["replay"]:
                commands.setdefault(command, {})[name] = None
            signatures.setdefault(name, {})[json.dumps(described)] = None

early = {command: list(names)[: len(names) // 2] for command, names in commands.items() if command != MESSY}
largest = json.dumps({command: max(names, key=code_size) for command, names in early.items()}, indent=1)
plans = json.dumps({command: list(names) for command, names in commands.items()}, indent=1)
lines = ",\n".join(f' "{name}": [{", ".join(each)}]' for name, each in sorted(signatures.items()))
PLANS.write_text(f'{{"commands": {plans},\n"largest": {largest},\n"signatures": {{\n{lines}\n}}}}\n')
