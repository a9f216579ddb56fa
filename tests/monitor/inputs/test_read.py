import gzip
import io
import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from helpers.support import batch_of
from stlwatch.errors import InputError
from stlwatch.monitor.core.streams.streams import Streams
from stlwatch.monitor.inputs.fields import Fields, reading
from stlwatch.monitor.inputs.formats import files
from stlwatch.monitor.inputs.formats.json_columns import Messages
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.inputs.inspect import NO_SYSTEM, trace_signals
from stlwatch.monitor.inputs.read import read_trace, trace_period
from stlwatch.signals import Signal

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


@pytest.fixture(params=[files.PIECE_BYTES, 7000], ids=["whole", "in pieces"])
def read(request, tmp_path, transmission, monkeypatch):
    monkeypatch.setattr(files, "PIECE_BYTES", request.param)

    def read_text(text, name="trace", time_format=None, **renamed):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        pieces = read_trace(tmp_path / name, reading(transmission, renamed, time_format))
        parts = [contents(batch) for batch, _ in pieces]
        return [row for rows, _ in parts for row in rows], {k: v for _, problems in parts for k, v in problems.items()}

    return read_text


def sampled(system, *batches):
    """The rows that the engine makes of these readings, each with its reported decision."""
    parts = Streams(replace(system, model=replace(system.model, decide=lambda _, previous: previous))).read(batches)
    return [
        (
            part.batch.names[part.batch.streams[row]],
            part.batch.times[row],
            *part.batch.values[row],
            part.batch.reported[row],
        )
        for part in parts
        for row in part.rows
    ]


