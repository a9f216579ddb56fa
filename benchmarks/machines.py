"""Drift in single machines, through the Python API at its defaults, beside PCA, dynamic PCA and nearest neighbour.

A peer gets two advantages: its threshold is set on the healthy test rows, and its smoothing is the best of four.
With --tuning, the drives are those that stlwatch's margins were tuned on.
"""

import sys
from collections import Counter

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

import machine_data as machines
import stlwatch
from common import header, headline, row
from machine_data import BEFORE, DEVIATIONS, DRIVE_SIGNALS, DURING, TEP_ONSET, TEP_USUAL
from peers.process_monitors import PEERS

SMOOTHINGS = (1, 4, 16, 64)
NAMES = list(DRIVE_SIGNALS)
SKAB_ROWS, SKAB_FALSE_SHARE = 400, 0.1355
HOLD = 21
"""On the drives a peer's alarm lasts this long, as stlwatch's does, so that one excursion counts once."""


def learn(recordings, signals=None):
    signals = signals or {f"x{column}": "" for column in range(recordings[0].shape[1])}
    return stlwatch.learn(stlwatch.System(signals=signals, period=1), list(recordings))


def watch(baseline, rows):
    """The drift events, and in which rows an episode is open."""
    monitor, alarm = stlwatch.Monitor(baseline.system, baseline), np.zeros(len(rows), bool)
    events = [event for event in monitor.feed(rows) + monitor.flush() if event.type.startswith("drift")]
    ends = {event.drift_id: int(event.time) for event in events if event.type == "drift_cleared"}
    for event in events:
        if event.type == "drift":
            alarm[int(event.time) : ends.get(event.id)] = True
    return events, alarm


