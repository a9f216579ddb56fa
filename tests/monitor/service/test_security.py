"""Each way of logging in to a real broker, and the ACLs that the manual lists."""

import base64
import json
import logging
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiokafka.protocol.admin import CreateAclsRequest

from helpers.serving import records, running, sample
from helpers.support import ROOT
from stlwatch.errors import UnavailableError

# From Kafka's protocol.
TOPIC, GROUP, LITERAL, ALLOW, OPERATIONS = 2, 3, 3, 3, {"Read": 3, "Write": 4}


async def test_sasl_over_tls_works_and_each_refusal_says_why(cars, topic, broker, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    (password := tmp_path / "password").write_text("not-the-password\n")
    secure = {"kafka": broker.secure_address, "sasl_username": broker.USER}
    with pytest.raises(UnavailableError, match="certificate verify failed"):
        await topic.publish([], **secure, sasl_password=broker.PASSWORD)
    await topic.publish(records(cars.system, streams=5))
    async with running(cars, topic, **secure, sasl_password_file=password, tls_ca_file=broker.ca_file) as (_, client):
        await client.until_unready("Invalid username or password")
        password.write_text(broker.PASSWORD + "\r\n")
        await client.until_samples(300)
    assert await topic.committed() == 300
    assert broker.PASSWORD not in caplog.text
    assert "not-the-password" not in caplog.text


async def test_a_client_certificate_is_taken_and_its_lack_is_refused(topic, broker):
    secure = {"kafka": broker.certified_address, "tls_ca_file": broker.ca_file}
    await topic.publish([(b"car", sample(0))], **secure, tls_cert_file=broker.client_file)
    with pytest.raises(UnavailableError, match="over SSL"):
        await topic.publish([(b"car", sample(1))], **secure)
    assert [record.value for record in await topic.read()] == [sample(0)]


def unsigned_token(user, seconds):
    parts = [{"alg": "none"}, {"sub": user, "iat": int(time.time()) - 600, "exp": int(time.time()) + seconds}]
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


@pytest.fixture
def token_server(broker):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.forms.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"app:open-sesame").decode()
            self.send_response(200 if is_known else 401)
            self.end_headers()
            token = {"access_token": unsigned_token(broker.USER, 600), "expires_in": 600}
            self.wfile.write(json.dumps(token if is_known else {"error": "invalid_client"}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.forms = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


async def test_oauth_fetches_one_token_or_takes_a_given_one(topic, broker, token_server):
    secure = {"kafka": broker.secure_address, "tls_ca_file": broker.ca_file, "sasl_mechanism": "OAUTHBEARER"}
    url = f"http://127.0.0.1:{token_server.server_port}/token"
    fetching = secure | {"oauth_token_url": url, "sasl_username": "app", "oauth_extension": ["logicalCluster=a"]}
    await topic.publish([(b"car", sample(0))], **fetching, sasl_password="open-sesame", oauth_scope="kafka")
    await topic.publish([(b"car", sample(1))], **secure, sasl_password=unsigned_token(broker.USER, 600))
    assert len(await topic.read()) == 2
    assert token_server.forms == ["grant_type=client_credentials&scope=kafka"]
    with pytest.raises(UnavailableError, match="answers 401 with no token"):
        await topic.publish([], **fetching, sasl_password="wrong")
    with pytest.raises(UnavailableError, match="refuses the OAuth token"):
        await topic.publish([], **secure, sasl_password=unsigned_token(broker.USER, -300))


def documented_acls():
    """From the manual's table: each resource, with the operations that it must allow."""
    section = (ROOT / "docs" / "service.md").read_text().partition("## ACLs")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| the (\w+) `stlwatch\.([\w.-]+)` \| ([^|]+) \|", section, re.MULTILINE)
    return {name if kind == "topic" else kind: operations.split(", ") for kind, name, operations in rows}


async def test_scram_works_with_the_documented_acls_and_a_missing_one_is_named(cars, topic, broker, monkeypatch):
    monkeypatch.setattr("stlwatch.monitor.service.service.RETRY_SECONDS", 0.01)
    acls = documented_acls()

    async def grant(*roles):
        async with topic.cluster().admin() as admin:
            for role in roles:
                name = {"samples": topic.name, "group": topic.group}.get(role, f"{topic.name}.{role}")
                kind, user = GROUP if role == "group" else TOPIC, f"User:{broker.RESTRICTED}"
                for operation in acls.pop(role):
                    request = CreateAclsRequest(kind, name, LITERAL, user, "*", OPERATIONS[operation], ALLOW)
                    await admin._send_request(request)

    # Without DescribeConfigs the service cannot read this limit, and must find it by trying.
    await topic.create("dead-letters", max_message_bytes=300_000)
    for role in ("events", "shared", "checkpoints"):
        await topic.create(role)
    await topic.publish([(b"car", sample(0)), (b"car", b"?" * 400_000)])
    secure = {"kafka": broker.secure_address, "tls_ca_file": broker.ca_file, "sasl_mechanism": "SCRAM-SHA-512"}
    async with running(cars, topic, **secure, sasl_username=broker.RESTRICTED, sasl_password=broker.PASSWORD) as (
        _,
        client,
    ):
        await client.until_unready(f"refuse the user restricted; grant Read on the topic {topic.name}")
        await grant("samples")
        await client.until_unready(f"grant Write on the topic {topic.name}.events")
        await grant("events", "dead-letters", "shared", "checkpoints")
        await client.until_unready(f"grant Read on the group {topic.group}")
        await grant("group")
        await topic.until_committed(2)
    assert not acls
    assert dict((await topic.read("dead-letters"))[-1].headers)["truncated"] == b"true"
