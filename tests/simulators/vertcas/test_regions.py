import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.support import golden
from stlwatch.errors import InputError
from stlwatch.simulators.vertcas.advisories import ADVISORIES, Timing
from stlwatch.simulators.vertcas.check import SafeableCheck
from stlwatch.simulators.vertcas.flight import OUTCOMES
from stlwatch.simulators.vertcas.regions import allowed_after, checked_region, safe_bound, unsafeable
from stlwatch.simulators.vertcas.slices import approximate

REGIONS = golden("safeable_regions")
timings = st.builds(Timing, pilot_delay=st.sampled_from([0, 0.5, 1, 3, 10]), interval=st.sampled_from([0.1, 1, 2, 10]))
seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("case", REGIONS["cases"], ids=lambda case: case["id"])
def test_the_bounds_match_the_golden_ones(case):
    timing, rates = Timing(pilot_delay=case["pilot_delay"], interval=case["eps"]), tuple(case["v_own"])
    region, tau = checked_region(case["previous_advisory"], case["advisory"], rates, timing), np.array(case["tau"])
    feet, seconds = REGIONS["tolerance"]["h_ft"], REGIONS["tolerance"]["tau_s"]
    assert (region.own.end, region.core_end) == pytest.approx((case["tau_end"], case["core_tau_end"]), abs=seconds)
    for name in ("raw_lower", "raw_upper", "lower", "upper"):
        np.testing.assert_allclose(getattr(region.own, name)(tau), case[name], atol=feet, rtol=0)
    for name in ("core_lower", "core_upper"):
        edge = np.where(tau <= region.core_end, getattr(region, name)(tau), np.nan)
        np.testing.assert_allclose(edge, np.array(case[name], float), atol=feet, rtol=0)
    safe = safe_bound(case["advisory"], rates, timing)
    assert (safe and safe(tau)) == (case["safe_bound"] and pytest.approx(case["safe_bound"], abs=feet))
    for bands, expected in zip(region.bands(tau), case["checked_bands"], strict=True):
        np.testing.assert_allclose(bands[~np.isnan(bands)], np.ravel(expected), atol=feet, rtol=0)


def random_case(rng):
    previous, low = str(rng.choice(ADVISORIES)), rng.uniform(-100, 88)
    return previous, str(rng.choice(allowed_after(previous))), (low, low + rng.choice([0, 2, 12]))


def covered(trapezoids, tau, h, slack=0.0):
    first, last, low, low_slope, high, high_slope = trapezoids.rows.T[:, :, None]
    between = (low + low_slope * (tau - first) - slack <= h) & (h <= high + high_slope * (tau - first) + slack)
    return ((first <= tau) & (tau <= last) & between).any(axis=0)


@given(seeds, timings, st.sampled_from([1.0, 0.25]))
def test_the_approximations_lie_either_side_of_the_region_and_close_to_it(seed, timing, step):
    rng = np.random.default_rng(seed)
    region = checked_region(*random_case(rng), timing)
    own, error = region.own, 16.1 * step**2 / 8 + 1e-5
    # Points crowd the edges, and the last instants before the core and the region end.
    tau = np.concatenate(
        [rng.uniform(0, own.end, 400), *(end - rng.random(100) * 0.05 for end in (own.end, region.core_end))]
    )
    edges = np.array([own.lower(tau), own.upper(tau), region.core_lower(tau), region.core_upper(tau)])
    h = edges[rng.integers(4, size=len(tau)), np.arange(len(tau))] + rng.normal(size=len(tau)) * error
    inside, over, under = region.contains(tau, h), approximate(region, "over", step), approximate(region, "under", step)
    assert covered(over, tau, h)[inside].all() and inside[covered(under, tau, h)].all()
    bands = region.bands(tau)
    depth = np.nan_to_num(np.minimum(h[:, None] - bands[..., 0], bands[..., 1] - h[:, None]), nan=-np.inf).max(axis=1)
    assert covered(under, tau, h)[depth > error].all() and not covered(over, tau, h)[depth < -error].any()
    assert covered(over.as_seen(), np.maximum(tau, 6), h)[inside].all()
    early = np.flatnonzero((tau < 6) & covered(under.as_seen(), 6.0, h))[:10]
    assert all(region.contains(under.true_tau(6.0, h[at]), h[at]) for at in early)


