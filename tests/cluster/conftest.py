"""Three brokers, with three replicas of everything and two needed for a write. `make test-cluster` runs these tests."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers.support import Broker, free_port


class Brokers:
    def __init__(self, folders, cache):
        ports = {number: free_port() for number in (1, 2, 3)}
        shared = f"""
            controller.quorum.voters={",".join(f"{number}@127.0.0.1:{port}" for number, port in ports.items())}
            default.replication.factor=3
            min.insync.replicas=2
            offsets.topic.replication.factor=3
        """
        cluster_id = uuid.uuid4().hex[:21] + "A"
        self.by_id = {
            number: Broker(folders.mktemp("kafka"), cache, f"node.id={number}{shared}", port, cluster_id)
            for number, port in ports.items()
        }
        self.address = ",".join(each.address for each in self.by_id.values())

    def start(self):
        """Together, since none answers until most of them have started."""
        stopped = [each for each in self.by_id.values() if not each.process or each.process.poll() is not None]
        with ThreadPoolExecutor() as threads:
            list(threads.map(Broker.start, stopped))

    def stop(self):
        """The last brokers could not shut down in good order anyway, with no majority left."""
        for each in self.by_id.values():
            each.kill()


@pytest.fixture(scope="session")
def broker(tmp_path_factory, own_cache):
    brokers = Brokers(tmp_path_factory, own_cache)
    try:
        brokers.start()
        yield brokers
    finally:
        brokers.stop()
