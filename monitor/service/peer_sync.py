"""What the instances of a group learn from each other: provisional anchors, and accepted baselines."""

import asyncio
import logging
from dataclasses import asdict

from stlwatch.errors import InputError, StlwatchError
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.monitor.core.watchers.anchor_library import Library
from stlwatch.monitor.kafka.shared_topic import SharedAnchor, SharedBaseline, SharedTopic, SharedUpdate
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.monitor.storage.async_store import CannotStore
from stlwatch.monitor.storage.baseline_files import load_baseline, write_atomically

log = logging.getLogger(__name__)


class PeerSync:
    def __init__(self, live: LiveMonitor, shared_topic: SharedTopic, next_offset: int) -> None:
        self._live, self._shared_topic = live, shared_topic
        self.next_offset = next_offset
        """Earlier anchors have been offered to the engine, which may since have let them go."""
        self._known: set[tuple[str, str]] = set()
        """The anchors that the shared topic has, each with its baseline."""
        self._generation = 0
        """How many baselines the shared topic's baseline replaces."""

    async def receive(self, update: SharedUpdate) -> None:
        if update.baseline:
            await self._take_baseline(update.baseline, update.content)
        for offset, shared in update.anchors:
            if shared.baseline == self._live.state.run.baseline:
                await self._live.ask(self._take_anchor, shared, offset >= self.next_offset)
        if update.anchors:
            self.next_offset, self._live.unsaved = update.anchors[-1][0] + 1, True

    async def publish(self) -> None:
        live = self._live
        name, replaces = live.state.run.baseline, live.state.run.replaces
        if len(replaces) > self._generation:
            content = await asyncio.to_thread(live.state.baseline_file.read_bytes)
            with live.stalls.waiting_for("Kafka to take the accepted baseline"):
                await self._shared_topic.share_baseline(name, replaces, content)
            self._generation = len(replaces)
        name, anchors = await live.ask(lambda: (live.state.run.baseline, [*live.engine.provisional.anchors]))
        new = {anchor.id: asdict(anchor) for anchor in anchors if (name, anchor.id) not in self._known}
        with live.stalls.waiting_for("Kafka to take shared anchors"):
            await self._shared_topic.share_anchors(name, new)
        self._known = {(name, anchor.id) for anchor in anchors}

    async def _take_baseline(self, shared: SharedBaseline, content: bytes) -> None:
        state = self._live.state
        if state.given_baseline not in (shared.baseline, *shared.replaces):
            log.warning("the group's accepted baseline does not descend from this instance's, so it is not used")
            return
        self._generation = len(shared.replaces)
        if len(shared.replaces) < len(state.run.replaces):
            return
        if not (file := state.event_store.folder / shared.baseline).exists():
            try:
                await asyncio.to_thread(write_atomically, file, content)
            except InputError as error:
                raise CannotStore(str(error)) from error
        try:
            if shared.baseline != state.run.baseline:
                await asyncio.to_thread(load_baseline, state.engine.system, file)
        except StlwatchError as error:
            log.warning("cannot use the group's accepted baseline", extra={"reason": str(error)})
        else:
            await self._live.switch_baseline(shared.baseline, shared.replaces)

    def _take_anchor(self, shared: SharedAnchor, is_new: bool) -> None:
        engine = self._live.engine
        try:
            anchor = Anchor.of(shared.anchor)
            self._known.add((shared.baseline, anchor.id))
            if is_new and anchor not in engine.provisional.anchors:
                # Compiled apart first, so that a bad one cannot leave the engine half changed.
                Library(engine.system, [anchor])
                engine.join(anchor)
        except (ValueError, KeyError) as error:
            log.warning("skipped a shared anchor", extra={"reason": str(error)})
