"""Feeds each parser garbled input under caps on memory and time.

In `tests`: `python -m helpers.garbling FOLDER [SEED [ROUNDS]]`.

It prints a JSON line for each parser. The input of the case in hand stays in FOLDER/case, in case of a crash.
"""

import io
import json
import random
import re
import resource
import signal
import sys
import traceback
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np

from helpers.relu_networks import network_of, nnet_text
from helpers.support import advance
from helpers.toml_systems import decided, loaded
from stlwatch.errors import StlwatchError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.explainer.formulas.parse import parse_formula
from stlwatch.explainer.formulas.screen import holds
from stlwatch.monitor.core.baseline.learn import learn_baseline, record_simulation
from stlwatch.monitor.core.batch import Batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.requirements.compiler import Requirement
from stlwatch.monitor.core.requirements.offline import check_batches
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.json_columns import Messages
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.inputs.inspect import trace_signals
from stlwatch.monitor.inputs.read import read_trace, trace_period
from stlwatch.monitor.storage import archive
from stlwatch.monitor.storage.baseline_files import load_baseline, save_baseline
from stlwatch.networks.nnet import read_nnet
from stlwatch.signals import Windows
from stlwatch.simulators.catalog import load_system
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

MOST_BYTES = 2 << 30
SECONDS_A_CASE = 5
SECONDS_IN_ALL = 900
"""Both are of CPU. The second ends compiled code, which no signal handler can, and leaves time to compile it."""
PUMP = Path(__file__).parents[2] / "examples" / "pump"
NUMBERS = [b"0", b"-1", b"1e999", b"1e-320", b"1e300", b"nan", b"inf", b"0.5", b"99999", b"9" * 19, b"9" * 4400]
TOKENS = [
    *NUMBERS, *(bytes([mark]) for mark in b"()[]{}\"'\\,;:=<>-*/^.#\n\r\t\0\xff "),
    *b"null true [] {} '' \"\" \"\\ud800\" \"\\q\" \"^.*$\" time stream decision".split(),
    *(text.encode() for text in ("\ufeff", "\u0663", "\u00b2", "\u0130", "\u6e29", "\u2028")),
]  # fmt: skip
VALUES = [None, True, -1, 0, 10**30, 1e308, float("nan"), "", "once[0,999](flow > 1)", [], [[]], {}, {"a": 1}]


def garbled(rng, text):
    parts = re.findall(rb"[\w.]+|.", text, re.DOTALL)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(parts) + 1)
        span = slice(at, at + rng.choice([0, 1, 1, 3]))
        match rng.randrange(7):
            case 0:
                parts[span] = []
            case 1:
                parts[span] = parts[span] * rng.choice([2, 70, 1500])
            case 2:
                parts[span] = rng.sample(parts, min(1, len(parts)))
            case 3 | 4:
                if numbers := [place for place, part in enumerate(parts) if part[:1].isdigit()]:
                    parts[rng.choice(numbers)] = rng.choice(NUMBERS)
            case _:
                parts[span] = [rng.choice(TOKENS) * rng.choice([1, 1, 1, 1, 1100])]
    whole = b"".join(parts)[:200_000]
    return whole[: rng.randrange(len(whole) + 1)] if rng.random() < 0.03 else whole


def garbled_archive(rng, packed):
    """Checksums stop most changed bytes, so most damage is done inside a sound zip."""
    if rng.random() < 0.15:
        damaged = bytearray(packed)
        damaged[-rng.randrange(1, 1500)] = rng.randrange(256)
        return bytes(damaged)
    if rng.random() < 0.2:
        with zipfile.ZipFile(io.BytesIO(packed)) as sound:
            members = {name: sound.read(name) for name in sound.namelist()}
        content = members[name := rng.choice(list(members))]
        return zipped(members | {name: garbled(rng, content[:100]) + content[100:]})
    node = stored = archive.from_bytes(packed)
    while True:
        child = node[key := rng.choice(list(node) if isinstance(node, dict) else range(len(node)))]
        if not (isinstance(child, dict | list) and child and rng.random() < 0.95):
            break
        node = child
    node[key] = _garbled_array(rng, child) if isinstance(child, np.ndarray) else rng.choice(VALUES)
    return archive.to_bytes(stored)


def _garbled_array(rng, array):
    if rng.random() < 0.4:
        return rng.choice([array[:0], array[1:], array[None], array.T, array.astype("U3"), array.astype("i1"), 7])
    odd = [0, -1, -2, 1, 1 << 40] if array.dtype.kind == "i" else [0, -1, np.nan, np.inf, 1e30]
    array.flat[rng.choice([0, rng.randrange(array.size), slice(None)])] = rng.choice(odd)
    return array


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return buffer.getvalue()


