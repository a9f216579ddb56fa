"""Helpers that tests share. `holds` is written apart from the product, to check it."""

import io
import json
import os
import re
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import trustme
from cryptography.hazmat.primitives import serialization

from stlwatch.monitor.core.batch import NOT_REPORTED, Batch
from stlwatch.monitor.storage.checkpoint import Checkpoint
from stlwatch.simulators.fleet import FleetPlan, simulate_fleet

ROOT = Path(__file__).parents[2]
TERM = re.compile(r"(once|historically)\[(\d+),(\d+)\]\((\w+) ([<>]) (\S+)\)")
QUICK_JAVA = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
"""A test's broker is too short-lived to repay the optimising compiler's time."""


def golden(name):
    return json.loads((ROOT / "tests" / "golden" / f"{name}.json").read_text())


def holds(formula, signals, windows):
    """A formula's text on windows (window, time, signal)."""
    names, result = [signal.name for signal in signals], np.ones(len(windows), bool)
    for text in formula.split(" and "):
        operator, newest, oldest, name, relation, threshold = TERM.fullmatch(text).groups()
        values = windows[:, ::-1, names.index(name)][:, int(newest) : int(oldest) + 1]
        past = values > float(threshold) if relation == ">" else values < float(threshold)
        result &= past.any(axis=1) if operator == "once" else past.all(axis=1)
    return result


def fresh_windows(system, streams, seed):
    """Every full window of a new fleet, with its decision and the one before, by name."""
    values, decisions = system.simulator(np.random.default_rng(seed), streams, 60, {}, 0)
    values, names = system.with_derived(values), np.array(system.decisions)
    windows = np.stack([values[:, start : start + 57] for start in range(4)], axis=2)
    return windows.reshape(-1, 4, values.shape[2]), names[decisions[:, 3:].ravel()], names[decisions[:, 2:-1].ravel()]


def matches(anchor, system, windows, previous):
    found = holds(anchor.formula, system.all_signals, windows)
    for column, (low, high) in enumerate((anchor.ranges or {}).values()):
        found &= (windows[:, -1, column] >= low) & (windows[:, -1, column] <= high)
    return found if anchor.previous is None else found & (previous == anchor.previous)


def fleet_batch(system, with_decisions=False, **plan):
    return Batch.of_fleet(simulate_fleet(system, FleetPlan(**plan)), with_decisions)


def messy(system, count=150, fault=None):
    """A fleet with a fault that comes and goes, and with gaps, repeats, bad values and wrong reports."""
    fault = fault or next(iter(system.faults))
    parts = [
        fleet_batch(system, True, streams=count, fault=fault, fault_from_stream=count // 3, seed=1),
        fleet_batch(system, True, streams=2 * count, start=1000, seed=2),
    ]
    rng = np.random.default_rng(0)
    columns = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in ("times", "values", "reported")
    }
    columns["streams"] = np.concatenate([parts[0].streams, parts[1].streams + count])
    rows = np.repeat(np.arange(len(columns["times"])), rng.choice(3, len(columns["times"]), p=[0.002, 0.997, 0.001]))
    columns = {name: column[rows] for name, column in columns.items()}
    columns["values"][1000:1200:7, 0] = np.inf
    return replace(parts[0], names=parts[0].names + parts[1].names, **columns)


def rows_of(batch, rows):
    return Batch(batch.names, batch.streams[rows], batch.times[rows], batch.values[rows], batch.reported[rows], str)


def stored_snapshot(engine):
    """As it comes back from a checkpoint's bytes."""
    Checkpoint(engine.snapshot(), None, None).write(file := io.BytesIO())
    return Checkpoint.from_bytes(file.getvalue()).engine


def batch_of(*rows):
    """From (stream, time, *signals)."""
    names = list(dict.fromkeys(row[0] for row in rows))
    streams, numbers = np.array([names.index(row[0]) for row in rows]), np.array([row[1:] for row in rows], float)
    reported = np.full(len(rows), NOT_REPORTED)
    return Batch(names, streams, numbers[:, 0].copy(), numbers[:, 1:].copy(), reported, lambda row: f"row {row}")


def advance(streams, batch):
    """The arrivals of a batch that is small enough to be taken in one part."""
    (arrivals,) = streams.feed(batch)
    return arrivals


def of_type(events, kind):
    return [event for event in events if event.type == kind]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def pem_of(issued):
    """A key and its certificate in one file, as Kafka reads them."""
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return key + issued.cert_chain_pems[0].bytes()


class Broker:
    """Apache Kafka, through deploy/local-kafka, with more listeners for SASL over TLS and for client certificates.

    It creates topics when asked about them, as Kafka does by default. Only RESTRICTED is subject to ACLs.
    """

    USER, RESTRICTED, PASSWORD = "monitor", "restricted", "correct-horse-battery"

    def __init__(self, folder, cache, properties="", controller="@CONTROLLER@", cluster_id=""):
        """The last three are for one broker of several."""
        self.cluster_id = cluster_id
        self.folder, self.cache, self.port, self.process = folder, cache, free_port(), None
        self.address, self.ca_file, self.client_file = f"127.0.0.1:{self.port}", folder / "ca.pem", folder / "me.pem"
        self.secure_address, self.certified_address = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        (folder / "broker.pem").write_bytes(pem_of(authority.issue_cert("127.0.0.1")))
        self.client_file.write_bytes(pem_of(authority.issue_cert("client.example", common_name=self.USER)))
        listeners = f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address},SSL://{self.certified_address}"
        login = "org.apache.kafka.common.security"
        (folder / "test.properties").write_text(
            f"""
            listeners={listeners},CONTROLLER://127.0.0.1:{controller}
            advertised.listeners={listeners}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
            group.min.session.timeout.ms=1500
            ssl.keystore.type=PEM
            ssl.keystore.location=broker.pem
            ssl.truststore.type=PEM
            ssl.truststore.location=ca.pem
            ssl.principal.mapping.rules=RULE:.*CN=([^,]*).*/$1/
            listener.name.ssl.ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER
            listener.name.sasl_ssl.plain.sasl.jaas.config=\\
                {login}.plain.PlainLoginModule required user_{self.USER}="{self.PASSWORD}";
            listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;
            listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=\\
                {login}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS;User:{self.USER}
            {properties}
            """
        )

    def start(self):
        log = self.folder / "broker.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [
                    ROOT / "deploy" / "local-kafka",
                    "--port",
                    str(self.port),
                    "--dir",
                    self.folder,
                    "--properties",
                    self.folder / "test.properties",
                    "--add-scram",
                    f"SCRAM-SHA-512=[name={self.RESTRICTED},password={self.PASSWORD}]",
                ],
                stdout=output,
                stderr=output,
                env=os.environ | {"STLWATCH_CACHE": str(self.cache), "KAFKA_CLUSTER_ID": self.cluster_id} | QUICK_JAVA,
            )
        deadline = time.monotonic() + 600
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.2)
        raise RuntimeError(f"Kafka did not start:\n{log.read_text()}")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()
