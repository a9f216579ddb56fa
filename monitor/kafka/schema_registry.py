"""Records in Confluent's framing: a zero byte, the id of a schema in the registry, and then the payload."""

import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

import httpx

from stlwatch.errors import InputError, UnavailableError

HEADER_BYTES = 5
NOT_FOUND = (40401, 40402, 40403)
"""The registry's own codes. A 404 with none of them comes from a wrong address, and must cost no record."""
FORGET_UNKNOWN_SECONDS = 60.0
MOST_SCHEMAS = 10_000
MOST_REFERENCES = 200
TIMEOUT_SECONDS = 10.0
Converter = Callable[[str, Sequence[tuple[str, str]]], Callable[[bytes], bytes]]


class SchemaRegistry:
    def __init__(self, url: str, converter: Converter) -> None:
        """`url` may hold a user and a password. `converter` makes a schema's way from a payload to JSON."""
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise InputError("--schema-registry must be an address such as http://localhost:8081")
        self._converter, self._shown = converter, self._url.copy_with(userinfo=b"")
        self._known: dict[bytes, Callable[[bytes], bytes]] = {}
        self._unusable: dict[bytes, str] = {}
        self._forget_at = 0.0

    async def fetch_schemas(self, values: Sequence[bytes | None]) -> None:
        """Those of these records that are new. Raises UnavailableError if the registry cannot say."""
        if time.monotonic() > self._forget_at or len(self._known) + len(self._unusable) > MOST_SCHEMAS:
            self._unusable, self._forget_at = {}, time.monotonic() + FORGET_UNKNOWN_SECONDS
            self._known = self._known if len(self._known) < MOST_SCHEMAS // 2 else {}
        headers = {value[:HEADER_BYTES] for value in values if value and not value[0] and len(value) >= HEADER_BYTES}
        if not (new := headers - self._known.keys() - self._unusable.keys()):
            return
        async with httpx.AsyncClient(base_url=self._url, timeout=TIMEOUT_SECONDS) as client:
            for header in sorted(new):
                number = int.from_bytes(header[1:], signed=True)
                try:
                    schema = await self._get(client, f"schemas/ids/{number}")
                    sources = await self._with_references(client, "record.proto", schema, set())
                    self._known[header] = self._converter(schema.get("schemaType") or "AVRO", sources)
                except UnavailableError:
                    raise
                except LookupError:
                    self._unusable[header] = f"the registry does not know the schema id {number}, or one of its parts"
                except Exception as error:
                    self._unusable[header] = f"the schema {number} cannot be read: {str(error)[:200]}"

    def as_json(self, values: Sequence[bytes | None]) -> tuple[list[bytes | None], dict[int, str]]:
        """After `fetch_schemas`. Also gives why a record cannot be read, by its index. One with no framing stays."""
        converted, refused = list(values), {}
        for at, value in enumerate(values):
            if value and (to_json := self._known.get(value[:HEADER_BYTES])):
                try:
                    converted[at] = to_json(value[HEADER_BYTES:])
                except Exception as error:
                    number = int.from_bytes(value[1:HEADER_BYTES])
                    refused[at] = f"it does not fit its schema, {number}: {str(error)[:200] or type(error).__name__}"
            elif value and value[:HEADER_BYTES] in self._unusable:
                refused[at] = self._unusable[value[:HEADER_BYTES]]
        return converted, refused

    async def _with_references(
        self, client: httpx.AsyncClient, name: str, schema: dict[str, Any], seen: set[str]
    ) -> list[tuple[str, str]]:
        sources = []
        for each in (schema.get("references") or ()) if schema.get("schemaType") != "JSON" else ():
            if each["name"] not in seen:
                seen.add(each["name"])
                if len(seen) > MOST_REFERENCES:
                    raise ValueError(f"it has over {MOST_REFERENCES} references")
                part = await self._get(
                    client, f"subjects/{quote(each['subject'], safe='')}/versions/{each['version']:d}"
                )
                sources += await self._with_references(client, each["name"], part, seen)
        return [*sources, (name, schema["schema"])]

    async def _get(self, client: httpx.AsyncClient, path: str) -> dict[str, Any]:
        """Protobuf is asked for in its compiled form, so that no compiler is needed here."""
        found = await self._ask(client, path, {})
        is_source = found.get("schemaType") == "PROTOBUF" and ";" in found["schema"]
        return await self._ask(client, path, {"format": "serialized"}) if is_source else found

    async def _ask(self, client: httpx.AsyncClient, path: str, query: dict[str, str]) -> dict[str, Any]:
        try:
            reply = await client.get(path, params=query)
            body = reply.json() if reply.status_code in (200, 404) and reply.content.lstrip()[:1] == b"{" else {}
        except (httpx.HTTPError, ValueError) as error:
            trouble = str(error) or type(error).__name__
            raise UnavailableError(f"cannot reach the schema registry at {self._shown}: {trouble}") from error
        if body.get("error_code") in NOT_FOUND:
            raise LookupError(path)
        if "schema" not in body:
            advice = "its user and password" if reply.status_code in (401, 403) else "--schema-registry"
            raise UnavailableError(f"the schema registry at {self._shown} answers {reply.status_code}; check {advice}")
        return body
