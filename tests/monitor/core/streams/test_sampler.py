"""Each reading's signal is its true time, so a sample shows which reading it took."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from helpers.support import batch_of
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.signals import Signal
from stlwatch.system import InputSettings

NAN = np.nan


@pytest.fixture
def streams_of(transmission):
    def make(width=1, period=1.0, max_gap=3, defaults=()):
        signals = (*map(Signal, "xyz"[:width]), *(Signal("o", default=value) for value in defaults))
        changes = {"period": period, "signals": signals, "input": InputSettings(max_gap=max_gap)}
        return Streams(replace(transmission, model=None, decisions=(), **changes))

    return make


def outcome(parts):
    found = SimpleNamespace(samples=[], held=[], ages=[], runs=[], rejected=[], notices=[])
    for arrivals in parts:
        batch = arrivals.batch
        for row in arrivals.rows:
            (found.held if batch.is_held[row] else found.samples).append((batch.times[row], *batch.values[row]))
        found.ages += batch.ages[arrivals.rows].tolist()
        found.runs += batch.runs[arrivals.rows].tolist()
        found.rejected += [(cause, batch.times[row]) for row, (cause, _) in arrivals.rejections.items()]
        found.notices += [cause for cause, _ in batch.notices.values()]
    return found


def batch(rows):
    return batch_of(*(("a", *row) for row in rows))


@pytest.fixture
def sample(streams_of):
    def run(rows, **settings):
        streams = streams_of(len(rows[0]) - 1 - len(settings.get("defaults", ())), **settings)
        found = outcome(streams.read([batch(rows)]))
        found.totals, found.notes = streams.totals, streams.notes()
        return found

    return run


def own(times):
    return [(time, time) for time in times]


def singly(times, apart=0.0):
    """One signal a message."""
    return [
        (time + apart * at, *(time if each == at else NAN for each in range(3))) for time in times for at in range(3)
    ]


def test_faster_readings_give_the_one_nearest_to_each_tick(sample):
    assert sample(own(np.arange(200) / 2)).samples == own(range(100))
    assert sample(own(np.arange(100) / 10)).samples == own(range(10))
    assert sample(own(np.arange(95) / 100), period=0.1).samples == own(np.arange(10) / 10)
    times = [time for time, _ in sample(own(np.arange(41) * 0.75)).samples]
    assert np.abs(np.array(times) - np.arange(31)).max() <= 0.375


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("jitter", [0.05, 0.15, 0.25])
def test_each_jittered_reading_is_one_sample(sample, jitter, seed):
    times = np.arange(500) + np.random.default_rng(seed).uniform(-jitter, jitter, 500)
    found = sample(own(times))
    assert found.samples == own(times)
    assert found.ages == list(range(500))


@pytest.mark.parametrize("step", [0.97, 1.03])
def test_a_clock_that_is_a_little_fast_or_slow_is_followed(sample, step):
    found = sample(own(np.arange(300) * step))
    assert (len(found.samples), found.held) == (300, [])


def test_a_punctual_sample_waits_for_nothing_and_one_after_a_hole_for_three_periods(streams_of):
    streams = streams_of()
    given = {time: outcome(streams.feed(batch(own([time])))).samples for time in (0, 1, 2.1, 3, 5, 6, 7, 8, 9)}
    assert [len(samples) for samples in given.values()] == [1, 1, 1, 1, 0, 0, 0, 4, 1]
    assert streams.waiting() == []


def test_a_short_gap_is_bridged_with_the_last_value(sample):
    found = sample(own([0, 1, 2, 6, 7]))
    assert found.held == [(3, 2), (4, 2), (5, 2)]
    assert found.ages == list(range(8))
    assert (found.totals["gaps"], found.totals["held"], found.notices) == (1, 3, [])


@pytest.mark.parametrize(("times", "max_gap"), [([0, 1, 2, 7, 8], 3), ([0, 1, 2, 4, 5], 0)])
def test_a_longer_gap_stays_a_gap(sample, times, max_gap):
    found = sample(own(times), max_gap=max_gap)
    assert (found.samples, found.held, found.ages, found.notices) == (own(times), [], times, ["gap"])


def test_a_rejected_value_is_not_bridged(sample):
    found = sample([(0, 0), (1, 1), (2, np.inf), (3, 3)])
    assert (found.held, found.ages, found.rejected) == ([], [0, 1, 3], [("value", 2)])


def test_a_stream_slower_than_the_period_is_pointed_out_once(sample):
    found = sample(own(range(0, 100, 10)))
    assert (found.samples, found.notices) == (own(range(0, 100, 10)), ["gap"])
    assert "most steps are gaps" in found.notes[-1]


@pytest.mark.parametrize("rows", [own(range(40)), own(np.arange(391) / 10), singly(range(40)), singly(range(40), 0.01)])
def test_swapped_neighbours_lose_nothing(sample, rows):
    swapped = list(rows)
    for at in range(9, len(rows) - 1, 4):
        swapped[at : at + 2] = rows[at + 1], rows[at]
    found = sample(swapped)
    assert found.samples == sample(rows).samples
    assert (len(found.samples), found.held, found.rejected) == (40, [], [])


def test_a_reading_that_comes_too_late_is_rejected_and_the_stream_goes_on(sample):
    found = sample(own([0, 1, *range(3, 10), 2, 10]))
    assert (found.held, found.rejected, found.ages) == ([(2, 1)], [("late", 2)], list(range(11)))


@pytest.mark.parametrize("apart", [0, 0.001, 0.3])
def test_one_signal_a_message_gives_whole_samples(sample, apart):
    found = sample(singly(range(20), apart))
    assert [values for _, *values in found.samples] == [[time] * 3 for time in range(20)]
    assert found.ages == list(range(20))


def test_fast_single_signals_give_what_whole_readings_do(sample):
    assert sample(singly(np.arange(95) / 10)).samples == [(time,) * 4 for time in range(10)]


def test_one_lost_message_costs_one_sample_and_mixes_no_times(sample):
    found = sample([row for at, row in enumerate(singly(range(20))) if at != 15])
    assert found.samples == [(time,) * 4 for time in range(20) if time != 5]
    assert found.held == [(5, 4, 4, 4)]


def test_a_polled_signal_stands_until_it_goes_stale_and_is_then_named(sample):
    found = sample([(time, time, time if time % 4 == 0 and time <= 40 else NAN) for time in range(70)])
    assert found.samples == [(time, time, min(40, time // 4 * 4)) for time in range(51)]
    assert found.notices == ["missing-signal"]


def test_a_signal_that_never_comes_is_named(streams_of):
    streams = streams_of(2)
    assert outcome(streams.read([batch([(0, 1, NAN)])])).notices == ["missing-signal"]
    assert 'no recent value for "y"' in streams.first_problem


def test_an_optional_signal_takes_its_default_unless_it_comes_by_itself(sample):
    assert sample([(0, 0, 5), (1, 1, NAN)], defaults=[7]).samples == [(0, 0, 5), (1, 1, 7)]
    rows = [row for time in range(4) for row in ((time, time, NAN, NAN), (time, NAN, time, NAN), (time, NAN, NAN, 5))]
    assert sample(rows, defaults=[7]).samples == [(time, time, time, 5) for time in range(4)]


def test_signals_from_a_lagging_bus_are_no_clock_step(sample):
    found = sample([row for at in range(1, 51) for row in ((at / 5, at, NAN), (at / 5 - 0.05, NAN, at))])
    np.testing.assert_allclose(found.samples[:10], [(at / 5, at, at) for at in range(1, 51, 5)])
    assert (found.notices, found.rejected) == ([], [])


@pytest.mark.parametrize("rate", [1, 10])
@pytest.mark.parametrize("back", [20, 5050])
def test_a_clock_that_steps_back_costs_a_gap_and_starts_a_run(sample, rate, back):
    true = 5000 + np.arange(100 * rate) / rate
    found = sample(list(zip(np.where(true < 5050, true, true - back), true, strict=True)))
    values = np.array(found.samples)[:, 1]
    assert len(values) >= 100 - (rate > 1)
    assert found.runs == (values >= 5050).tolist()
    assert (np.diff(found.ages) > 1).tolist() == np.diff(found.runs).tolist()
    assert (found.notices, found.rejected) == (["clock-step"], [])


def test_a_simulation_that_is_run_again_is_a_new_run(sample):
    found = sample(own(range(10)) * 2)
    assert (found.samples, found.runs) == (own(range(10)) * 2, [0] * 10 + [1] * 10)


@pytest.mark.parametrize("lengths", [(10, 2), (10, 2, 10), (50, 2, 2, 5)])
def test_a_run_of_two_readings_is_a_run(sample, lengths):
    rows = [(time, run) for run, length in enumerate(lengths) for time in range(length)]
    found = sample(rows)
    assert found.samples == rows
    assert found.runs == [run for _, run in rows]


def test_a_streams_first_two_readings_are_no_new_run_if_it_then_goes_on(sample):
    found = sample(own([*range(10), 0, 1, *range(10, 20)]))
    assert found.samples == own(range(20))
    assert set(found.runs) == {0}


@pytest.mark.parametrize("rate", [1, 10])
def test_readings_that_are_delivered_twice_are_no_new_run(sample, rate):
    rows = own(np.arange(60 * rate + 1) / rate)
    found = sample(rows[: 40 * rate] + rows[10 * rate :])
    assert (found.samples, set(found.runs)) == (own(range(61)), {0})


@pytest.mark.parametrize("rate", [1, 10])
@pytest.mark.parametrize("wild", [[130], [4102444800, 4102444801]])
def test_wild_times_cost_only_themselves(sample, rate, wild):
    rows = own(np.arange(60 * rate + 1) / rate)
    found = sample([*rows[: 40 * rate], *own(wild), *rows[40 * rate :]])
    assert found.samples == own(range(61))
    assert sorted(found.rejected) == [("ahead", time) for time in wild]


def test_a_long_stretch_of_wild_times_costs_two_gaps(sample):
    found = sample(own([*range(10), *range(9000, 9010), *range(20, 30)]))
    assert (len(found.samples), found.notices) == (30, ["gap", "clock-step"])


def test_a_time_of_day_goes_on_past_midnight(sample):
    found = sample([(86397, 0), (86398, 1), (0, 3), (86399, 2), (1, 4)])
    assert found.samples == [(86397 + at, at) for at in range(5)]


def test_streams_that_were_not_told_apart_are_pointed_out(sample):
    assert any("--column stream=" in note for note in sample([(at // 2, at) for at in range(40)]).notes)


def test_a_forgotten_stream_that_comes_back_with_old_times_is_a_new_run(streams_of):
    streams = streams_of()
    outcome(streams.read([batch(own([*range(9), *range(5)]))]))
    streams.forget({"a"})
    (resumed := streams_of()).restore(streams.snapshot())
    assert outcome(resumed.feed(batch(own([7])))).runs == [2]
    assert outcome(resumed.feed(batch_of(("b", 9, 9)))).runs == [0]


@pytest.mark.parametrize("seed", range(40))
def test_any_timing_gives_causal_samples_in_any_batching(streams_of, seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice([0.1, 0.4, 1.0, 2.5]) * rng.uniform(*rng.choice([(1, 1), (0.3, 1.7)]), 400)
    odd = rng.random(400) < 0.05
    steps[odd] = rng.choice([4.3, 50, -1, -3, -50, 0], odd.sum())
    times = steps.cumsum().round(3)
    values = np.where(rng.random((400, 3)) < rng.choice([0, 0.1, 0.6]), NAN, times[:, None])
    values[rng.random(400) < 0.01, 0] = np.inf
    order = np.argsort(np.arange(400) + rng.choice([0, 3], 400, p=[0.95, 0.05]), kind="stable")
    whole = batch(np.column_stack([times, values])[order.repeat(rng.choice([1, 2], 400, p=[0.97, 0.03]))].tolist())
    expected = outcome(streams_of(3).read([whole]))
    assert all(max(values) <= time for time, *values in expected.samples + expected.held)
    assert np.diff(expected.ages).min() > 0
    assert expected.runs == sorted(expected.runs)

    def in_parts():
        streams = streams_of(3)
        for part in whole.parts(int(rng.choice([1, 7]))):
            yield from streams.feed(part)
            snapshot, streams = streams.snapshot(), streams_of(3)
            streams.restore(snapshot)
        yield from streams.flush()

    assert outcome(in_parts()) == expected
