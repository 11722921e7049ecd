"""Waiting for many jobs: listen for their events, and ask only about what may have been missed."""

from __future__ import annotations

import asyncio
import itertools
import json
from collections import deque
from collections.abc import Callable

from nats.aio.msg import Msg

from ._connection import Connection, log
from ._errors import Error, UnavailableError
from ._replies import Json, has_ended

Listener = Callable[[Json | Exception], None]

# Queries in flight, so that one waiter never crowds the distributor.
_ASKING = 32
# An event can be lost unnoticed, so each tick checks this many jobs, in turn.
_SPOT_CHECKS, _TICK = 16, 1.0
# If one spot check finds this many ended jobs, events were lost, so every job is asked about.
_MISSES = 4
# After so many ticks without an outcome, the user is told of a wait that may never end.
_TICKS_TO_WARN = 5
_HOPELESS = ("no_nodes", "no_labels", "none_suits")


class Waiter:
    """Outlasts any outage, at a cost of about one message for each job."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._listeners: dict[str, list[Listener]] = {}
        self._unstored: set[str] = set()
        self._to_ask: deque[str] = deque()
        self._round: deque[str] = deque()
        self._askers = self._misses = self._quiet_ticks = 0
        self._warnings: set[str] = set()
        self._is_started = False

    async def start(self) -> None:
        """Listening brings every result in the cluster, so it begins only when it is needed."""
        self._connection.check_open()
        if not self._is_started:
            self._is_started = True
            jobs = f"{self._connection.namespace}.events.job.*"
            await self._connection.subscribe(f"{jobs}.finished", self._on_finished)
            await self._connection.subscribe(f"{jobs}.rejected", self._on_rejected)
            self._connection.spawn(self._check())

    def watch(self, job: str, listener: Listener) -> None:
        """Adds a job, which may have ended long ago."""
        self._listeners.setdefault(job, []).append(listener)
        self._to_ask.append(job)
        self._ask_more()

    def expect(self, job: str, listener: Listener) -> None:
        """Adds a job that is about to be submitted. It is not asked about until it is `stored`."""
        self._listeners[job] = [listener]
        self._unstored.add(job)

    def stored(self, job: str) -> None:
        self._unstored.discard(job)

    def forget(self, job: str, listener: Listener) -> None:
        listeners = self._listeners.get(job, [])
        if listener in listeners:
            listeners.remove(listener)
        if not listeners:
            self._listeners.pop(job, None)
            self._unstored.discard(job)

    def give_up(self, error: Error) -> None:
        for job in list(self._listeners):
            self._settle(job, error)

    def _settle(self, job: str, outcome: Json | Exception) -> None:
        self._quiet_ticks = 0
        for listener in self._listeners.pop(job, ()):
            listener(outcome)

    async def _on_finished(self, message: Msg) -> None:
        job = message.subject.rsplit(".", 2)[1]
        if job in self._listeners:
            self._settle(job, json.loads(message.data.decode()))

    async def _on_rejected(self, message: Msg) -> None:
        # It may be of another message under the same id: ask.
        job = message.subject.rsplit(".", 2)[1]
        if job in self._listeners:
            self._to_ask.append(job)
            self._ask_more()

    def _ask_more(self) -> None:
        while self._askers < min(_ASKING, len(self._to_ask)):
            self._askers += 1
            self._connection.spawn(self._ask())

    async def _ask(self) -> None:
        while self._to_ask:
            job = self._to_ask.popleft()
            if job not in self._listeners:
                continue
            try:
                reply = await self._connection.query("job.get", {"id": job})
            except UnavailableError as error:
                self._warn(f"still waiting: {error}")
                self._to_ask.append(job)
                await asyncio.sleep(_TICK)
            except (Error, ValueError) as error:
                self._settle(job, error)
            else:
                self._answered(job, reply)
        self._askers -= 1

    def _answered(self, job: str, reply: Json) -> None:
        if has_ended(reply):
            self._misses += job in self._listeners
            self._settle(job, reply)
        elif reply.get("reason") in _HOPELESS and self._quiet_ticks >= _TICKS_TO_WARN:
            self._warn(f"a job is waiting: {reply['waiting']}")

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            log.warning("plimsoll: %s", text)

    async def _check(self) -> None:
        gaps = self._connection.gaps
        while True:
            await asyncio.sleep(_TICK)
            self._quiet_ticks = self._quiet_ticks + 1 if self._listeners else 0
            if self._askers:
                continue
            if gaps != self._connection.gaps or self._misses >= _MISSES:
                gaps = self._connection.gaps
                due = list(self._listeners)
            else:
                due = list(self._spot_checks())
            self._misses = 0
            self._to_ask.extend(job for job in due if job not in self._unstored)
            self._ask_more()

    def _spot_checks(self) -> set[str]:
        """The oldest, which are the likeliest to have ended, and the others in turn."""
        due = set(itertools.islice(self._listeners, _SPOT_CHECKS // 2))
        if not self._round:
            self._round.extend(self._listeners)
        while self._round and len(due) < _SPOT_CHECKS:
            if (job := self._round.popleft()) in self._listeners:
                due.add(job)
        return due
