"""Models that keep a state for each stream. Expected values come from plain loops, in PyTorch or by hand."""

import json
from pathlib import Path

import numpy as np
import pytest

from helpers.support import batch_of, stored_snapshot
from stlwatch.api.system import System
from stlwatch.errors import InputError, ModelError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.learn import blank_baseline, record
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.networks import batching

TORCH = Path(__file__).parents[2] / "golden" / "torch"
EXPECTED = json.loads((TORCH / "expected_recurrent.json").read_text())
BOTH = {"h_in": "h_out", "c_in": "c_out"}
STATES = {"lstm_state": BOTH, "gru_state": {"h_in": "h_out"}, "cell_state": BOTH}


def recurrent(name, exporter="dynamo", **keys):
    model = {"onnx": TORCH / f"{name}.{exporter}.onnx", "state": STATES[name]}
    return System(**{"signals": ["p", "q"], "period": 1, "model": model, "decisions": ["a", "b", "c"]} | keys)


def interleaved():
    """The streams start at different moments, and their samples come in a seeded order."""
    queues = [
        [(f"s{at}", step, *sample) for step, sample in enumerate(own)] for at, own in enumerate(EXPECTED["samples"])
    ]
    turns = np.random.default_rng(0).permutation(np.repeat(range(len(queues)), len(queues[0])))
    return [queues[turn].pop(0) for turn in turns]


def engine_of(system):
    return Engine(blank_baseline(system, record(system, [batch_of(("z", 0, 1, 1))]), SearchSettings()))


def changes(events):
    return sorted((event.stream, event.time, event.decision) for event in events if event.type == "decision")


def plain_changes(name):
    decided = np.argmax(EXPECTED[name], axis=1).reshape(len(EXPECTED["samples"]), -1)
    changed = np.argwhere(np.diff(decided, prepend=0))
    return [(f"s{stream}", step, "abc"[decided[stream, step]]) for stream, step in changed.tolist()]


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize("name", STATES)
def test_a_pytorch_export_decides_as_a_plain_loop_on_interleaved_streams_and_across_restarts(name, exporter):
    system, batch = recurrent(name, exporter), batch_of(*interleaved())
    assert len(plain_changes(name)) > 8
    assert changes(engine_of(system).feed(batch).events) == plain_changes(name)
    events, snapshot = [], None
    for part in batch.parts(13):
        engine = engine_of(system)
        if snapshot:
            engine.restore(snapshot)
        events += engine.feed(part).events
        snapshot = stored_snapshot(engine)
    assert changes(events) == plain_changes(name)


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize("name", STATES)
def test_its_scores_are_pytorchs_and_its_streams_run_in_one_call(name, exporter, monkeypatch):
    model = recurrent(name, exporter, decisions=None, outputs=["a", "b", "c"]).model
    monkeypatch.delattr(batching.Runner, "_one_by_one")
    samples, found = np.pad(EXPECTED["samples"], [(0, 0), (0, 0), (0, 3)]).astype(float), []
    state = np.zeros((len(samples), model.state_size))
    for step in range(samples.shape[1]):
        _, outputs, state = model.answer(samples[:, [step]], state)
        found.append(outputs)
    np.testing.assert_allclose(np.stack(found, axis=1).reshape(-1, 3), EXPECTED[name], atol=1e-4)


def test_an_export_that_cannot_be_batched_decides_alike(monkeypatch):
    monkeypatch.setattr(batching.Runner, "_candidates", lambda _: ())
    events = engine_of(recurrent("lstm_state")).feed(batch_of(*interleaved())).events
    assert changes(events) == plain_changes("lstm_state")


def test_the_state_moves_with_its_stream_to_another_engine():
    rows = interleaved()
    first, second = engine_of(recurrent("lstm_state")), engine_of(recurrent("lstm_state"))
    events = first.feed(batch_of(*rows[:30])).events
    given = stored_snapshot(first)
    second.take(given, np.array(given.streams.names) == "s1", same_baseline=True, is_first=True)
    events += first.feed(batch_of(*(row for row in rows[30:] if row[0] != "s1"))).events
    events += second.feed(batch_of(*(row for row in rows[30:] if row[0] == "s1"))).events
    assert changes(events) == plain_changes("lstm_state")


def totals(system, *rows, size=100):
    """Each accepted sample's output, by stream and in order."""
    found = {}
    for arrivals in Streams(system).read(batch_of(*((*row, 0) for row in rows)).parts(size)):
        traffic = arrivals.traffic
        for place in np.flatnonzero(np.isin(np.arange(len(traffic)), arrivals.places) & ~traffic.held):
            found.setdefault(traffic.streams[place], []).append(traffic.values[place, -1])
    return [found[number] for number in sorted(found)]


def summing(model):
    return System(signals=["x"], period=1, model=model, outputs=["total"])


def from_none(state, rows):
    total = rows[:, 0] + (0 if state is None else state)
    return total, total


