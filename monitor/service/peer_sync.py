"""What the instances of a group learn from each other: provisional anchors, and accepted baselines."""

import asyncio
import logging
from dataclasses import asdict

from stlwatch.errors import InputError, StlwatchError
from stlwatch.explainer.anchors.anchor import Anchor
from stlwatch.monitor.core.watchers.anchors import Library
from stlwatch.monitor.kafka.shared_topic import Board, News, SharedAnchor, SharedBaseline
from stlwatch.monitor.live.live_monitor import Station
from stlwatch.monitor.storage.async_store import CannotStore
from stlwatch.monitor.storage.baseline_files import load_baseline, write_atomically

log = logging.getLogger(__name__)


class Sharing:
    def __init__(self, station: Station, board: Board, next_offset: int) -> None:
        self._station, self._board = station, board
        self.next_offset = next_offset
        """Earlier anchors have been offered to the engine, which may since have let them go."""
        self._known: set[tuple[str, str]] = set()
        """The anchors that the board has, each with its baseline."""
        self._generation = 0
        """How many baselines the board's one replaces."""

    async def take_in(self, news: News) -> None:
        if news.baseline:
            await self._take_baseline(news.baseline, news.content)
        for offset, shared in news.anchors:
            if shared.baseline == self._station.state.run.baseline:
                await self._station.ask(self._take_anchor, shared, offset >= self.next_offset)
        if news.anchors:
            self.next_offset, self._station.unsaved = news.anchors[-1][0] + 1, True

    async def give_out(self) -> None:
        station = self._station
        name, replaces = station.state.run.baseline, station.state.run.replaces
        if len(replaces) > self._generation:
            content = await asyncio.to_thread(station.state.baseline_file.read_bytes)
            await self._board.share_baseline(name, replaces, content)
            self._generation = len(replaces)
        name, anchors = await station.ask(lambda: (station.state.run.baseline, [*station.engine.provisional.anchors]))
        new = {anchor.id: asdict(anchor) for anchor in anchors if (name, anchor.id) not in self._known}
        await self._board.share_anchors(name, new)
        self._known = {(name, anchor.id) for anchor in anchors}

    async def _take_baseline(self, shared: SharedBaseline, content: bytes) -> None:
        state = self._station.state
        if state.given_baseline not in (shared.baseline, *shared.replaces):
            log.warning("the group's accepted baseline does not descend from this instance's, so it is not used")
            return
        self._generation = len(shared.replaces)
        if len(shared.replaces) < len(state.run.replaces):
            return
        if not (file := state.journal.folder / shared.baseline).exists():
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
            await self._station.switch_baseline(shared.baseline, shared.replaces)

    def _take_anchor(self, shared: SharedAnchor, is_new: bool) -> None:
        engine = self._station.engine
        try:
            anchor = Anchor.of(shared.anchor)
            self._known.add((shared.baseline, anchor.id))
            if is_new and anchor not in engine.provisional.anchors:
                # Compiled apart first, so that a bad one cannot leave the engine half changed.
                Library(engine.system, [anchor])
                engine.join(anchor)
        except (ValueError, KeyError) as error:
            log.warning("skipped a shared anchor", extra={"reason": str(error)})
