"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np

from stlwatch.cli.common.options import obtain_baseline
from stlwatch.explainer.anchors.population import Population
from stlwatch.networks.weights import cache_folder
from stlwatch.signals import Windows
from stlwatch.simulators.catalog import load_system

ROOT = Path(__file__).parents[1]
SYSTEMS = ("transmission", "acas-xu")
HEADLINES = "STLWATCH_BENCH_HEADLINES"
UV = [sys.executable, "-m", "uv", "--quiet"]
# A child's peak memory starts at its parent's, so commands are run from a small process.
LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""
PEERS = {
    "marabou": ["maraboupy==2.0.0", "numpy"],
    "reelay": ["reelay==25.0.0", "numpy"],
    "alibi": ["alibi==0.9.6", "click==8.5.1", "onnxruntime==1.32.0"],
    "river": ["river==0.28.0"],
    "quix": ["quixstreams==3.28.1", "numpy"],
    "pathway": ["pathway==0.33.0", "opentelemetry-sdk<1.38"],
}


def row(*cells):
    """A line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def headline(job, ours, peer, theirs, unit):
    """A line of the table that `run.py` ends with. More is better for a rate, and less for anything else."""
    ratio = ours / theirs if unit.endswith("/s") else theirs / ours
    ours, theirs, ratio = (f"{float(f'{each:.3g}'):,.10g}" for each in (ours, theirs, ratio))
    with open(os.environ.get(HEADLINES, os.devnull), "a") as file:
        print(json.dumps([job, f"{ours} {unit}", peer, f"{theirs} {unit}", ratio]), file=file)


def timed(work, *arguments, **options):
    began = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - began, result


def cpu_timed(work, *arguments, **options):
    began = time.process_time()
    result = work(*arguments, **options)
    return time.process_time() - began, result


def stlwatch(*arguments):
    """Runs a command. Returns its seconds and its peak memory in MB."""
    return _launch(arguments)[::2]


def stlwatch_cpu(*arguments):
    """Runs a command. Returns its CPU seconds, over all threads, and its peak memory in MB."""
    return _launch(arguments)[1:]


def _launch(arguments):
    command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, "-m", "stlwatch", *map(str, arguments)]
    return tuple(map(float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()))


def default_baseline(name):
    return obtain_baseline(load_system(name), None)[0]


def data(name):
    return Path(os.environ["STLWATCH_DATA"], name)


def fresh_fleet(system, streams, seed):
    """Every full window of a fleet that no baseline has seen."""
    values, decisions = system.simulator(np.random.default_rng(seed), streams, 60, {}, 0)
    ends, decisions = (60 * np.arange(streams)[:, None] + np.arange(3, 60)).ravel(), decisions.ravel()
    series = system.with_derived(values).reshape(60 * streams, -1)
    return Population(Windows(series, ends, 4), decisions[ends], decisions[ends - 1], ends // 60)


def run_peer(name, **arrays):
    """Runs peers/<name>_peer.py on some arrays, in an environment of its own. Returns what it prints, as JSON."""
    environment = cache_folder() / "peers" / name
    subprocess.run([*UV, "venv", "--allow-existing", "--python", sys.executable, environment], check=True)
    subprocess.run([*UV, "pip", "install", "--python", environment, *PEERS[name]], check=True)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "input.npz"), **arrays)
        command = [
            environment / "bin" / "python",
            ROOT / "benchmarks" / "peers" / f"{name}_peer.py",
            f"{folder}/input.npz",
        ]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