def parquet(rows):
    pl.DataFrame(rows, schema=NAMES, orient="row").write_parquet(file := io.BytesIO())
    return file.getvalue()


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
    "clock, half days": clock("%I:%M:%S %p"),
    "clock, as a spreadsheet shows it": clock("%M:%S.0"),
    "dates, with a zone": clock("%Y-%m-%dT%H:%M:%SZ"),
    "dates, day first": clock("%d.%m.%Y %H:%M:%S"),
    "timestamp": CSV.replace("time", "Timestamp"),
    "a row of units": CSV.replace("throttle\n", "throttle\n,s,1/min,mph,-\n"),
    "gzip": gzip.compress(CSV.encode()),
    "json, gzip": gzip.compress(JSONL.encode()),
    "json, dates": "".join(
        json.dumps(dict(zip(NAMES, row, strict=True)) | {"time": datetime.fromtimestamp(row[1], UTC).isoformat()})
        + "\n"
        for row in ROWS
    ),
    "kcat": "".join(
        json.dumps({"topic": "t", "offset": at, "ts": 5, "key": row[0], "payload": line.replace("stream", "x")}) + "\n"
        for at, (row, line) in enumerate(zip(ROWS, LINES, strict=True))
    ),
    "a note over two lines": CSV.replace("0.125\n", '0.125,"one,\ntwo"\n').replace("throttle", "throttle,note"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_trace_saved_another_way_gives_the_same_samples(read, text):
    assert read(text) == (ROWS, {})


def test_parquet_and_renamed_columns_give_the_same_samples(read):
    assert read(parquet(ROWS)) == (ROWS, {})
    assert "a list" in read(parquet([(*ROWS[0][:4], [1.0])]))[1][" row 1"]
    for text in (CSV, JSONL):
        renamed = text.replace("speed", "v [mph]").replace("stream", "^car.*$")
        assert read(renamed, speed="V", stream="^car.*$") == (ROWS, {})


def test_a_pipe_can_be_looked_at_and_then_read(transmission, monkeypatch):
    for data in (CSV.encode(), gzip.compress(JSONL.encode()), parquet(ROWS)):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert [signal.name for signal in trace_signals(Path("-"), NO_SYSTEM)] == NAMES[2:]
        assert trace_period(Path("-"), transmission) == 1
        assert [contents(batch) for batch, _ in read_trace(Path("-"), transmission)] == [(ROWS, {})]


@pytest.mark.parametrize("layout", ["by time", "melted"])
@pytest.mark.parametrize("form", ["csv", "ndjson", "parquet"])
def test_a_long_trace_gives_the_same_samples(read, transmission, layout, form):
    wide = pl.DataFrame(ROWS, schema=NAMES, orient="row").with_columns(pl.col("throttle") * 100, other=1)
    long = wide.unpivot(index=NAMES[:2]).with_columns(unit=pl.when(pl.col("variable") == "throttle").then(pl.lit("%")))
    getattr(long.sort("time", "stream") if layout == "by time" else long, f"write_{form}")(file := io.BytesIO())
    rows, problems = read(file.getvalue())
    assert not problems
    assert sorted(row[:-1] for row in sampled(transmission, batch_of(*rows))) == sorted(ROWS)


def test_a_long_trace_has_its_decision_as_a_reading_or_as_a_column(tmp_path, transmission):
    readings = ["0,RPM,1", "0,speed,2", "0,speed (GPS),9", "0,throttle,3"]
    for lines in (
        ["time,name,value", *readings, "0,decision,3"],
        ["time,name,value,decision", *(f"{r},3" for r in readings)],
    ):
        (tmp_path / "t").write_text("\n".join(lines))
        ((batch, _),) = read_trace(tmp_path / "t", transmission)
        assert sampled(transmission, batch) == [("main", 0, 1, 2, 3, 2)]


def test_each_time_column_of_a_simulink_export_serves_the_signals_to_its_right(read, transmission):
    lines = ["time,rpm,speed,time,throttle", ",,Unit: m/s,,Unit: %", ",Type: int16,,,Interp: zoh"]
    lines += [f"{at / 2},{at},0.44704," + (f"{2 * at},{at}" if at < 200 else ",") for at in range(800)]
    rows, problems = read("\n".join(lines))
    assert not problems
    np.testing.assert_allclose(
        [row[1:-1] for row in sampled(transmission, batch_of(*rows))][:400],
        [(t, 2 * t, 1, t // 2 / 100) for t in range(400)],
    )


@pytest.mark.parametrize(
    ("stated", "wanted", "before", "after"),
    [
        ("km/h", "mph", 160.9344, 100),
        ("KM/H", "m/s", 36, 10),
        ("Â°C", "K", 20, 293.15),
        ("°F", "°C", 212, 100),
        ("Hz", "rpm", 2, 120),
        ("rad/s", "1/min", 2 * np.pi, 60),
        ("g", "m/s^2", 1, 9.80665),
        ("Nm", "kN*m", 500, 0.5),
        ("MW", "mW", 1, 1e9),
        ("deg", "rad", 180, np.pi),
        ("widgets", "Widgets", 3, 3),
        ("%", "", 35, 35),
    ],
)
def test_a_stated_unit_is_converted(tmp_path, transmission, stated, wanted, before, after):
    system, label = replace(transmission, signals=(Signal("x", wanted),)), f"x [{stated}]"
    flat = json.dumps({"time [ms]": 1500, label: before}) + "\n"
    lists = json.dumps({"time [ms]": [1500], label: [before]})
    for text in (f"time [ms],{label}\n1500,{before}\n", flat, flat * 70, lists):
        (tmp_path / "t").write_text(text)
        ((batch, _),) = read_trace(tmp_path / "t", system)
        assert (batch.times[0], batch.values[0, 0]) == pytest.approx((1.5, after))


@pytest.mark.parametrize("date", ["31/01/2027", "1/31/2027", "31 Jan 2027", "2027/1/31", "31.1.2027"])
def test_a_date_that_can_be_read_one_way_only_is_read(read, date):
    rows, problems = read(f"time,rpm,speed,throttle\n{date} 08:15:00,1,2,3\n{date} 08:15:01,1,2,3")
    start = datetime(2027, 1, 31, 8, 15, tzinfo=UTC).timestamp()
    assert ([row[1] for row in rows], problems) == ([start, start + 1], {})


def test_a_date_that_can_be_read_two_ways_is_not(read):
    with pytest.raises(InputError, match="day or the month"):
        read("time,rpm,speed,throttle\n01/02/2027 08:15:00,1,2,3")
    days = "time,rpm,speed,throttle\n" + "".join(f"{46402 + at / 86400},1,2,3\n" for at in range(9))
    with pytest.raises(InputError, match="count of days"):
        read(days)
    assert len(read(days, time="time [day]")[0]) == 9


def test_the_user_has_the_last_word_on_a_unit(read):
    assert read(CSV.replace("speed", "speed (GPS)"), speed="speed (GPS) [mph]") == (ROWS, {})
    assert read(CSV.replace("0.125", "12.5"), throttle="throttle [%]") == (ROWS, {})


def test_any_signal_name_works(tmp_path, transmission):
    names = ["*", "^a.*$", "a b", "a_b", "acc[0]", "acc[1]", "x", "x (m)", 'say "é", then', "name", "value", "t"]
    system = replace(transmission, signals=tuple(Signal(name, "ft") for name in names))
    frame = pl.DataFrame({"time": np.arange(70.0)} | {name: [float(at)] * 70 for at, name in enumerate(names)})
    for write in (frame.write_csv, frame.write_ndjson, frame.write_parquet):
        write(tmp_path / "t")
        ((batch, _),) = read_trace(tmp_path / "t", system)
        assert not batch.problems and (batch.values == np.arange(len(names))).all()


def test_an_oversized_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(files, "PIECE_BYTES", 7000)
    monkeypatch.setattr(files, "LONGEST_LINE_BYTES", 1 << 20)
    for text in (CSV + "1" * (2 << 20), gzip.compress(JSONL.encode() + b"\n" + b"1" * (2 << 20))):
        with pytest.raises(InputError, match="trace:302: a line is over 1 MB"):
            read(text)


def test_a_real_drive_shows_its_columns_and_its_period(data):
    path = data("traces/obd2_clock_step.csv")
    signals = trace_signals(path, NO_SYSTEM)
    assert signals[0] == Signal("Engine Coolant Temperature", "°C")
    assert len(signals) == 10
    assert trace_period(path, replace(NO_SYSTEM, signals=tuple(signals))) == pytest.approx(1239 / 14510, abs=0.005)


SEEDS = [
    CSV[:300],
    JSONL[:400],
    SAVED["kcat"][:500],
    "time;pid;value;unit\n0;rpm;1,5;rpm\n0;speed;2;km/h\n0;throttle;3;%\n1;decision;2;\n",
    "time,rpm,time,speed,throttle\n,Unit: rpm,,,\n0,1,0,2,3\n1,1,,,\n",
    "NAME lat lon alt trk gs vs time\n[none] [deg] [deg] [ft] [deg] [knot] [fpm] [s]\n"
    "a,1,1,0,0,9,0,0\nb,1,2,0,0,9,0,0\n",
]


def test_a_damaged_trace_gives_samples_or_a_message(tmp_path, transmission):
    rng, path = np.random.default_rng(0), tmp_path / "t"
    pieces = ["", "\n", ",", '"', "[", "{", "nan", "1e999", "-", ":", "\0", "null", "9" * 30, "\r", ";", "é"]
    tracked = replace(transmission, signals=(Signal("rho", "ft"),))
    for seed in SEEDS * 40:
        for at in rng.integers(len(seed), size=rng.integers(1, 4)):
            seed = seed[:at] + rng.choice(pieces) + seed[at + rng.choice([0, 1, 5, 999], p=[0.4, 0.3, 0.2, 0.1]) :]
        path.write_text(seed)
        for look in (trace_signals, trace_period):
            with suppress(InputError):
                look(path, transmission)
        with suppress(InputError):
            for batch, _ in read_trace(path, tracked if "lat" in seed else transmission):
                assert all(batch.where(row) and reason for row, reason in batch.problems.items())
                assert len(batch.streams) == len(batch.values) == len(batch)


def test_records_of_lists_decode_like_flat_ones(transmission):
    def decode(records):
        values = [json.dumps(record).encode() for record in records]
        batch = RecordDecoder(Fields(transmission)).messages(
            Messages.of(values, lambda at: b"key"), lambda at: f":{at}"
        )
        return *contents(batch), batch.reported.tolist()

    sound = {"time": [0, 1], "rpm": [5, 6.5], "speed": 7, "throttle": [0.5, 1], "decision": ["1", "2"], "x": {}}
    rows = [("key", 0, 5, 7, 0.5), ("key", 1, 6.5, 7, 1)]
    assert decode([sound, sound]) == (rows * 2, {}, [0, 1, 0, 1])
    assert decode([sound, sound | {"stream": "a"}])[0] == rows + [("a", *row[1:]) for row in rows]
    for spoilt, place in (({"rpm": [5, True]}, "1[1]"), ({"rpm": [5]}, "1"), ({"decision": ["R", "1"]}, "1[0]")):
        assert list(decode([sound, sound | spoilt])[1]) == [place]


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
        ("a,1,2,3,4,5", "more cells"),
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
        (CSV.replace("speed", "speed [kg]"), "trace:1: .*kg cannot be converted to mph"),
        (CSV.replace("speed", "speed [furlongz]"), 'unit "furlongz" is unknown.*--column'),
        (CSV.replace("speed", "speed [9**9**9**9]"), "is unknown"),
        (JSONL.replace("speed", "velocity"), 'no column is named "speed".*It has.*"velocity"'),
        (gzip.compress(CSV.encode())[:-20], "cut short"),
        ("time,name,value\n0,rpm,1\n0,speed,2\n", 'no reading is named "throttle"'),
        (CSV.replace("throttle", "throttle,RPM"), 'both "rpm" and "RPM"'),
        ("time;rpm;speed;throttle\n0;1,250;3;1\n", "decimal mark or group thousands"),
        ("[" + ",\n".join(LINES) + "]", "one JSON array"),
        (CSV.encode("utf-16"), "not UTF-8"),
    ],
    ids=range(11),
)
def test_an_ambiguous_file_is_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
