import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stlwatch.errors import InputError
from stlwatch.monitor.adapters import traces
from stlwatch.monitor.adapters.fields import Fields
from stlwatch.monitor.adapters.records import RecordDecoder

NAMES = ["stream", "time", "rpm", "speed", "throttle"]
ROWS = [(f"car-{at % 3}", float(at // 3), 1000.25 + at, 10.5, 0.125) for at in range(300)]
CSV = "".join(",".join(map(str, row)) + "\n" for row in [NAMES, *ROWS])
LINES = [json.dumps(dict(zip(NAMES, row, strict=True))) for row in ROWS]
JSONL = "\n".join(LINES) + "\n"


def contents(batch):
    """The usable rows, and each problem by its place."""
    rows = [
        (batch.names[batch.streams[row]], batch.times[row], *batch.values[row])
        for row in range(len(batch))
        if row not in batch.problems
    ]
    return rows, {batch.where(row).rpartition(":")[2]: reason for row, reason in batch.problems.items()}


@pytest.fixture(params=[traces.PIECE_BYTES, 7000], ids=["whole", "in pieces"])
def read(request, tmp_path, transmission, monkeypatch):
    monkeypatch.setattr(traces, "PIECE_BYTES", request.param)

    def read_text(text, name="trace", **renamed):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        parts = [contents(batch) for batch, _ in traces.read_trace(tmp_path / name, transmission, renamed)]
        return [row for rows, _ in parts for row in rows], {k: v for _, problems in parts for k, v in problems.items()}

    return read_text


def clock(form):
    moments = [(row[0], f"{datetime.fromtimestamp(row[1], UTC):{form}}", *row[2:]) for row in ROWS]
    return "".join(",".join(map(str, row)) + "\n" for row in [NAMES, *moments])


SAVED = {
    "json": JSONL,
    "json, Windows": "\ufeff" + JSONL.replace("\n", "\r\n\r\n").rstrip(),
    "json, capitals": JSONL.replace('"rpm"', '"RPM"').replace('"stream"', '"Stream"'),
    "json, capitals now and then": JSONL.replace('"stream": "car-1"', '"STREAM": "car-1"'),
    "json, lists": json.dumps(dict(zip(NAMES, zip(*ROWS, strict=True), strict=True))),
    "csv": CSV,
    "semicolons": CSV.replace(",", ";").replace(".", ","),
    "tabs": CSV.replace(",", "\t").replace("\n", "\r"),
    "padded": CSV.replace(",", " ,  "),
    "quoted": '"' + CSV.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "title and empty rows": "Fleet 7, morning\n\n" + CSV.replace("\n", "\n,,,,\n\n", 9),
    "units": CSV.replace("time,rpm,speed", "Time (s),RPM,Speed [mph]"),
    "grouped": CSV.replace(",", ";").replace(";1000.", ";1,000."),
    "dates": clock("%Y-%m-%d %H:%M:%S"),
    "clock": clock("%H:%M:%S.000"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_trace_saved_another_way_gives_the_same_samples(read, text):
    assert read(text) == (ROWS, {})


def test_parquet_and_renamed_columns_give_the_same_samples(read, tmp_path):
    pl.DataFrame(ROWS, schema=NAMES, orient="row").write_parquet(tmp_path / "p")
    assert read((tmp_path / "p").read_bytes()) == (ROWS, {})
    for text in (CSV, JSONL):
        renamed = text.replace("speed", "v [km/h]").replace("stream", "^car.*$")
        assert read(renamed, speed="v [km/h]", stream="^car.*$") == (ROWS, {})


def test_a_trace_with_no_stream_is_one_stream(read):
    for text in (CSV, JSONL):
        assert {row[0] for row in read(text.replace("stream", "other"))[0]} == {"main"}


BAD_RECORDS = {
    '{"rpm":': "not valid JSON",
    "\udcff\udcfe": "not valid JSON",
    "[1, 2]": "not a JSON object",
    "[" * 100_000: "not valid JSON",
    LINES[0][:-1] + ', "x": ' + "[" * 100_000 + "]" * 100_000 + "}": "nested",
    LINES[0] + LINES[1]: "not valid JSON",
    LINES[0].replace("10.5", "NaN"): "finite",
    LINES[0].replace("10.5", "null"): 'no value for "speed"',
    LINES[0].replace("10.5", "true"): '"speed" is True',
    LINES[0].replace("10.5", '"fast"'): "\"speed\" is 'fast'",
    LINES[0].replace("10.5", "[1, 2]"): "a record of lists",
    LINES[0].replace('"time": 0.0', '"time": "noon"'): '"time" is',
    LINES[0].replace("car-0", "x" * 300): "longer than",
    LINES[0].replace('"stream"', '"other"'): 'no value for "stream"',
    LINES[0].replace("}", ', "decision": "R"}'): "none of 1, 2, 3, 4",
}


@pytest.mark.parametrize(("line", "reason"), BAD_RECORDS.items(), ids=range(len(BAD_RECORDS)))
def test_a_bad_record_is_named_and_the_rest_go_on(read, line, reason):
    rows, problems = read("\n".join([*LINES[:200], "", line, *LINES[200:]]).encode(errors="surrogateescape"))
    assert rows == ROWS and list(problems) == ["202"] and reason in problems["202"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("a,1,2,x,4", "\"speed\" is 'x'"),
        ("a,1,2", "no value"),
        ("a,1,2,3,4,5", "more cells"),
        ('a,1,"2', "no value"),
        ("a,1/2/27,2,3,4", '"time"'),
    ],
)
def test_a_bad_row_is_named_and_the_rest_go_on(read, line, reason):
    lines = CSV.splitlines()
    rows, problems = read("\n".join([*lines[:250], "", line, *lines[250:]]))
    assert rows == ROWS and list(problems) == ["252"] and reason in problems["252"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("speed", "velocity"), 'trace:1: no column is named "speed".*--column speed=NAME'),
        (CSV.replace("speed", "speed [km/h]"), "is not in mph"),
        (CSV.replace("throttle", "throttle,RPM"), 'both "rpm" and "RPM"'),
        ("time;rpm;speed;throttle\n0;1,250;3;1\n", "decimal mark or group thousands"),
        ("[" + ",\n".join(LINES) + "]", "one JSON array"),
        (CSV.encode("utf-16"), "not UTF-8"),
    ],
    ids=range(6),
)
def test_an_ambiguous_file_is_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


values = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
records = st.dictionaries(st.sampled_from([*NAMES, "decision"]), values | st.lists(values, max_size=2))
edits = records.map(lambda changes: json.dumps(json.loads(LINES[0]) | changes, indent=0).encode())


@given(st.lists(st.none() | st.binary(max_size=9) | edits, max_size=4))
def test_a_message_decodes_the_same_alone_or_among_many(transmission, messages):
    def decode(chosen, skipped):
        batch = RecordDecoder(Fields(transmission)).messages(chosen, lambda _: b"key", lambda at: f":{at - skipped}")
        return batch.part(skipped, len(batch))

    alone, crowded = (
        decode([LINES[0].encode(), *messages], 1),
        decode([line.encode() for line in LINES] + messages, 300),
    )
    assert len(alone) == len(crowded) >= len(messages)
    np.testing.assert_equal(contents(alone), contents(crowded))
