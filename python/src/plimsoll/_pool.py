"""Pickles an Executor's calls in the caller's thread, and hands them over to the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hashlib
import itertools
import math
import pickle
import secrets
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ._connection import Connection
from ._dispatcher import INLINE, Call, Dispatcher
from ._environment import Environment
from ._errors import Error
from ._future import Future
from ._kinds import kind_of
from ._loop import LoopThread
from ._packing import Files, Packer
from ._settings import Settings
from ._snapshot import Snapshot, is_same, snapshot
from ._worker import ATOMS, PROTOCOL

if TYPE_CHECKING:
    from ._worker import Packed

# A smaller function costs less in each job than a job with a file does.
_INLINE_FUNCTION = 8 << 10
_REMEMBERED_FUNCTIONS = 16
_CENSUS_SECONDS = 10


class Function(NamedTuple):
    """A function as it was when it was pickled."""

    kind: str
    digest: bytes
    packed: Packed
    files: Files


class Arguments(NamedTuple):
    packed: Packed
    files: Files


class Pool:
    """Outlives its Executor for as long as it has calls."""

    def __init__(self, settings: Settings, environment: Environment) -> None:
        self._name = f"py-{secrets.token_hex(6)}"
        self._numbers = itertools.count(1)
        self._inbox: deque[Call] = deque()
        self._pauses = 0
        """How often it has been without calls. Workers then look for modules that have changed."""
        self._functions: dict[tuple[int, int], tuple[Snapshot, Function]] = {}
        self._lock = threading.RLock()
        self._is_woken = self._is_closed = False
        self.cpus = 1
        """Of the whole cluster, as last heard."""
        self.loop = LoopThread()
        self._connection = Connection(settings)
        self._dispatcher = Dispatcher(self._connection, environment)
        try:
            self.loop.run(self._start)
        except BaseException:
            self.close()
            raise
        self.inline = self._connection.fit(INLINE)
        self._inline_function = self._connection.fit(_INLINE_FUNCTION)
        self._packer = Packer(self.inline)

    def function(self, function: Callable[..., Any]) -> Function:
        """Pickles it anew, unless it is certain that nothing in it has changed."""
        now = snapshot(function)
        if now is None:
            return self._pickle(function)
        # A pickle also names those submodules of its modules that have been imported.
        key = (id(function), len(sys.modules))
        known = self._functions.get(key)
        if known is None or not is_same(known[0], now):
            if len(self._functions) >= _REMEMBERED_FUNCTIONS:
                self._functions.clear()
            known = self._functions[key] = now, self._pickle(function)
        return known[1]

    def _pickle(self, function: Callable[..., Any]) -> Function:
        files: Files = {}
        packed = self._packer.pack(function, files, self._inline_function, ())
        # Files are named by their contents.
        digest = hashlib.sha256(pickle.dumps(packed)).digest()[:16]
        return Function(kind_of(function), digest, packed, files)

    def arguments(
        self,
        rows: list[tuple[Any, ...]],
        keywords: Mapping[str, Any],
        parts: Iterable[object] = (),
    ) -> Arguments:
        if len(rows) == 1 and not keywords and ATOMS.issuperset(map(type, rows[0])):
            data = pickle.dumps((rows, keywords), PROTOCOL)
            if len(data) <= self.inline:
                return Arguments((data, [], []), {})
        files: Files = {}
        # What all rows share is in the first.
        parts = itertools.chain(parts or rows[0], keywords.values())
        return Arguments(self._packer.pack((rows, keywords), files, self.inline, parts), files)

    def submit(
        self, function: Function, arguments: Arguments, budget: float | None = None
    ) -> Future[Any]:
        """With a `budget` of seconds it is a chunk, whose future gives an `Outcome`."""
        future: Future[Any] = Future(f"{self._name}-{next(self._numbers)}", self._stop)
        self._pauses += not self._inbox and self._dispatcher.is_idle
        work = (function.digest, function.packed, arguments.packed, budget or 0.0)
        request = (self._name, self._pauses, *work)
        files = function.files | arguments.files
        call = Call(self._dispatcher, future, function.kind, request, files, budget is not None)
        with self._lock:
            if self._is_closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self.loop.check()
            self._inbox.append(call)
            # One wake-up serves all the calls that arrive before the loop gets to them.
            if not self._is_woken:
                self.loop.soon(self._take)
                self._is_woken = True
        return future

    def cancel_all(self) -> None:
        with self._lock:
            calls = [*self._dispatcher.calls(), *self._inbox]
        # The newest first, or they would start in the room that the others leave.
        for call in reversed(calls):
            call.future.cancel()

    def close(self) -> None:
        """Takes no more calls. The loop ends once the others have."""

        async def finish() -> None:
            self._take()
            await self._dispatcher.close()

        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._functions.clear()
                self.loop.stop_after(finish)

    def _take(self) -> None:
        with self._lock:
            calls, self._inbox, self._is_woken = self._inbox, deque(), False
            for call in calls:
                self._dispatcher.begin(call)

    def _stop(self, job: str) -> None:
        self.loop.soon(functools.partial(self._dispatcher.cancel, job))

    async def _start(self) -> None:
        await self._dispatcher.start()
        await self._count_cpus()
        self._connection.spawn(self._keep_counting())

    async def _count_cpus(self) -> None:
        with contextlib.suppress(Error):
            nodes = (await self._connection.query_once("nodes", {}, timeout=1))["nodes"]
            self.cpus = max(1, math.ceil(sum(node["cpus"]["total"] for node in nodes)))

    async def _keep_counting(self) -> None:
        while True:
            await asyncio.sleep(_CENSUS_SECONDS)
            await self._count_cpus()
