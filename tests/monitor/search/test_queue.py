from helpers.support import fleet_batch
from stlwatch.monitor.core.engine import Engine
from stlwatch.monitor.search.queue import SearchQueue


def test_a_full_queue_sheds_searches_and_its_snapshot_keeps_the_rest(drones):
    firings = Engine(drones).feed(fleet_batch(drones.system, streams=30)).firings
    asked = [firings.events[at].id for at in firings.uncited() if firings.full[at]]
    queue, other = SearchQueue(capacity=10), SearchQueue()
    assert queue.add(firings) == len(asked) - 10 > 0
    other.add_snapshot(queue.snapshot(), lambda _: True)
    assert [event_id in other.snapshot().events for event_id in asked] == [False] * (len(asked) - 10) + [True] * 10
