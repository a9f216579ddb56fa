"""Moving streams and drift state from one engine's snapshot into another's."""

from collections.abc import Collection
from typing import Any

import numpy as np

from stlwatch.monitor.core.streams.streams import ANCHOR, NO_ANCHOR, NUMBER, SEEN
from stlwatch.signals import Bools

Snapshot = dict[str, Any]


def only_streams(streams: Snapshot, kept: Bools) -> Snapshot:
    names = [name for name, keep in zip(streams["names"], kept.tolist(), strict=True) if keep]
    return streams | {"names": names, "arrays": {name: array[kept] for name, array in streams["arrays"].items()}}


def without_streams(streams: Snapshot, names: Collection[str]) -> Snapshot:
    return only_streams(streams, np.array([name not in names for name in streams["names"]], bool))


def with_streams(own: Snapshot, moved: Snapshot, same_baseline: bool) -> Snapshot:
    """A stream that both have is taken from `moved`."""
    own, count = without_streams(own, set(moved["names"])), len(moved["names"])
    counts, records = moved["arrays"]["counts"].copy(), own["records"] + count
    # Both count records of their own engine. Each stream gets a number that no other has, and stays as idle.
    counts[:, NUMBER] = own["records"] + np.arange(count)
    counts[:, SEEN] += records - moved["records"]
    if not same_baseline:
        counts[:, ANCHOR] = NO_ANCHOR
    arrays = moved["arrays"] | {"counts": counts}
    return {
        "names": own["names"] + moved["names"],
        "records": records,
        "arrays": {name: np.concatenate([array, arrays[name]]) for name, array in own["arrays"].items()},
    }


def with_judgement(own: Snapshot, donor: Snapshot) -> Snapshot:
    """All that the donor has gathered about the fleet, for an engine that has no streams and so no view of it."""
    records = max(own["streams"]["records"], donor["streams"]["records"])
    judgement = {name: donor[name] for name in ("joined", "provisional", "tallies", "drift", "trust", "probation")}
    return own | judgement | {"streams": own["streams"] | {"records": records}}


def with_episodes(own: Snapshot, donor: Snapshot) -> tuple[Snapshot, dict[str, str]]:
    """An open episode goes on in the heir. Where both have one, the donor's id is returned, by the heir's."""
    watches, episodes = dict(own["drift"]["watches"]), dict(own["drift"]["episodes"])
    linked = {}
    for watch, episode in donor["drift"]["episodes"].items():
        if watch not in episodes:
            watches[watch] = donor["drift"]["watches"][watch]
            episodes[watch] = episode | {"began_at_record": own["streams"]["records"]}
            if watch == "provisional":
                tallies = np.array([own["tallies"][0], donor["tallies"][1]])
                own = own | {"joined": donor["joined"], "provisional": donor["provisional"], "tallies": tallies}
        elif episodes[watch]["id"] != episode["id"]:
            linked[episodes[watch]["id"]] = episode["id"]
    return own | {"drift": own["drift"] | {"watches": watches, "episodes": episodes}}, linked
