"""An event loop in a thread of its own, for callers that have none."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._errors import Error

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._process = os.getpid()
        self._is_stopped = False
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="plimsoll", daemon=True)
        self._thread.start()

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def is_running(self) -> bool:
        """A thread does not survive a fork."""
        return not self._is_stopped and os.getpid() == self._process

    def check(self) -> None:
        if os.getpid() != self._process:
            raise Error("a connection does not survive a fork: make a new one in this process")
        if self._is_stopped:
            raise Error("the connection is closed")

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Waits for the outcome. If the wait is interrupted, the work is cancelled."""

        async def start() -> T:
            return await work()

        self.check()
        future = asyncio.run_coroutine_threadsafe(start(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def soon(self, callback: Callable[[], object]) -> None:
        """Does nothing once the loop has stopped."""
        try:
            self._loop.call_soon_threadsafe(callback)
        except RuntimeError:
            if not self._loop.is_closed():
                raise

    def stop_after(self, work: Callable[[], Awaitable[object]]) -> None:
        """Returns at once."""

        async def finish() -> None:
            try:
                await work()
            finally:
                self._is_stopped = True
                self._loop.stop()

        if self.is_running:
            self._last_work = asyncio.run_coroutine_threadsafe(finish(), self._loop)

    def join(self) -> None:
        # Not `Thread.join`, which takes the thread for dead once Ctrl-C has interrupted it.
        if not self.is_current:
            self._has_ended.wait()

    def _serve(self) -> None:
        loop = self._loop
        loop.run_forever()
        while tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=1))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
        self._has_ended.set()