def smoothed(scores, length, hold=1):
    """From past rows only."""
    means = uniform_filter1d(np.log(scores + 1e-9), length, origin=(length - 1) // 2, mode="nearest")
    return maximum_filter1d(means, hold, origin=(hold - 1) // 2, mode="nearest")


def starts(alarm):
    return np.flatnonzero(np.diff(alarm, prepend=False) & alarm)


def is_during(moment):
    return (moment >= BEFORE) & (moment < BEFORE + DURING)


def is_right(diagnosis, truth, culprits):
    """A gain within 5 %, and an offset within 25 %."""
    kind, size = truth
    if not diagnosis or diagnosis.kind != kind:
        return False
    if kind == "swap":
        return {diagnosis.signal, diagnosis.value} == {NAMES[column] for column in culprits}
    size, tolerance = (size, 0.05) if kind == "gain" else (size * DEVIATIONS[culprits[0]], 0.25)
    return diagnosis.signal == NAMES[culprits[0]] and abs(diagnosis.value / size - 1) <= tolerance


def judged_cuts(baseline, cuts, faults):
    """For each fault found: its name, whether the culprit and the diagnosis are right, its end, its episodes."""
    for name, cut, culprits in cuts:
        events, alarm = watch(baseline, cut)
        if opened := [event for event in events if event.type == "drift" and is_during(event.time)]:
            updates = [event for event in events if event.type == "drift_updated" and event.drift_id == opened[0].id]
            truth, last = faults[name][1], [opened[0], *updates][-1]
            is_named = opened[0].signals[0] in [NAMES[column] for column in culprits]
            end = np.flatnonzero(alarm)[-1] + 1 - BEFORE - DURING
            yield name, is_named, truth and is_right(last.diagnosis, truth, culprits), end, len(opened)


def peer_on_drives(score, healthy, groups):
    """The share found in each group of cuts, with the smoothing that finds most in the first."""
    hours, best = sum(map(len, healthy)) / 3600, []
    whole, faulty = [score(rows) for rows in healthy], [[score(cut) for _, cut, _ in cuts] for cuts in groups]
    for length in SMOOTHINGS:
        scores = [smoothed(each, length, HOLD) for each in whole]
        for threshold in np.quantile(np.concatenate(scores), np.linspace(0.98, 1, 101)):
            if sum(len(starts(each > threshold)) for each in scores) <= 0.5 * hours:
                break
        alarms = [[smoothed(each, length, HOLD) > threshold for each in own] for own in faulty]
        best = max(best, [np.mean([is_during(starts(alarm)).any() for alarm in own]) for own in alarms])
    return best


def drives():
    everything = machines.drives()
    tested = everything[20 if "--tuning" in sys.argv else 21 :: 2]
    kinds = (machines.FAULTS, machines.LATER_FAULTS)
    groups, hours = [list(machines.faulty_cuts(tested, faults)) for faults in kinds], sum(map(len, tested)) / 3600
    print(f"\n{len(tested)} drives of {hours:.1f} h; {len(groups[0])} cuts for each ten faults.")
    header(
        "Drives learned", "Faults", "False alarms an hour", "Time in alarm", "Found", *PEERS, "Culprit first",
        "Diagnosis right", "Median end, s", "Episodes a fault",
    )  # fmt: skip
    by_fault = {}
    for count in (20, 5, 1):
        baseline = learn(everything[:count], DRIVE_SIGNALS)
        healthy = [watch(baseline, rows) for rows in tested]
        rate = sum(event.type == "drift" for events, _ in healthy for event in events) / hours
        false_alarms = (f"{rate:.2f}", f"{np.concatenate([alarm for _, alarm in healthy]).mean():.1%}")
        peers = {name: peer_on_drives(fit(everything[:count]), tested, groups) for name, fit in PEERS.items()}
        for at, (label, faults) in enumerate(zip(("usual", "later"), kinds, strict=True)):
            names, named, right, ends, episodes = zip(*judged_cuts(baseline, groups[at], faults), strict=True)
            found, diagnosed = len(names) / len(groups[at]), np.mean([each for each in right if each is not None])
            shares = (found, *(each[at] for each in peers.values()), np.mean(named), diagnosed)
            row(
                count,
                label,
                *false_alarms,
                *(f"{each:.0%}" for each in shares),
                f"{np.median(ends):.0f}",
                f"{np.mean(episodes):.2f}",
            )
            by_fault[count] = by_fault.get(count, Counter()) + Counter(names)
            if (count, at) == (20, 0):
                name = max(peers, key=peers.get)
                headline("Faults missed in real drives", 100 - 100 * found, name, 100 - 100 * peers[name][0], "%")
    header(f"Found, of {len(groups[0]) // len(kinds[0])}", *(f"from {count}" for count in by_fault))
    for name in (*kinds[0], *kinds[1]):
        row(name, *(found[name] for found in by_fault.values()))


def skab():
    files = machines.skab()
    faulty = np.concatenate([labels[SKAB_ROWS:] for _, labels in files])

    def figures(alarm):
        return 2 * (alarm & faulty).sum() / (alarm.sum() + faulty.sum()), alarm[~faulty].mean()

    found = {
        "stlwatch": figures(
            np.concatenate([watch(learn([rows[:SKAB_ROWS]]), rows[SKAB_ROWS:])[1] for rows, _ in files])
        )
    }
    for name, fit in PEERS.items():
        scores = [fit([rows[:SKAB_ROWS]])(rows[SKAB_ROWS:]) for rows, _ in files]
        options = [np.concatenate([smoothed(each, length) for each in scores]) for length in SMOOTHINGS]
        found[name] = max(figures(each > np.quantile(each[~faulty], 1 - SKAB_FALSE_SHARE)) for each in options)
    header("SKAB", "F1", "False-alarm rate")
    for name, (f1, rate) in found.items():
        row(name, f"{f1:.3f}", f"{rate:.1%}")


def tennessee_eastman():
    known, runs = (
        machines.tep("train"),
        [machines.tep("healthy"), *(machines.tep(f"fault{n:02}") for n in range(1, 22))],
    )

    def healthy(columns):
        return np.concatenate([columns[0], *(each[:TEP_ONSET] for each in columns[1:])])

    def figures(alarms):
        faulty = np.array([alarms[number][TEP_ONSET:] for number in TEP_USUAL])
        return (
            faulty.mean(),
            healthy(alarms).mean(),
            np.median(np.where(faulty.any(axis=1), faulty.argmax(axis=1), np.inf)),
        )

    baseline = learn([known])
    found = {"stlwatch": figures([watch(baseline, rows)[1] for rows in runs])}
    for name, fit in PEERS.items():
        scores = list(map(fit([known]), runs))
        options = [[smoothed(each, length) for each in scores] for length in SMOOTHINGS]
        found[name] = max(figures([each > np.quantile(healthy(own), 0.99) for each in own]) for own in options)
    header("Tennessee Eastman", "Faulty rows in alarm", "False-alarm rate", "Median delay, rows")
    for name, (share, rate, delay) in found.items():
        row(name, f"{share:.1%}", f"{rate:.1%}", f"{delay:g}")


def cart_pole():
    rng = np.random.default_rng(0)
    system = stlwatch.System(
        signals={"x": "m", "speed": "m/s", "angle": "rad", "spin": "rad/s"},
        period=0.02,
        model=lambda rows: machines.cart_pole_pushes_right(rows).astype(int),
        decisions=["left", "right"],
    )
    baseline = stlwatch.learn(system, machines.cart_poles(rng, 60))
    header("CartPole episodes of 200 steps", "With an alarm", "Median step of the first")
    for label, count, length in (("healthy", 200, 0.5), ("pole 10 % longer", 20, 0.55), ("pole 50 % longer", 20, 0.75)):
        runs = (stlwatch.Monitor(system, baseline).feed(rows) for rows in machines.cart_poles(rng, count, 200, length))
        steps = [drifts[0].time / system.period for events in runs if (drifts := events.of_type("drift"))]
        row(label, f"{len(steps)} of {count}", f"{np.median(steps):.0f}" if steps else "")


if __name__ == "__main__":
    for part in (drives, skab, tennessee_eastman, cart_pole):
        part()
