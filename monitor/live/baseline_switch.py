"""Accepting what a live monitor has learned, and taking that back."""

import asyncio
import tempfile
from pathlib import Path

from stlwatch.errors import InputError, UnavailableError
from stlwatch.monitor.live.live_monitor import LiveMonitor
from stlwatch.monitor.search.workers import in_own_process
from stlwatch.monitor.storage.state_folder import keep_baseline, write_accepted


class BaselineSwitch:
    def __init__(self, live: LiveMonitor) -> None:
        self._live, self._under_way = live, asyncio.Lock()

    async def accept(self, undo: bool = False) -> str:
        """Learns a baseline from the last checkpoint and switches to it, or goes back one. Returns its file's name."""
        if self._under_way.locked():
            raise UnavailableError("a baseline is being accepted already")
        async with self._under_way:
            run, folder = self._live.state.run, self._live.state.event_store.folder
            if undo and not (run.replaces and (folder / run.replaces[-1]).exists()):
                raise InputError("this instance has no earlier baseline to go back to")
            name = run.replaces[-1] if undo else await _learn(folder)
            await self._live.switch_baseline(name, [*run.replaces, run.baseline])
        return name


async def _learn(folder: Path) -> str:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        await in_own_process(_write_accepted, folder, file := Path(scratch, "accepted"))
        return await asyncio.to_thread(keep_baseline, folder, file)


def _write_accepted(folder: Path, out: Path) -> None:
    """Returns nothing, since an engine cannot leave its process."""
    write_accepted(folder, out)
