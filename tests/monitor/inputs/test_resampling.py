"""Each trace's signal is its own time, so a sample shows which reading it took."""

from dataclasses import replace

import numpy as np
import pytest

from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.inputs import resampling
from stlwatch.monitor.inputs.formats import files
from stlwatch.monitor.inputs.read import Findings, read_trace
from stlwatch.signals import Signal


@pytest.fixture
def read(tmp_path, transmission):
    def samples(rows, header="time,x", period=1.0):
        """(time, *values) of the samples that the engine accepts, the number that it rejects, and the findings."""
        names = [name for name in header.split(",") if name not in ("time", "stream")]
        model = replace(transmission.model, decide=lambda _, previous: previous)
        system = replace(transmission, period=period, signals=tuple(map(Signal, names)), model=model)
        (tmp_path / "t").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        findings, streams, accepted, rejected = Findings(), Streams(system), [], 0
        for batch, _ in read_trace(tmp_path / "t", system, None, findings):
            arrivals = streams.advance(batch)
            accepted += [(batch.times[row], *batch.values[row]) for row in arrivals.rows]
            rejected += len(arrivals.problems)
        return accepted, rejected, findings

    return samples


def own(times):
    return [(time, time) for time in times]


def test_faster_rows_give_the_reading_at_each_tick(read):
    assert read(own(np.arange(96) / 10))[:2] == (own(range(10)), 0)
    assert read(own(np.arange(100) / 100), period=0.1)[0] == own(np.arange(10) / 10)
    assert read(own(np.arange(41) * 0.75))[0] == [(tick, tick // 0.75 * 0.75) for tick in range(31)]


@pytest.mark.parametrize("jitter", [0.1, 0.3, 0.45])
def test_each_jittered_row_is_one_sample(read, jitter):
    times = np.arange(500) + np.random.default_rng(0).uniform(-jitter, jitter, 500)
    samples, rejected, _ = read(own(times))
    assert [value for _, value in samples] == times.tolist() and not rejected


def test_no_sample_lies_in_a_gap(read):
    samples, *_ = read(own([*np.arange(53) / 10, *np.arange(87, 121) / 10]))
    assert samples == own([0, 1, 2, 3, 4, 5, 9, 10, 11, 12])
    samples, _, findings = read(own(range(0, 100, 10)))
    assert samples == own(range(0, 100, 10)) and "10 s apart" in findings.notes[0]


def test_polled_signals_are_held_until_they_go_stale(read):
    rows = [(time, time, time if time % 4 == 0 and time <= 40 else "") for time in range(60)]
    samples, rejected, findings = read(rows, "time,x,y")
    assert samples == [(time, time, min(40, time // 4 * 4)) for time in range(51)] and not rejected
    assert '9 samples were left out for want of a recent value of "y"' in findings.notes


def test_one_empty_cell_on_the_period_is_rejected_and_not_filled(read):
    assert read([(time, "" if time == 7 else time, 1) for time in range(9)], "time,x,y")[1] == 1


def test_signals_that_come_a_little_out_of_order_are_no_clock_step(read):
    rows = [row for at in range(1, 51) for row in ((at / 5, at, ""), (at / 5 - 0.05, "", at))]
    samples, _, findings = read(rows, "time,x,y")
    np.testing.assert_allclose(samples[:10], [(at / 5, at, at) for at in range(1, 51, 5)])
    assert not findings.clock_steps


@pytest.mark.parametrize("rate", [1, 10])
@pytest.mark.parametrize("back", [20, 3600])
def test_a_clock_that_steps_back_costs_a_few_samples_and_breaks_the_window(read, rate, back):
    true = 5000 + np.arange(100 * rate) / rate
    samples, _, findings = read(zip(np.where(true < 5050, true, true - back), true, strict=True))
    times, values = np.array(samples).T
    assert len(samples) >= 97 and values[-1] >= 5099 and findings.breaks == 1
    assert (np.diff(times) > 1.5).tolist() == ((values[:-1] < 5050) & (values[1:] >= 5050)).tolist()


def test_a_small_step_back_costs_one_tick_and_moves_no_time(read):
    samples, _, findings = read(
        [*own(np.arange(55) / 10), *((time / 10, -1) for time in (52, 53)), *own(np.arange(55, 91) / 10)]
    )
    assert samples == own([0, 1, 2, 3, 4, 5, 7, 8, 9]) and (findings.clock_steps, findings.breaks) == (1, 1)


@pytest.mark.parametrize("rate", [1, 10])
def test_rows_delivered_twice_and_one_wild_time_are_no_new_clock(read, rate):
    rows = own(np.arange(60 * rate + 1) / rate)
    assert read(rows[: 40 * rate] + rows[10 * rate :])[0] == own(range(61))
    assert read([*rows[: 40 * rate], (9999, 0), *rows[40 * rate :]])[0][-21:] == own(range(40, 61))


def test_a_time_of_day_goes_on_past_midnight(read):
    samples, rejected, _ = read([("23:59:58", 0), ("23:59:59", 1), ("00:00:00", 2), ("00:00:01", 3)])
    assert (samples, rejected) == ([(86398 + at, at) for at in range(4)], 0)


def test_milliseconds_since_1970_are_seen_for_what_they_are(read):
    assert read([(1533141760000 + 1000 * at, at) for at in range(3)])[0] == [(1533141760 + at, at) for at in range(3)]


@pytest.mark.parametrize("seed", range(12))
def test_any_timing_gives_causal_samples_however_the_file_is_cut(read, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice([0.1, 0.4, 1.0]) * rng.uniform(0.3, 1.7, (600, 3))
    steps[rng.random(steps.shape) < 0.02] = 4.3
    clocks = steps.cumsum(axis=0).round(3)
    rows = [(stream, time, time) for step in clocks for stream, time in zip("abc", step, strict=True)]
    samples, rejected, _ = read(rows, "stream,time,x")
    assert not rejected and all(0 <= time - value <= 1.5 for time, value in samples)

    monkeypatch.setattr(resampling, "OPENING_ROWS", 200)
    rows = [(stream, time - 9 * (at > 900) - (at % 97 == 0), x) for at, (stream, time, x) in enumerate(rows)]
    whole = read(rows, "stream,time,x")
    monkeypatch.setattr(files, "PIECE_BYTES", 1500)
    assert read(rows, "stream,time,x") == whole


def test_streams_that_were_not_told_apart_are_pointed_out(read):
    *_, findings = read([(at // 2 / 10, at) for at in range(40)])
    assert any("20 rows replaced" in note and "--column stream=" in note for note in findings.notes)
