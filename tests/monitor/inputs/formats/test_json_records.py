"""The shapes that records have on real topics."""

import json

import numpy as np
import pytest

from stlwatch.errors import InputError
from stlwatch.monitor.inputs.fields import Fields, reading
from stlwatch.monitor.inputs.formats.json_columns import Messages
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.inputs.read import read_trace

FLAT = {"rpm": 900, "speed": 12.5, "throttle": 0.5}
STATE = {name: f"payload.state.{name}" for name in FLAT}
SHAPES = {
    "nested": ({"time": 7.25, "payload": {"state": FLAT}}, STATE),
    "ROS 2": ({"header": {"stamp": {"sec": 7, "nanosec": 250_000_000}, "frame_id": "car"}} | FLAT, {}),
    "ROS 1": ({"msg": {"header": {"stamp": {"secs": 7, "nsecs": 250_000_000}}}} | FLAT, {"time": "msg.header.stamp"}),
    "Connect": ({"schema": {"type": "struct", "fields": []}, "payload": {"time": 7.25} | FLAT}, {}),
    "Connect, nested": ({"schema": None, "payload": {"time": 7.25, "state": FLAT}}, STATE),
    "array": ({"time": 7.25, "data": [*FLAT.values()]}, {name: f"data.{at}" for at, name in enumerate(FLAT)}),
    "unit": ({"time": 7.25, "v": {"x": 5.588}, "rpm": 900, "throttle": 0.5}, {"speed": "v.x [m/s]"}),
}


def decode(system, records, columns=None, keys=None, milliseconds=None):
    values = [json.dumps(record).encode() for record in records]
    messages = Messages.of(values, lambda at: keys and keys[at], lambda _: milliseconds)
    return RecordDecoder(Fields(system, columns)).messages(messages, str)


def read(system, path, records, columns=None):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    ((batch, _),) = read_trace(path, reading(system, columns, None))
    return batch


@pytest.mark.parametrize(("record", "columns"), SHAPES.values(), ids=SHAPES)
def test_a_shape_gives_the_same_from_kafka_and_from_a_file(transmission, tmp_path, record, columns):
    for batch in (
        decode(transmission, [record] * 3, columns),
        read(transmission, tmp_path / "t", [record] * 3, columns),
    ):
        assert not batch.problems
        np.testing.assert_allclose(np.column_stack([batch.times, batch.values]), [[7.25, *FLAT.values()]] * 3)


def test_nested_signals_get_the_options_that_read_them(transmission, tmp_path):
    record, options = SHAPES["nested"][0], " ".join(f"--column {name}={path}" for name, path in STATE.items())
    assert options in decode(transmission, [record]).problems[0]
    with pytest.raises(InputError, match=options):
        read(transmission, tmp_path / "t", [record])


def test_a_record_with_no_time_has_kafkas(transmission, tmp_path):
    assert decode(transmission, [FLAT, FLAT | {"time": 3}], milliseconds=7250).times.tolist() == [7.25, 3]
    assert list(decode(transmission, [FLAT | {"time": "noon"}], milliseconds=7250).problems) == [0]
    assert 'no value for "clock"' in decode(transmission, [FLAT], {"time": "clock"}, milliseconds=7250).problems[0]
    dumped = {"topic": "cars", "offset": 0, "ts": 7250, "key": "a", "payload": json.dumps(FLAT)}
    assert read(transmission, tmp_path / "t", [dumped]).times.tolist() == [7.25]


def test_binary_keys_stay_distinct(transmission):
    keys = [(200).to_bytes(8), (201).to_bytes(8), b"\xc8", b"\xc9", "Größe".encode()]
    names = decode(transmission, [FLAT | {"time": 0}] * 5, keys=keys).names
    assert names == ["0x00000000000000c8", "0x00000000000000c9", "0xc8", "0xc9", "Größe"]


def test_a_record_may_give_one_signal_by_its_name(transmission):
    readings = [("RPM", 900, None), ("speed", 5.588, "m/s"), ("door", "open", None), ("decision", 2, None)]
    readings += [("throttle", "wide", None), ("speed", 1, "kg")]
    batch = decode(transmission, [{"time": 0, "signal": name, "value": x, "unit": unit} for name, x, unit in readings])
    np.testing.assert_allclose(batch.values[:3], [[900, np.nan, np.nan], [np.nan, 12.5, np.nan], [np.nan] * 3])
    assert batch.reported[3] == 1
    assert sorted(batch.problems) == [4, 5]


def test_long_names_in_a_wide_record_cost_no_more_than_the_record(transmission):
    record = FLAT | {"time": 0, "x" * 300_000: {str(at): {"a": 1} for at in range(60_000)}}
    assert decode(transmission, [record]).values.tolist() == [[*FLAT.values()]]


def test_a_zone_in_a_fields_name_is_not_ignored(transmission):
    assert "states a zone" in decode(transmission, [FLAT | {"Time (UTC+1)": "2027-01-31 08:15:00"}]).problems[0]
