"""Decodes records that pair one huge value with many samples, under a cap on memory. Run it as a program."""

import json
import random
import resource
import sys

from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.json_columns import Messages
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.simulators.catalog import load_system

MOST_BYTES = 2 << 30
SAMPLES, CHARACTERS = 20_000, 300_000
"""Copied for each sample, such a text would take three times the cap."""
WIDE = {"rpm": 1.0, "speed": 1.0, "throttle": 0.5, "stream": "car", "decision": "1"}
SINGLE = {"name": "rpm", "value": 1.0, "unit": "rpm", "stream": "car"}
HUGE = ["x" * CHARACTERS, "7" * CHARACTERS, {"a": "x" * CHARACTERS}, {"a": [1] * CHARACTERS}, 10**4000]


def lopsided(rng, sound, place):
    """A record and its key, with a huge value at `place`."""
    record = {name: [value] * SAMPLES if type(value) is float else value for name, value in sound.items()}
    record["time"], key = list(range(SAMPLES)), None
    if rng.random() < 0.7:
        record[next(name for name, value in sound.items() if type(value) is float)][5] = "bad"
    if place == "key":
        del record["stream"]
        key = rng.choice([b"x", b"\0"]) * CHARACTERS
    elif place == "label":
        record[rng.choice([f"rpm [{HUGE[0]}]", f"rpm{' ' * CHARACTERS}"])] = record.pop("rpm", 1.0)
    else:
        record[place] = rng.choice(HUGE)
    return json.dumps(record).encode(), key


def main(seed=0, rounds=1):
    decoder, rng = RecordDecoder(Fields(load_system("transmission"))), random.Random(seed)
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    reported = {name: [1.0] * 60_000 for name in ("time", "speed", "throttle")}
    reported |= {"rpm": ["bad"] + [1.0] * 59_999, "stream": "x" * 300_000}
    cases = [(json.dumps(reported).encode(), None)]
    for sound in (WIDE, SINGLE) * rounds:
        cases += [lopsided(rng, sound, place) for place in (*sound, "time", "key", "label")]
    for value, key in cases:
        batch = decoder.messages(Messages.of([value], lambda _, key=key: key), str)
        print(len(batch), len(batch.problems), max(map(len, [*batch.problems.values(), *batch.names]), default=0))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
