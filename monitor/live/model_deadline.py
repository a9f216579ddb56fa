"""A user's model with a deadline, so that a sample that it hangs on costs that sample only.

A call that takes too long fails with ModelTimeout. The engine then tries its windows in smaller calls, as it does after
any failure, until it has found the one to reject.
"""

import ctypes
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

from stlwatch.errors import UnavailableError
from stlwatch.monitor.core.streams.model_failures import ModelTimeout
from stlwatch.signals import Floats
from stlwatch.system import Model

ONE_WINDOW_SECONDS = 20.0
BATCH_SECONDS = 4.0
"""Giving up a batch loses nothing. Six of these and one of the above find a hung window in the largest batch."""
AFTER_A_HANG_SECONDS = 1.0
REMEMBER_SECONDS = 600.0
"""For so long after a hang, the same window is refused untried, and other calls get less time."""
MOST_ABANDONED_THREADS = 512

log = logging.getLogger(__name__)


class _Abandoned(BaseException):
    """Raised inside a call that has been given up. A model's `except Exception` lets it through."""


class _ModelThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="model", daemon=True)
        self.calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self.start()

    def run(self) -> None:
        try:
            while call := self.calls.get():
                try:
                    call[1].set_result(call[0]())
                except Exception as error:
                    call[1].set_exception(error)
        except _Abandoned:
            return

    def abandon(self) -> None:
        """This ends a loop in Python at once. A call that is blocked, or in compiled code, ends when it returns."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(_Abandoned))
        self.calls.put(None)
        self.join(AFTER_A_HANG_SECONDS / 10)


class ModelDeadline:
    def __init__(self) -> None:
        self.last_call_ended = 0.0
        self._turn, self._closed = threading.Lock(), Future[None]()
        self._thread: _ModelThread | None = None
        self._abandoned: list[_ModelThread] = []
        self._hung: dict[bytes, float] = {}
        """When each window hung."""
        self._slowest_window_seconds = 0.0

    def around(self, model: Model) -> Model:
        answer = model.answer and partial(self._call, model.answer, model.has_state)
        return replace(model, decide=partial(self._call, model.decide, False), answer=answer)

    def close(self) -> None:
        """A call under way fails at once."""
        if not self._closed.done():
            self._closed.set_result(None)
        if self._thread:
            self._thread.calls.put(None)

    def _call(self, function: Callable[..., Any], has_state: bool, windows: Floats, other: Any) -> Any:
        with self._turn:
            began = time.monotonic()
            self._hung = {window: at for window, at in self._hung.items() if began < at + REMEMBER_SECONDS}
            if self._hung and not has_state and any(window.tobytes() in self._hung for window in windows):
                raise ModelTimeout("the model gave no answer to these same values a moment ago")
            seconds = ONE_WINDOW_SECONDS if len(windows) == 1 else BATCH_SECONDS
            if self._hung:
                seconds = min(seconds, max(AFTER_A_HANG_SECONDS, 10 * self._slowest_window_seconds))
            self._thread, answer = self._thread or _ModelThread(), Future[Any]()
            self._thread.calls.put((partial(function, windows, other), answer))
            wait([answer, self._closed], seconds, FIRST_COMPLETED)
            self.last_call_ended = time.monotonic()
            if answer.done():
                if len(windows) == 1:
                    self._slowest_window_seconds = max(self._slowest_window_seconds, self.last_call_ended - began)
                return answer.result()
            self._abandon(self._thread)
            if len(windows) == 1:
                self._hung[windows[0].tobytes()] = self.last_call_ended
                log.warning("the model has hung on a sample", extra={"seconds": seconds})
            raise ModelTimeout(f"the model gave no answer in {seconds:.2g} s")

    def _abandon(self, thread: _ModelThread) -> None:
        self._thread = None
        thread.abandon()
        self._abandoned = [each for each in (*self._abandoned, thread) if each.is_alive()]
        if self._closed.done():
            raise UnavailableError("the service is stopping")
        if len(self._abandoned) > MOST_ABANDONED_THREADS:
            raise UnavailableError(
                f"over {MOST_ABANDONED_THREADS} calls of the model have never returned; mend it, and start again. "
                "stlwatch query --type rejected lists the samples"
            )
