"""Avro and Protobuf records as JSON, so that all records are then read in one way."""

import base64
import io
import math
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any

import fastavro
import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

WELL_KNOWN = ("any", "descriptor", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers")
"""Protobuf's own files, which a registry does not list among a schema's references."""
ToJson = Callable[[bytes], bytes]
"""It may raise anything on bytes that do not fit its schema."""
Sources = Sequence[tuple[str, str]]
"""The name and text of a schema's references, each after those that it needs, and last of the schema itself."""
_ENCODER = msgspec.json.Encoder(decimal_format="number")
NOT_FINITE = msgspec.Raw(b"1e999")


def converter(kind: str, sources: Sources) -> ToJson:
    """`kind` is the registry's: AVRO, PROTOBUF or JSON."""
    return bytes if kind == "JSON" else _protobuf(sources) if kind == "PROTOBUF" else _avro(sources)


def _encode(record: Any) -> bytes:
    """msgspec writes NaN and infinity as null, which would give a signal its default. They must be rejected."""
    return _ENCODER.encode(_without_nan(record)) if b"null" in (text := _ENCODER.encode(record)) else text


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nan(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return NOT_FINITE if isinstance(value, float) and not math.isfinite(value) else value


def _avro(sources: Sources) -> ToJson:
    named: dict[str, Any] = {}
    *_, schema = (fastavro.parse_schema(msgspec.json.decode(text), named) for _, text in sources)
    if any(_is_empty(items, named) for items in _array_items(schema, *named.values())):
        raise ValueError("it has an array of items that take no bytes, so a tiny record could hold billions")
    return lambda payload: _encode(fastavro.schemaless_reader(io.BytesIO(payload), schema))


def _array_items(*schemas: Any) -> Iterator[Any]:
    for schema in schemas:
        if isinstance(schema, list):
            yield from _array_items(*schema)
        elif isinstance(schema, dict):
            if "items" in schema:
                yield schema["items"]
            yield from _array_items(*(schema.get(part) for part in ("type", "items", "values", "fields")))


def _is_empty(schema: Any, named: dict[str, Any]) -> bool:
    """Whether its values take no bytes."""
    if isinstance(schema, str):
        return _is_empty(named[schema], named) if schema in named else schema == "null"
    if not isinstance(schema, dict):
        return False
    if "fields" in schema:
        return all(_is_empty(field["type"], named) for field in schema["fields"])
    return schema.get("size") == 0 or schema["type"] == "null"


def _protobuf(sources: Sources) -> ToJson:
    pool, files = descriptor_pool.DescriptorPool(), set[str]()
    for name in WELL_KNOWN:
        files.add(pool.AddSerializedFile(import_module(f"google.protobuf.{name}_pb2").DESCRIPTOR.serialized_pb).name)
    for name, text in sources:
        proto = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
        # A file that only defines options, such as confluent/meta.proto, is not needed to read the values.
        proto.name, proto.dependency[:] = name, [each for each in proto.dependency if each in files]
        del proto.public_dependency[:]
        if name not in files:
            files.add((file := pool.AddSerializedFile(proto.SerializeToString())).name)
    readers: dict[bytes, Callable[[bytes], Any]] = {}

    def to_json(payload: bytes) -> bytes:
        """A list of small numbers, each doubled, says which of the file's messages follows. An empty one is [0]."""
        path = payload[: 1 + payload[0] // 2]
        if path not in readers:
            first, *rest = [index // 2 for index in path[1:]] or [0]
            descriptor = file.message_types_by_name[proto.message_type[first].name]
            for index in rest:
                descriptor = descriptor.nested_types[index]
            parse, plain = message_factory.GetMessageClass(descriptor).FromString, _plain(descriptor, {})
            readers[path] = lambda message: plain(parse(message))
        return _encode(readers[path](payload[len(path) :]))

    return to_json


def _plain(descriptor: Any, known: dict[str, Callable[[Any], Any]]) -> Callable[[Any], Any]:
    """From a message to plain data. Protobuf's own way is slow, and quotes 64-bit numbers."""
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return lambda message: message.value
    if descriptor.full_name in known:
        return known[descriptor.full_name]
    fields: list[tuple[str, bool, Any]] = []

    def plain(message: Any) -> dict[str, Any]:
        found = {}
        for name, may_be_unset, convert in fields:
            # A number that is left out is zero, unless its field can be unset. An empty text names nothing.
            if (not may_be_unset or message.HasField(name)) and (value := getattr(message, name)) != "":
                found[name] = convert(value) if convert else value
        return found

    known[descriptor.full_name] = plain
    fields += [(each.name, each.has_presence, _conversion(each, known)) for each in descriptor.fields]
    return plain


def _conversion(field: Any, known: dict[str, Callable[[Any], Any]]) -> Callable[[Any], Any] | None:
    if field.message_type and field.message_type.GetOptions().map_entry:
        of_value = _conversion(field.message_type.fields_by_name["value"], known)
        return lambda pairs: {str(key): of_value(pairs[key]) if of_value else pairs[key] for key in sorted(pairs)}
    names = {value.number: value.name for value in field.enum_type.values} if field.enum_type else None
    one = _plain(field.message_type, known) if field.message_type else (lambda at: names.get(at, at)) if names else None
    return (lambda items: list(map(one, items) if one else items)) if field.is_repeated else one
