import math

import pytest

from stlwatch import check
from stlwatch.errors import InputError
from stlwatch.monitor.inputs.units import conversion


@pytest.mark.parametrize(
    ("stated", "wanted", "one"),
    [
        ("hz", "rpm", 60),
        ("kw", "W", 1000),
        ("M/S", "km/h", 3.6),
        ("℃", "K", 274.15),
        ("deg F", "°C", -31 / 1.8),
        ("N-m", "kN*m", 0.001),
        ("nm", "kN·m", 0.001),
        ("lb-ft", "Nm", 1.3558179),
        ("NM", "m", 1852),
        ("dps", "rad/s", math.pi / 180),
        ("gpm", "l/min", 3.7854118),
        ("m/s^2", "g", 1 / 9.80665),
        ("m/s²", "mg", 1000 / 9.80665),
        ("g", "kg", 0.001),
        ("MS", "s", 0.001),
        ("mS/cm", "S/m", 0.1),
        ("MBAR", "Pa", 100),
        ("m s-1", "ft/min", 60 / 0.3048),
    ],
)
def test_a_unit_is_read_as_engineers_spell_it(stated, wanted, one):
    assert conversion(stated, wanted)(1.0) == pytest.approx(one)


@pytest.mark.parametrize(
    ("stated", "wanted", "cause"),
    [
        ("nm", "ft", "ambiguous"),
        ("Nm", "m", "ambiguous"),
        ("mw", "kW", "ambiguous"),
        ("ton", "kg", "ambiguous"),
        ("grad", "rad", "ambiguous"),
        ("dBm", "W", "not a linear"),
        ("%", "dB", "not a linear"),
        ("pm", "ft", "cannot be meant"),
        ("psig", "bar", "unknown"),
    ],
)
def test_a_doubtful_unit_is_refused(stated, wanted, cause):
    with pytest.raises(InputError, match=cause):
        conversion(stated, wanted)


def test_a_hint_does_not_name_a_unit_that_the_numbers_may_not_have(tmp_path):
    (tmp_path / "t.csv").write_text("time,rpm,speed (OBD),throttle\n0,900,50,0.5\n")
    with pytest.raises(InputError, match=r"speed=speed \(OBD\) \[UNIT\]"):
        check("speed < 40", tmp_path / "t.csv", system="transmission")


@pytest.mark.parametrize(
    "texts",
    [
        ["time,p\n0,950 W\n1,1.25 kW\n"],
        ["time;p\n0;950,0W\n1;1,25 kW\n"],
        ["time,p [W]\n0,0.95 kW\n1,1250\n"],
        ["time,name,value,unit\n0,p,950,W\n1,p,1.25,kW\n"],
        ["time,p [W]\n0,950\n", "time,p [kW]\n1,1.25\n"],
    ],
)
def test_a_unit_that_changes_part_way_is_converted_to_the_first(tmp_path, texts):
    for at, text in enumerate(texts):
        (tmp_path / f"{at}.csv").write_text(text)
    assert check("p > 0", tmp_path, 1)["robustness"].to_list() == [950, 1250]


def test_a_cell_with_another_kind_of_unit_is_rejected(tmp_path):
    (tmp_path / "t.csv").write_text("time,p\n0,950 W\n1,2 kg\n")
    assert check("p > 0", tmp_path)["rejected"][1].endswith('t.csv:3: "p": kg cannot be converted to W')
