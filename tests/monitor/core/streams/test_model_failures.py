import json
from dataclasses import replace

import numpy as np
import pytest

from helpers.support import advance, batch_of, of_type, stored_snapshot
from helpers.toml_systems import described, loaded
from stlwatch.errors import ModelError
from stlwatch.explainer.anchors.settings import SearchSettings
from stlwatch.monitor.core.baseline.learn import blank_baseline, record
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.core.streams.streams import Streams

MODEL = '[model]\npython = "model:f"\n'
FAILING = {
    "not a number": "f = lambda x: np.where(x[:, 1:] < 0, np.nan, np.c_[0 * x[:, 0], x[:, 0] - 6])",
    "'stall'": 'f = lambda x: np.select([x[:, 1] < 0, x[:, 0] > 6], ["stall", "trip"], "run")',
    "backflow": "def f(x):\n    assert (x[:, 1] >= 0).all(), 'backflow'\n    return x[:, 0] > 6",
}


def pumps(*samples):
    return batch_of(*(("a", at / 10, *sample) for at, sample in enumerate(samples)))


def baseline_of(system):
    recording = record(system, [pumps(*[(5, 30)] * 4)])
    return replace(blank_baseline(system, recording, SearchSettings()), traffic=recording.traffic)


@pytest.mark.parametrize("cause", FAILING)
def test_a_sample_that_the_model_fails_on_is_rejected_and_the_last_decision_stands(tmp_path, cause):
    engine = Engine(baseline_of(loaded(tmp_path, MODEL, code=FAILING[cause])))
    events = engine.feed(pumps((7, -1), (7, 30), (5, -1), (7, 30), (5, 30))).events
    assert [(event.time, event.decision) for event in of_type(events, "decision")] == [(0.1, "trip"), (0.4, "run")]
    rejected = of_type(events, "rejected")
    assert [event.time for event in rejected] == [0, 0.2] and all(cause in event.reason for event in rejected)
    assert (engine.status().samples, engine.status().rejections["model"]) == (3, 2)


@pytest.mark.parametrize("reads", ["", 'input = "time,signal"'])
def test_any_batching_and_any_restart_reject_the_same_samples(tmp_path, reads):
    code = "def f(x):\n    assert x.min() >= 0\n    return x.reshape(len(x), -1)[:, -2] > 6"
    baseline, rng = baseline_of(loaded(tmp_path, MODEL + reads, code=code)), np.random.default_rng(0)
    rows = [(name, at / 10, rng.uniform(4, 8), rng.uniform(-1, 6)) for at in range(60) for name in "abc"]
    batch = batch_of(*(row for row in rows for _ in range(rng.choice(3, p=[0.03, 0.92, 0.05]))))
    expected = Engine(baseline).feed(batch).events
    assert (
        sum(event.cause == "model" for event in of_type(expected, "rejected")) > 10 < len(of_type(expected, "decision"))
    )
    for size in (1, 7, 50):
        engine, events = Engine(baseline), []
        for part in batch.parts(size):
            events += engine.feed(part).events
            if rng.random() < 0.1:
                snapshot, engine = stored_snapshot(engine), Engine(baseline)
                engine.restore(snapshot)
        assert events == expected


def test_a_model_that_breaks_down_stops_the_engine(tmp_path):
    code = f"def f(x):\n    open({str(tmp_path / 'weights')!r}).close()\n    return x[:, 0] > 6"
    (tmp_path / "weights").touch()
    engine = Engine(baseline_of(loaded(tmp_path, MODEL, code=code)))
    (tmp_path / "weights").unlink()
    with pytest.raises(ModelError, match="FileNotFoundError"):
        engine.feed(pumps((5, 30)))


def test_a_model_that_fails_only_on_batches_is_named_and_no_sample_is_blamed(tmp_path):
    with pytest.raises(ModelError, match="batched = false"):
        advance(Streams(loaded(tmp_path, MODEL, code="f = lambda x: x.sum() > 3")), pumps((5, 30), (7, 30)))


def test_commands_stop_only_for_a_model_that_fails_on_everything(cli, tmp_path):
    path, trace = described(tmp_path, MODEL, code=FAILING["backflow"]), tmp_path / "t.csv"
    header = "time,pressure,flow\n"
    trace.write_text(header + "".join(f"{at / 10},5,-1\n" for at in range(20)))
    for command in (["replay", path, trace], ["check", 'decision == "run"', trace, "--system", path]):
        assert "backflow" in cli(*command, fails=True)
    # Here the searches, too, draw windows that it fails on.
    rows = np.random.default_rng(0).uniform([4, -0.1], [6.1, 2], (300, 2))
    trace.write_text(header + "".join(f"{at / 10},{pressure},{flow}\n" for at, (pressure, flow) in enumerate(rows)))
    status = json.loads(cli("replay", path, trace, "--budget", 1, "--explain", 4, "--json"))
    assert status["rejections"]["model"] == (rows[:, 1] < 0).sum() > 0 and status["events"]["explanation"] == 4