@given(seeds, timings)
def test_the_checked_region_is_where_another_allowed_advisory_is_safeable(seed, timing):
    rng = np.random.default_rng(seed)
    previous, advisory, rates = random_case(rng)
    region = checked_region(previous, advisory, rates, timing)
    tau = rng.uniform(0, region.own.end + 1, 1000)
    h = rng.uniform(region.own.lower(0) - 20, region.own.upper(0) + 20, 1000)
    bounds = {name: unsafeable(name, rates, timing) for name in allowed_after(previous)}
    fails = {name: (tau <= each.end) & (each.lower(tau) <= h) & (h <= each.upper(tau)) for name, each in bounds.items()}
    np.testing.assert_array_equal(region.contains(tau, h), fails[advisory] & ~np.all(list(fails.values()), axis=0))


def stepped_bounds(advisory, v_own, v_int, timing):
    """Both extreme flights on a grid of 1 ms, from the paper's table."""
    t, g, full = np.arange(0, 45, 0.001), 32.2, 2500 / 60
    sense, target = (0, -1, 1, -1, 1, -1, 1, -1, 1)[advisory], (0, 0, 0, 25, 25, 25, 25, full, full)[advisory]
    heights = []
    for side in (1, -1):
        pull = g / 2 if sense != side else g / 4 if advisory < 5 else g / 3
        flown = (t - timing.pilot_delay).clip(0, timing.interval)
        rate = v_own + sense * np.minimum(pull * flown, max(0, target - sense * v_own))
        after = (t - timing.pilot_delay - timing.interval).clip(0)
        rate = rate + side * np.minimum(g / 3 * after, max(0, full - side * rate[-1]))
        heights.append((np.cumsum(rate) - (rate + v_own) / 2) * 0.001 - side * 100 - v_int * t)
    low, high = (height[heights[0] <= heights[1]][::-1] for height in heights)
    return np.minimum.accumulate(low)[::-1], np.maximum.accumulate(high)[::-1]


@pytest.mark.parametrize("seed", range(16))
def test_the_runtime_check_agrees_with_flights_stepped_in_time(seed):
    rng = np.random.default_rng(seed)
    check = SafeableCheck(
        pilot_delay=(0, 1, 3, 10)[seed % 4], interval=(1, 0.1, 2, 10)[seed // 4], moving_intruder=True
    )
    v_own, v_int, count = rng.uniform(-100, 100), rng.choice([0, rng.uniform(-40, 40)]), 3000
    bounds = [stepped_bounds(advisory, v_own, v_int, check) for advisory in range(9)]
    ticks = rng.integers(max(len(low) for low, _ in bounds) + 500, size=count)
    edges = np.array([[edge[ticks.clip(0, len(edge) - 1)] for edge in pair] for pair in bounds])
    h = edges[rng.integers(9, size=count), rng.integers(2, size=count), np.arange(count)] + rng.normal(0, 30, count)
    lasts = np.array([[len(low)] for low, _ in bounds])
    passes = (ticks >= lasts) | (h < edges[:, 0]) | (h > edges[:, 1])
    clear = (np.abs(edges - h).min(axis=(0, 1)) > 0.3) & (np.abs(ticks - lasts).min(axis=0) > 2)
    previous, issued = rng.integers(9, size=(2, count))
    options = passes & (np.arange(9)[:, None] < np.array([5, 5, 5, 7, 7, 9, 9, 9, 9])[previous])
    expected = np.where(
        passes[issued, np.arange(count)], "safeable", np.where(options.any(axis=0), "violation", "no-safeable-advisory")
    )
    states = np.column_stack([h, np.full(count, v_own), np.full(count, v_int), ticks * 0.001])
    outcomes, bits = check.judge(states, previous, issued)
    assert len(set(expected[clear])) == 3
    np.testing.assert_array_equal(np.array(OUTCOMES)[outcomes][clear], expected[clear])
    np.testing.assert_array_equal(bits[clear], (2 ** np.arange(9) @ options)[clear])


def test_the_check_does_not_apply_to_a_moving_intruder_or_a_past_encounter():
    states = np.array([[0, 0, 0.1, 3], [0, 0, 0, -1], [np.nan, 0, 0, 3], [0, 0, 0, np.nan], [0, 3e38, 0, 3]])
    outcomes, _ = SafeableCheck().judge(states, np.zeros(5, int), np.zeros(5, int))
    assert [OUTCOMES[outcome] for outcome in outcomes[:4]] == ["not-applicable"] * 4
    with pytest.raises(InputError, match="from 0 to 8"):
        SafeableCheck().judge(states, np.full(5, 9), np.zeros(5, int))
