"""Each shape of Kafka record through the decoder and the engine, against clean flat JSON. Times are CPU seconds."""

import base64
import io
import json
import time

import fastavro
import numpy as np
import polars as pl
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from common import default_baseline, header, row
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.inputs.fields import Fields
from stlwatch.monitor.inputs.formats.json_columns import Messages
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.inputs.formats.writers import fleet_frame
from stlwatch.monitor.kafka.binary_records import converter
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

POLL, ROUNDS = 10_000, 3
baseline = default_baseline("acas-xu")
system, rng = baseline.system, np.random.default_rng(0)
SIGNALS = [signal.name for signal in system.signals]
fleet = fleet_frame(system, simulate_fleet(system, FleetPlan(streams=1000)), False)
long = fleet.unpivot(index=["stream", "time"], variable_name="signal").sort("time", "stream", maintain_order=True)


def as_json(frame):
    return frame.write_ndjson().encode().splitlines()


def avro():
    fields = [{"name": name, "type": "string" if name == "stream" else "double"} for name in fleet.columns]
    schema, values = {"type": "record", "name": "Sample", "fields": fields}, []
    parsed = fastavro.parse_schema(schema)
    for record in fleet.iter_rows(named=True):
        fastavro.schemaless_writer(payload := io.BytesIO(), parsed, record)
        values.append(payload.getvalue())
    return values, {}, converter("AVRO", [("", json.dumps(schema))])


def protobuf():
    file = descriptor_pb2.FileDescriptorProto(name="sample.proto", syntax="proto3")
    message = file.message_type.add(name="Sample")
    for number, name in enumerate(fleet.columns, 1):
        message.field.add(name=name, number=number, type="TYPE_STRING" if name == "stream" else "TYPE_DOUBLE")
    descriptor = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    kind = message_factory.GetMessageClass(descriptor.message_types_by_name["Sample"])
    values = [b"\0" + kind(**record).SerializeToString() for record in fleet.iter_rows(named=True)]
    return values, {}, converter("PROTOBUF", [(file.name, base64.b64encode(file.SerializeToString()).decode())])


stamp = pl.struct(stamp=pl.struct(sec=pl.col("time").cast(pl.Int64), nanosec=0))
schema = pl.lit(
    {"type": "struct", "fields": [{"type": "double", "optional": False, "field": name} for name in SIGNALS]}
)
jittered = fleet.with_columns(pl.col("time") + rng.normal(0, 0.15, len(fleet)))
nested = fleet.select("stream", "time", state=pl.struct(SIGNALS))
arrays = fleet.select("stream", "time", data=pl.concat_list(SIGNALS))
singles = [json.dumps({"stream": stream, "time": at, name: value}).encode() for stream, at, name, value in long.rows()]
SHAPES = {
    "flat JSON": [as_json(fleet)],
    "flat, with jitter of 0.15 periods": [as_json(jittered)],
    "flat, with 5 % lost": [as_json(fleet.filter(rng.random(len(fleet)) > 0.05))],
    "lists of 60 samples": [as_json(fleet.group_by("stream", maintain_order=True).all())],
    "nested": [as_json(nested), {name: f"state.{name}" for name in SIGNALS}],
    "ROS stamps": [as_json(fleet.with_columns(header=stamp).drop("time"))],
    "Kafka Connect's envelope": [as_json(fleet.select(schema=schema, payload=pl.struct(pl.all())))],
    "an array": [as_json(arrays), {name: f"data.{at}" for at, name in enumerate(SIGNALS)}],
    "one signal a record": [singles],
    "one signal a record, by name": [as_json(long)],
    "Avro": avro(),
    "Protobuf": protobuf(),
}


def rates(values, columns=None, to_json=None):
    """Records decoded a second, and then records and samples a second with the engine's time too."""
    decoder, engine, decoding = RecordDecoder(Fields(system, columns)), Engine(baseline), 0.0
    began = time.process_time()
    for first in range(0, len(values), POLL):
        poll, start = values[first : first + POLL], time.process_time()
        batch = decoder.messages(Messages.of(list(map(to_json, poll)) if to_json else poll), str)
        decoding += time.process_time() - start
        engine.feed(batch)
    engine.flush()
    whole, status = time.process_time() - began, engine.status()
    assert status.samples > 0.94 * len(fleet) and not status.rejected
    return len(values) / decoding, len(values) / whole, status.samples / whole


if __name__ == "__main__":
    header("Shape", "Records decoded a second", "With the engine", "Samples a second", "Against flat JSON")
    flat = None
    for label, given in SHAPES.items():
        best = np.max([rates(*given) for _ in range(ROUNDS)], axis=0)
        flat = flat or best[2]
        row(label, *(f"{float(f'{rate:.3g}'):,.0f}" for rate in best), f"{best[2] / flat:.2f}")