def in_a_dictionary(state, rows):
    state = state or {"calls": np.zeros(len(rows), int), "sum": np.zeros((len(rows), 1), int)}
    return {"calls": state["calls"] + 1, "sum": state["sum"] + rows}, {"total": state["sum"] + rows}


def in_place(state, rows):
    state[:, 1] += rows[:, 0]
    return state, state[:, 1]


def one_row(state, row):
    total = row[0] + (0 if state is None else state[0])
    return (total, [1, 2]), total


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    "model",
    [
        from_none,
        in_a_dictionary,
        {"python": in_place, "state": 2},
        {"python": one_row, "batched": False},
        {"python": lambda state, *, x: from_none(state, x), "inputs": {"x": "x"}},
    ],
)
def test_a_function_keeps_a_state_for_each_stream_and_starts_afresh_after_a_gap(model, size):
    rows = [("a", 0, 1), ("a", 1, 2.5), ("b", 1, 10), ("a", 2, 4), ("b", 2, 20), ("a", 9, 8), ("a", 10, 16)]
    assert totals(summing(model), *rows, size=size) == [[1, 3.5, 7.5, 8, 24], [10, 30]]


@pytest.mark.parametrize("size", [1, 2, 100])
def test_a_sample_that_the_model_fails_on_is_a_gap_and_spoils_no_other_stream(size):
    system = summing(lambda state, rows: from_none(state, np.sqrt(rows)))
    rows = [("a", 0, 1), ("b", 0, 4), ("a", 1, -1), ("b", 1, 9), ("a", 2, 16), ("b", 2, 1), ("a", 3, 1)]
    with np.errstate(invalid="ignore"):
        assert totals(system, *rows, size=size) == [[1, 4, 5], [2, 5, 6]]


@pytest.mark.parametrize("size", [1, 2, 100])
def test_the_state_of_a_model_that_reads_a_window_begins_with_the_first_full_one(size):
    model = {"python": lambda state, rows: from_none(state, rows.sum(axis=1)), "input": "time,signal", "samples": 3}
    (found,) = totals(summing(model), *(("a", step, 10**step) for step in range(5)), size=size)
    assert found[2:] == [111, 111 + 1110, 111 + 1110 + 11100]


def test_the_state_moves_on_over_a_short_gap_whose_held_samples_fire_no_decision():
    decisions = {"low": "", "high": {"when": "total > 3"}}
    system = System(signals=["x"], period=1, model=from_none, outputs=["total"], decisions=decisions)
    rows = [("a", 0, 1), ("a", 1, 2), ("a", 4, 0.5), ("a", 5, 0.25)]
    assert totals(system, *rows) == [[1, 3, 7.5, 7.75]]
    engine = engine_of(system)
    assert changes(engine.feed(batch_of(*((*row, 0) for row in rows))).events + engine.flush().events) == [
        ("a", 4, "high")
    ]


def test_another_model_does_not_resume_from_the_state():
    assert recurrent("lstm_state").model.state_key != recurrent("cell_state").model.state_key
    assert recurrent("lstm_state").model.state_key == recurrent("lstm_state").model.state_key


def test_a_known_example_runs_from_the_streams_start():
    keys = {"signals": ["x"], "period": 1, "model": from_none, "outputs": ["total"]}
    System(**keys, examples=[{"signals": {"x": [1, 2, 3]}, "outputs": {"total": 6}}])
    with pytest.raises(ModelError, match='gives "total" as 6, not 3'):
        System(**keys, examples=[{"signals": {"x": [1, 2, 3]}, "outputs": {"total": 3}}])


GRU = TORCH / "gru_state.script.onnx"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"onnx": GRU}, r'set state = \{ "h_in" = "h_out" \}'),
        ({"onnx": GRU, "state": {"h": "h_out"}}, 'no input is named "h"'),
        ({"onnx": GRU, "state": {"h_in": "next"}}, 'no output is named "next"'),
        ({"onnx": GRU, "state": 3}, "name the output that feeds each input"),
        ({"onnx": TORCH / "lstm_state.script.onnx", "state": {"h_in": "scores", "c_in": "c_out"}}, "do not fill"),
        (lambda state, rows: (state + rows, rows), "gets the state None.*state = 8"),
        (lambda state, rows: rows, r"must return \(state, outputs\)"),
        (lambda state, rows: ("on", rows), "a state is an array of numbers"),
        (lambda state, rows: (None, rows), "a state is an array of numbers"),
        (lambda state, rows: (0.0, rows), "a row for each stream"),
        ({"python": lambda state, rows: (rows, rows), "state": 5}, r"state of shape \(\d+, 2\), not \(\d+, 5\)"),
        ({"python": from_none, "state": [1000, 1000]}, "at most 65,536"),
    ],
)
def test_a_state_that_is_wired_wrongly_is_named_at_start_up(model, message):
    with pytest.raises((ModelError, InputError), match=message):
        System(signals=["p", "q"], period=1, model=model, decisions=["a", "b", "c"])
