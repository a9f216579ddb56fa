import json

import numpy as np
import pytest

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import reading
from stlwatch.monitor.inputs.read import read_trace
from stlwatch.networks.weights import acas_xu_files
from stlwatch.simulators import encounters

METRES_PER_DEGREE = 111_319.5
OPENSKY = "time,icao24,lat,lon,velocity,heading,vertrate,onground,baroaltitude"


def streams(path, system, **renamed):
    """Per stream, rows of time and signals."""
    found = {}
    for batch, _ in read_trace(path, reading(system, renamed, None)):
        assert not batch.problems
        for stream, time, values in zip(batch.streams, batch.times, batch.values, strict=True):
            found.setdefault(batch.names[stream], []).append((time, *values))
    return {name: np.array(rows) for name, rows in found.items()}


def test_the_ranges_are_those_of_the_networks_files(acas_xu):
    lows, highs = (line.split(",")[:5] for line in acas_xu_files()["1_1"].read_text().splitlines()[6:8])
    assert list(acas_xu.model_ranges.values()) == [
        (float(low), float(high)) for low, high in zip(lows, highs, strict=True)
    ]


def test_a_daidalus_scenario_is_its_ownships_encounter(acas_xu, data):
    ((name, rows),) = streams(data("traces/daidalus_crossing.daa"), acas_xu).items()
    assert name == "Ownship vs Intruder" and rows[:, 0].tolist() == list(range(121))
    assert rows[0, 1:] == pytest.approx([38_900, 0.675, -1.571, 150 * 1.68781, 120 * 1.68781, 0], rel=0.005)
    assert rows[-1, 1] == 0 and np.isfinite(rows).all()


def test_two_airliners_pass_at_the_published_distance(acas_xu, data):
    found = streams(data("traces/adsb_crossing.jsonl"), acas_xu)
    reported = found["A vs B"][found["A vs B"][:, 0] % 10 == 0]
    assert found.keys() == {"A vs B", "B vs A"} and (len(reported), (reported[:, 1] > 60_760).sum()) == (103, 92)
    time, rho, *_, tau = reported[reported[:, 1].argmin()]
    assert (time, rho, tau) == (1533142520, pytest.approx(4560, rel=0.01), 100)


@pytest.mark.parametrize("at_once", [encounters.STATES_AT_ONCE, 7])
def test_state_vectors_coast_between_reports_but_not_across_a_gap(acas_xu, tmp_path, monkeypatch, at_once):
    """Head on along the equator, at 100 m/s each; b descends towards a. Neither c, far off, nor d, parked, matters."""
    monkeypatch.setattr(encounters, "STATES_AT_ONCE", at_once)
    lines = [f"{t},a,0,{100 * t / METRES_PER_DEGREE},100,90,0,False,1000" for t in range(0, 71, 5)]
    lines += [
        f"{t},b,0,{(16_000 - 100 * t) / METRES_PER_DEGREE},100,270,-5,False,{1430.48 - 5 * t}"
        for t in (0, 10, 20, 60, 70)
    ]
    lines += ["0,c,40,40,100,0,0,False,1000", "0,d,0,0,0,0,0,True,0", "5,b,,,,,,False,"]
    (tmp_path / "t.csv").write_text("\n".join([OPENSKY, *lines]))
    found = streams(tmp_path / "t.csv", acas_xu)
    assert found.keys() == {"a vs b", "b vs a", "c vs b"}
    time, rho, theta, psi, v_own, _, tau = found["a vs b"].T
    assert time.tolist() == [*range(21), *range(60, 71)]
    np.testing.assert_allclose(rho * 0.3048, 16_000 - 200 * time, atol=1)
    np.testing.assert_allclose([theta, np.abs(psi) - np.pi, v_own * 0.3048 - 100, tau - 80 + time], 0, atol=1e-6)


def test_tracks_with_other_names_are_mapped(acas_xu, tmp_path):
    reports = [
        {"t": 0, "tail": tail, "lat": 0, "lon": lon, "v": 360, "track": 0} for tail, lon in (("a", 0), ("b", 0.01))
    ]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, reports)))
    with pytest.raises(InputError, match='no column is named "aircraft", "groundspeed"'):
        streams(path, acas_xu)
    (row,) = streams(path, acas_xu, aircraft="tail", groundspeed="v [km/h]")["a vs b"]
    assert row[2:5] == pytest.approx([-np.pi / 2, 0, 100 / 0.3048])
    path.write_text(json.dumps(reports[0]))
    with pytest.raises(InputError, match="no two aircraft"):
        streams(path, acas_xu, stream="tail", groundspeed="v")


def test_a_flat_daidalus_scenario_gives_plain_geometry(acas_xu, tmp_path):
    (tmp_path / "t.daa").write_text(
        "NAME, sx, sy, sz, vx, vy, vz, time\n[none], [ft], [ft], [ft], [m/s], [m/s], [fpm], [s]\n"
        "Own, 0, 0, 5000, 0, 60, 0, 0\nLeft, -3000, 4000, 5600, 90, 0, -600, 0\n"
    )
    (row,) = streams(tmp_path / "t.daa", acas_xu)["Own vs Left"]
    assert row == pytest.approx([0, 5000, np.arctan(3 / 4), -np.pi / 2, 60 / 0.3048, 90 / 0.3048, 50], rel=1e-5)