def parsers(folder):
    """By name: what reads an input and uses the result, sound inputs, how to garble one, and how many cases."""
    pump, file = load_system(PUMP / "simulated.toml"), folder / "case"
    batch = Batch.of_fleet(simulate_fleet(pump, FleetPlan(streams=2, steps=24)))
    windows = batch.values.reshape(-1, pump.window, 2)
    recording = record_simulation(pump, FleetPlan(streams=300, steps=16))
    save_baseline(learn_baseline(pump, recording, SearchSettings(budget=1, precision=0.8), library_size=2), file)
    for module in PUMP.glob("pump_*.py"):
        (folder / module.name).write_bytes(module.read_bytes())

    def text():
        return file.read_bytes().decode(errors="surrogateescape")

    def anchor():
        holds(parse_formula(text()), pump.signals, Windows.of(windows))

    def requirement():
        list(check_batches(Requirement.of(text(), pump), Streams(pump), [batch], "batched"))

    def derived():
        body = f"[derived]\nx = {{ value = {json.dumps(text())}, default = 0 }}"
        assert np.isfinite(loaded(folder, body).with_derived(batch.values)).all()

    def nnet():
        network = read_nnet(file)
        assert all(np.isfinite(each).all() for part in network.folded(1, 0) for each in part)
        decided(loaded(folder, '[model]\nnnet = "case"'), windows)

    def baseline():
        Engine(load_baseline(pump, file)).feed(batch)

    def record():
        sound = b'{"time": 1, "pressure": 5, "flow": 30}'
        for crowd in (0, 70):
            messages = [file.read_bytes(), *[sound] * crowd]
            decoded = RecordDecoder(Fields(pump)).messages(Messages.of(messages), str)
            assert len(decoded) > crowd
            advance(Streams(pump), decoded)

    def trace():
        errors = []
        for read in (trace_signals, trace_period, lambda path, system: list(read_trace(path, system))):
            try:
                read(file, pump)
            except StlwatchError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def system():
        (folder / "case.toml").write_bytes(file.read_bytes())
        Streams(read := load_system(folder / "case.toml"))
        if read.simulator:
            simulate_fleet(read, FleetPlan(streams=2, steps=4, fault=next(iter(read.faults))))

    network = network_of([np.eye(2), [[1, -1], [-1, 1]]], [[0, 0], [0.5, 0]], clamp=50)
    toml = re.sub(rb"#.*", b"", (PUMP / "simulated.toml").read_bytes())
    return {
        "anchors": (anchor, [b'once[0,3](flow > 1.5) and historically[1:2]("pressure" < -2e3)'], garbled, 300),
        "requirements": (requirement, REQUIREMENTS, garbled, 200),
        "derived": (derived, [b"max(pressure, 0.1) ^ 2 / (\"flow\" - 3) + atan2('flow', -pi)"], garbled, 200),
        "nnet": (nnet, [nnet_text(network).encode()], garbled, 100),
        "baselines": (baseline, [file.read_bytes()], garbled_archive, 120),
        "records": (record, RECORDS, garbled, 120),
        "traces": (trace, TRACES, garbled, 100),
        "systems": (system, [toml], garbled, 150),
    }


REQUIREMENTS = [
    b'decision == "trip" -> eventually[0,0.5s](not abs(pressure - prev pressure) > 2 * 0.5)',
    b"('flow' > 1 since[1,3] 0 < power <= 9) or historically(once[0:2] min(flow, 2) != 1 until[0,2] true)",
]
RECORDS = [
    b'{"stream": "a", "time": 1.5, "pressure [kPa]": 500, "flow": 30, "decision": "run"}',
    b'{"stream": "a", "time": "2027-01-02T10:00:00.5Z", "pressure": 5, "flow": 30}',
    b'{"stream": "a", "time": [1, 1.1], "pressure": [5, 6], "flow": 30, "decision": [0, 1]}',
]
TRACES = [
    b'stream,time [ms],"pressure (kPa)",flow [m^3/h],decision\na,0,5,30,run\na,100,5,30,run\na,200,6,30,1\n',
    b"Pump 7\n\nTime;Pressure;Flow\n[s];[bar];[L/min]\n0,0;5,5;30\n0,1;5,5;30\n0,2;6;30\n",
    b"time,name,value,unit\n10:00:00.0,flow,3,L/s\n10:00:00.0,pressure,5,bar\n10:00:00.1,flow,3,L/s\n",
    b'{"time": 0, "pressure": 5, "flow": 30}\n{"time": 0.1, "pressure": 5, "flow": 30}\n',
]


def too_slow(*_):
    raise TimeoutError


def outcome(read):
    signal.setitimer(signal.ITIMER_PROF, SECONDS_A_CASE)
    try:
        read()
    except StlwatchError:
        return "refused"
    except BaseException as error:  # A panic in polars is no Exception.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
        return f"{Path(frames[-1].filename).name}:{frames[-1].lineno}: {error!r:.150}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def main(folder, seed=0, rounds=1):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_IN_ALL, SECONDS_IN_ALL))
    signal.signal(signal.SIGPROF, too_slow)
    for name, (read, sound, garble, cases) in parsers(folder).items():
        for content in sound:
            (folder / "case").write_bytes(content)
            read()
        rng, counts, faults = random.Random(seed), Counter(), {}
        for _ in range(cases * rounds):
            with warnings.catch_warnings(action="ignore"):
                (folder / "case").write_bytes(content := garble(rng, rng.choice(sound)))
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                ended = outcome(read)
            counts[ended] += 1
            if ended not in ("read", "refused"):
                faults[ended] = (
                    "" if name == "baselines" else repr(re.sub(rb"(.{1,9}?)\1{20,}", rb"\1...", content)[:300])
                )
        print(
            json.dumps({"parser": name, "read": counts["read"], "refused": counts["refused"], "faults": faults}),
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
