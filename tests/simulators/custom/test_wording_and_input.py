"""The parts of a system's file that a baseline does not depend on: descriptions, groups and [input]."""

import pytest

from helpers.toml_systems import loaded
from stlwatch.errors import InputError
from stlwatch.monitor.core.baseline.baseline import Outline
from stlwatch.system import InputSettings

SIGNALS = '[signals]\npressure = { unit = "bar", description = "at the outlet" }\nflow = "L/min"\n'
DECISIONS = '{ run = "keep pumping", slow = "", trip = { description = "stop at once" } }'
BODY = """
[groups]
ease = ["TRIP", "slow"]
[input]
columns = { pressure = "payload.p" }
time_format = "%d/%m/%Y %H:%M"
max_gap = 0
schema_registry = "http://localhost:8081"
"""


def test_descriptions_groups_and_input_settings_are_read(tmp_path):
    system = loaded(tmp_path, BODY, DECISIONS, signals=SIGNALS)
    assert [signal.description for signal in system.signals] == ["at the outlet", ""]
    assert system.decisions == ("run", "slow", "trip")
    assert system.decision_descriptions == {"run": "keep pumping", "trip": "stop at once"}
    assert system.groups == {"ease": ("slow", "trip")}
    assert system.input == InputSettings({"pressure": "payload.p"}, "%d/%m/%Y %H:%M", 0, "http://localhost:8081")


def test_they_do_not_make_it_another_system(tmp_path):
    plain = loaded(tmp_path, "", '["run", "slow", "trip"]')
    assert plain.input.max_gap == 3
    assert not Outline.of(plain).differences(Outline.of(loaded(tmp_path, BODY, DECISIONS, signals=SIGNALS)))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[input]\nmax_gap = 101", "input.max_gap: .* 100"),
        ("[input]\nmax_gap = -1", "input.max_gap: .* 0"),
        ("[input]\ncolumn = {}", 'is "columns" meant'),
        ('[groups]\nany = ["run", "stop"]', 'groups.any: no decision is named "stop"'),
        ('[groups]\nany = ["run", "RUN"]', "at least two"),
        ('[groups]\nRun = ["run", "trip"]', "rename the group"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, body)


def test_the_bundled_systems_describe_all_that_they_name(acas_xu, transmission):
    for system in (acas_xu, transmission):
        assert all(signal.description for signal in system.all_signals)
        assert tuple(system.decision_descriptions) == system.decisions
