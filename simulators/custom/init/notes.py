"""What was guessed about a model, and how it then does on the trace, in words."""

import numpy as np

from stlwatch.signals import Floats, Ints
from stlwatch.simulators.custom.init.guess import GOOD_MATCH, Guess
from stlwatch.simulators.custom.init.sample import Sample
from stlwatch.simulators.custom.spec import quoted
from stlwatch.system import System

PICK_WORDS = {
    "max": "the highest score decides",
    "min": "the lowest score decides",
    "label": "the output is the decision's label",
    "threshold": "the output is cut at {threshold}",
}
LAYOUT_WORDS = {
    "last": "the newest sample of {signals}",
    "time,signal": "{samples} samples of {signals}, sample by sample",
    "signal,time": "{samples} samples of {signals}, signal by signal",
}


def guess_notes(guess: Guess, sample: Sample) -> list[str]:
    keys = guess.keys
    reads = [
        LAYOUT_WORDS[entry["input"]].format(signals=quoted(entry["signals"]), samples=keys.get("samples"))
        for entry in keys.get("inputs", {"": keys}).values()
    ]
    notes = [f"Guessed: the model reads {'; and '.join(reads)}; {PICK_WORDS[keys['pick']].format(**keys)}."]
    if "state" in keys:
        fed_back = " and ".join(f'"{name}" gets "{output}"' for name, output in keys["state"].items())
        notes.append(f"Guessed: it is recurrent. {fed_back} of the stream's previous sample.")
    if guess.random_outputs:
        notes.append(f'Its output {quoted(guess.random_outputs)} is random, so the steady "{keys["output"]}" is read.')
    if "mean" in keys:
        notes.append("Guessed: it takes scaled inputs. mean and scale are the trace's; put in those of its training.")
    if guess.match < GOOD_MATCH or not sample.can_confirm:
        notes.append(
            "Nothing in the trace confirms this. Check the order of the signals, the scaling and the pick, "
            "and add a known example."
        )
    if left_out := [name for name in sample.decisions if name not in guess.decisions]:
        notes.append(f"The model has no score for the recorded {quoted(left_out)}, so those rows will be rejected.")
    return notes


def trial_note(system: System, sample: Sample) -> str:
    """From the system that the written file gives."""
    model = system.model
    assert model
    windows, recorded = sample.in_order(model.depth) if model.has_state else sample.windows(model.depth, False)
    names = [signal.name for signal in sample.signals]
    own = windows[:, :, [names.index(signal.name) for signal in system.signals]]

    def advance(rows: Ints, state: Floats) -> tuple[Ints, Floats]:
        decisions, _, after = model.answers(own[rows], np.zeros(len(rows), np.int64), state)
        return decisions, after

    if model.has_state:
        positions = sample.in_turn(model.depth, advance, model.state_size)
    else:
        positions = system.decide(own, np.zeros(len(own), np.int64))
    decided = np.array(system.decisions)[positions]
    shares = [f'"{name}" on {np.mean(decided == name):.1%}' for name in system.decisions if name in decided]
    note = f"On {len(own):,} windows of the trace it decides {', '.join(shares)}"
    if (known := recorded >= 0).any():
        agreeing = decided[known] == np.array(sample.decisions)[recorded[known]]
        note += f", and agrees with the recorded decision on {agreeing.mean():.1%}"
    return note + (
        ". One decision throughout often means that the input scaling is missing." if len(shares) == 1 else "."
    )
