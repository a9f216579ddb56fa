"""A schema registry on loopback, with as much of Confluent's API as its serializers and the service use."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient


class Registry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.schemas, self.subjects, self.failure = f"http://127.0.0.1:{self.server_port}", [], {}, None
        self.client = SchemaRegistryClient({"url": self.url})
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schema, subject = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self._path()[1]
        schemas, versions = self.server.schemas, self.server.subjects.setdefault(subject, [])
        schemas += [schema] * (schema not in schemas)
        versions += [number := schemas.index(schema) + 1] * (schemas.index(schema) + 1 not in versions)
        self._reply(200, schema | {"id": number, "subject": subject, "version": versions.index(number) + 1})

    def do_GET(self):
        if self.server.failure:
            return self._reply(self.server.failure, {"error_code": self.server.failure, "message": "not now"})
        try:
            match self._path():
                case ["schemas", "ids", number] if int(number) > 0:
                    found = self.server.schemas[int(number) - 1]
                case ["subjects", subject, "versions", version]:
                    found = self.server.schemas[self.server.subjects[subject][int(version) - 1] - 1]
                case ["schemas", "ids", _]:
                    raise LookupError
                case _:
                    return self._reply(404, {"error_code": 404, "message": "HTTP 404 Not Found"})
        except LookupError:
            return self._reply(404, {"error_code": 40403, "message": "Schema not found"})
        # The real one gives Protobuf as source text, unless the compiled form is asked for.
        is_source = found.get("schemaType") == "PROTOBUF" and "format=serialized" not in self.path
        return self._reply(200, found | ({"schema": 'syntax = "proto3";'} if is_source else {}))

    def _path(self):
        return [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]

    def _reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass
