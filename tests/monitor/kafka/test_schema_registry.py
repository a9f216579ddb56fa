"""Records are written by confluent-kafka's own serializers."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from confluent_kafka.schema_registry import topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from helpers.registry import Registry
from helpers.serving import running, stored
from stlwatch.errors import InputError, UnavailableError
from stlwatch.monitor.core.streams.data_quality import unusable
from stlwatch.monitor.inputs.fields import Fields, reading
from stlwatch.monitor.inputs.formats.json_columns import Messages
from stlwatch.monitor.inputs.formats.json_records import RecordDecoder
from stlwatch.monitor.kafka.binary_records import converter
from stlwatch.monitor.kafka.schema_registry import SchemaRegistry

START = 1_800_000_000
CONTEXT = SerializationContext("cars", MessageField.VALUE)
SETTINGS = {"subject.name.strategy": topic_subject_name_strategy}
ENGINE = """
name: "engine.proto" syntax: "proto3"
message_type { name: "Engine" field { name: "rpm" number: 1 type: TYPE_INT64 } }
"""
CAR = """
name: "car.proto" syntax: "proto3" dependency: ["engine.proto", "google/protobuf/timestamp.proto"]
message_type { name: "Other" }
message_type { name: "Fleet" nested_type { name: "Car"
  field { name: "time" number: 1 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "engine" number: 2 type: TYPE_MESSAGE type_name: ".Engine" }
  field { name: "speed" number: 3 type: TYPE_DOUBLE }
  field { name: "throttle" number: 4 type: TYPE_FLOAT }
  field { name: "stream" number: 5 type: TYPE_STRING }
  %s } }
"""


def avro(registry, is_new):
    engine = {"type": "record", "name": "Engine", "fields": [{"name": "rpm", "type": "long"}]}
    fields = {
        "time": {"type": "long", "logicalType": "timestamp-millis"},
        "engine": engine,
        "speed": ["null", "double"],
    }
    fields = ({"note": "string"} if is_new else {}) | fields | {"throttle": "float"}
    schema = {
        "type": "record",
        "name": "Car",
        "fields": [{"name": name, "type": kind} for name, kind in fields.items()],
    }
    write = AvroSerializer(registry.client, json.dumps(schema), conf=SETTINGS)
    return lambda car: write(car | {"time": datetime.fromtimestamp(car["time"], UTC), "note": "new"}, CONTEXT)


def protobuf(registry, is_new):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in (ENGINE, CAR % ('field { name: "wheels" number: 6 type: TYPE_DOUBLE label: LABEL_REPEATED }' * is_new)):
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("Fleet.Car"))
    write, more = ProtobufSerializer(kind, registry.client, conf=SETTINGS), {"wheels": [1, 2]} if is_new else {}
    return lambda car: write(kind(**car | more | {"time": datetime.fromtimestamp(car["time"], UTC)}), CONTEXT)


def json_schema(registry, is_new):
    schema = {"title": "Car", "type": "object", "required": ["time", "speed"][: 1 + is_new]}
    write = JSONSerializer(json.dumps(schema), registry.client, conf=SETTINGS)
    return lambda car: write(car, CONTEXT)


def car(at, speed=None):
    return {"time": START + at + 0.25, "engine": {"rpm": 900 + at}, "speed": speed or at, "throttle": 0.5}


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


async def decoded(system, url, values):
    client = SchemaRegistry(url, converter)
    await client.fetch_schemas(values)
    texts, refused = client.as_json(values)
    decoder = RecordDecoder(Fields(system, {"rpm": "engine.rpm"}))
    return decoder.messages(Messages.of(texts, lambda _: b"car", refused=refused), str)


@pytest.mark.parametrize("form", [avro, protobuf, json_schema])
async def test_records_are_read_across_a_change_of_schema(transmission, registry, form):
    old, new = form(registry, False), form(registry, True)
    values = [old(car(0)), old(car(1)), new(car(2)), json.dumps(car(3)).encode(), old(car(4))]
    assert values[1][:5] != values[2][:5]
    batch = await decoded(transmission, registry.url, values)
    assert (batch.problems, batch.names) == ({}, ["car"])
    assert batch.times.tolist() == [START + at + 0.25 for at in range(5)]
    assert batch.values.tolist() == [[900 + at, at, 0.5] for at in range(5)]


@pytest.mark.parametrize("form", [avro, protobuf, json_schema])
async def test_an_unknown_schema_or_a_damaged_payload_costs_only_that_record(transmission, registry, form):
    sound, rng = form(registry, False)(car(1)), np.random.default_rng(0)
    garbled = [sound[: rng.integers(5, len(sound))] + rng.bytes(rng.integers(9)) for _ in range(300)]
    batch = await decoded(transmission, registry.url, [sound, b"\0\0\0\0\x63" + sound[5:], sound[:-3], sound, *garbled])
    assert "does not know the schema id 99" in batch.problems[1]
    assert batch.problems.keys() & {0, 2, 3} == {2}
    assert len(batch) == 304


@pytest.mark.parametrize("form", [avro, protobuf])
async def test_a_signal_that_is_not_finite_is_rejected_and_not_taken_for_absent(transmission, registry, form):
    write = form(registry, False)
    batch = await decoded(
        transmission, registry.url, [write(car(*each)) for each in enumerate([1, np.nan, -np.inf, 2])]
    )
    assert [cause for _, (cause, _) in sorted(unusable(transmission, batch).items())] == ["value", "value"]
    assert batch.values[[0, 3], 1].tolist() == [1, 2]


async def test_a_registry_that_cannot_say_costs_no_record(transmission, registry):
    values = [avro(registry, False)(car(0))]
    with pytest.raises(UnavailableError, match="answers 404; check --schema-registry"):
        await decoded(transmission, registry.url + "/wrong", values)
    registry.failure = 401
    with pytest.raises(UnavailableError, match="user and password") as refusal:
        await decoded(transmission, registry.url.replace("//", "//reader:secret@"), values)
    assert "secret" not in str(refusal.value)
    with pytest.raises(InputError, match="an address such as"):
        SchemaRegistry("localhost:8081", converter)


def test_framed_bytes_with_no_registry_name_the_option(transmission, registry):
    batch = RecordDecoder(Fields(transmission)).messages(Messages.of([avro(registry, False)(car(0))]), str)
    assert "--schema-registry" in batch.problems[0]


async def test_the_service_pauses_while_the_registry_is_away(cars, topic, registry, tmp_path):
    first, second = avro(registry, False), protobuf(registry, False)
    values = [first(car(0)), first(car(1)), second(car(2, speed=120)), second(car(3, speed=120))]
    await topic.publish([((200).to_bytes(8), value) for value in values[:2]])
    system = reading(cars.system, {"rpm": "engine.rpm"}, None)
    async with running(replace(cars, system=system), topic, state=tmp_path, schema_registry=registry.url) as (
        _,
        client,
    ):
        await client.until_samples(2)
        registry.failure = 503
        await topic.publish([((200).to_bytes(8), value) for value in values[2:]])
        await client.until_unready("schema registry")
        assert await topic.committed() <= 2
        registry.failure = None
        await client.until_samples(4)
        await client.until_ready()
    assert [(event["stream"], event["decision"]) for event in stored(tmp_path, "decision")] == [
        ("0x00000000000000c8", "4")
    ]
