"""Ctrl-C and SIGTERM as an event, so that a live monitor can finish its work first."""

import asyncio
import signal


def stop_on_signals() -> asyncio.Event:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, stop.set)
        except NotImplementedError:
            # Windows' event loop lacks it.
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    return stop
