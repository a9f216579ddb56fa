"""A record's result does not depend on its neighbours: read in bulk, it gives what it gives alone."""

import json
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.json_columns import JsonColumns, Messages
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.inputs.formats.json_template import Template

CLEAN = {"time": "0", "rpm": "1", "speed": "1.5", "throttle": "0.5"}
LISTS = {"stream": '"a"', "time": "[0,1]", "rpm": "[1,2]", "speed": "1", "throttle": "0.5", "decision": '["1","2"]'}
NAMES = [
    *CLEAN,
    "stream",
    "decision",
    "Decision",
    "STREAM",
    "Speed",
    "speed [km/h]",
    "t",
    "other",
    "header",
    "value",
    "signal",
    "spee\\u0064",
]
ODD_VALUES = [
    *("1e999", "01", "1.", "-", "-0", "-0.0", "1E5", "1e21", "7.0", "9" * 30, "9" * 400, "NaN", "tru", "", "1 2"),
    *('"\\ud800"', '"\\ud83d\\ude00"', '"a\tb"', '"\\x"', '"4"', '"2.0"', '"a', '"\\""', '"2027-01-31T08:15:00Z"'),
    *('{"stamp":{"sec":1,"nanosec":5}}', '{"sec":1,"nanosec":1e999}', '{"sec":1,"nanosec":5}', '"rpm"'),
    *("{}", '{"a":1}', "[]", "[[1],[2]]", '[1,"2"]', '["1",2]', "[1,null]", "[true,1]", "[1,]", "[1,2,3]", "[1]"),
]
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=3)
values = st.sampled_from(ODD_VALUES) | (scalars | st.lists(scalars, max_size=2)).map(json.dumps)
pairs = st.lists(st.tuples(st.sampled_from(NAMES), values), max_size=2)


def text_of(*pairs):
    return ("{" + ",".join(f'"{name}":{value}' for name, value in pairs) + "}").encode()


@st.composite
def neighbourhoods(draw):
    """A record with some values changed or added, and a neighbour that has the same names."""
    usual, added = draw(st.sampled_from([CLEAN, LISTS])), draw(pairs)
    changed = usual | dict(draw(pairs))
    neighbour = text_of(*usual.items(), *((name, draw(st.sampled_from([value, "1", '"1"']))) for name, value in added))
    return text_of(*changed.items(), *added), neighbour


def carefully(system, record):
    with mock.patch.object(JsonColumns, "_read_bulk", side_effect=ValueError):
        return decoded(system, [record])


def decoded(system, messages, skipped=0, by_template=True):
    with nullcontext() if by_template else mock.patch.object(Template, "read", return_value=None):
        decoder = RecordDecoder(Fields(system))
        decoder.messages(Messages.of(messages[:1]), str)
        batch = decoder.messages(Messages.of(messages, lambda _: b"key"), str)
    own = [row for row in range(len(batch)) if int(batch.where(row).partition("[")[0]) == skipped]
    names = [*batch.names, None]
    return [
        batch.problems.get(row) or (names[batch.streams[row]], batch.times[row], batch.values[row], batch.reported[row])
        for row in own
    ]


@settings(max_examples=400)
@given(neighbourhoods() | st.tuples(st.none() | st.binary(max_size=9), st.just(text_of(*CLEAN.items()))))
@example((text_of(*CLEAN.items(), ("Decision", '"4"')), text_of(*CLEAN.items())))
def test_a_record_gives_the_same_alone_among_others_and_among_its_like(transmission, records):
    record, neighbour = records
    alone = carefully(transmission, record)
    assert alone
    np.testing.assert_equal(decoded(transmission, [neighbour] * 40 + [record, neighbour], 40), alone)
    np.testing.assert_equal(decoded(transmission, [record] * 40, 39), alone)
    np.testing.assert_equal(decoded(transmission, [neighbour, record, record], 2, by_template=False), alone)


@pytest.mark.parametrize("value", ODD_VALUES)
@pytest.mark.parametrize("usual", [CLEAN | {"stream": '"a"', "other": "1"}, LISTS], ids=["flat", "lists"])
def test_an_odd_value_in_any_field_gives_the_same_among_others(transmission, usual, value):
    for name in usual:
        record = text_of(*(usual | {name: value}).items())
        crowd = [text_of(*usual.items())] * 20 + [record] * 20
        np.testing.assert_equal(decoded(transmission, crowd, 39), carefully(transmission, record))
        np.testing.assert_equal(decoded(transmission, crowd, 39, by_template=False), carefully(transmission, record))


@pytest.mark.parametrize("usual", [CLEAN, LISTS], ids=["flat", "lists"])
def test_many_clean_records_are_read_in_bulk(transmission, usual, monkeypatch):
    monkeypatch.delattr(JsonColumns, "_read_each")
    assert decoded(transmission, [text_of(*usual.items())] * 100, 99)[0][1] == 0
