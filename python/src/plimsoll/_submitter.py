"""Storing jobs, many at a time. Each has an id, so sending it again is safe."""

from __future__ import annotations

import asyncio
import itertools
import json
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from nats.aio.msg import Msg

from ._connection import ANSWER, Connection, log
from ._errors import Error, UnavailableError

# Sent and not yet acknowledged: enough to keep a distant server busy.
_WINDOW, _WINDOW_BYTES = 1024, 4 << 20
# Time is counted in ticks, so that a process which was held up does not blame the cluster.
_TICK = 0.25


@dataclass(slots=True)
class Submission:
    payload: bytes
    settle: Callable[[Error | None], None] | None
    """Hears that the job is stored, or why it may not be."""
    resend_at: int | None = None

    def withdraw(self) -> bool:
        """Succeeds if the job has never been sent."""
        if self.resend_at is None:
            self.settle = None
        return self.settle is None


class Submitter:
    """A request of nats-py costs a task and a timer, so acknowledgements have their own inbox."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._subject = f"{connection.namespace}.jobs.submit"
        self._inbox = ""
        self._numbers = itertools.count()
        self._unsent: deque[Submission] = deque()
        self._sent: dict[str, Submission] = {}
        self._sent_bytes = 0
        self._has_work = asyncio.Event()
        self._now = self._heard = 0
        self._has_warned = False

    async def start(self) -> None:
        self._inbox = self._connection.nats.new_inbox()
        await self._connection.subscribe(f"{self._inbox}.*", self._on_reply)
        self._connection.spawn(self._send())
        self._connection.spawn(self._resend())

    def submit(self, payload: bytes, settle: Callable[[Error | None], None]) -> Submission:
        """The payload must fit NATS's `max_payload`."""
        submission = Submission(payload, settle)
        self._unsent.append(submission)
        self._has_work.set()
        return submission

    async def _send(self) -> None:
        nats, unsent, sent = self._connection.nats, self._unsent, self._sent
        while await self._has_work.wait():
            self._has_work.clear()
            while unsent and len(sent) < _WINDOW and self._sent_bytes < _WINDOW_BYTES:
                if not nats.is_connected:
                    break
                submission = unsent.popleft()
                if submission.settle:
                    reply = f"{self._inbox}.{next(self._numbers)}"
                    sent[reply] = submission
                    self._sent_bytes += len(submission.payload)
                    submission.resend_at = self._now + int(ANSWER / _TICK)
                    await self._publish(submission, reply)

    def _publish(self, submission: Submission, reply: str) -> Awaitable[None]:
        nats, headers = self._connection.nats, self._connection.owner_header
        return nats.publish(self._subject, submission.payload, reply, headers)

    async def _on_reply(self, message: Msg) -> None:
        submission = self._sent.get(message.subject)
        if submission is None:
            return
        if not message.data:
            # Nobody listens, as during an election.
            submission.resend_at = self._now
            return
        error = None
        if b'"error"' in message.data:
            cause = json.loads(message.data)["error"]
            if "maximum" in cause["description"]:
                self._wait_for_room(submission)
                return
            if cause.get("code") == 503:
                return
            error = Error(f"NATS refused the job: {cause['description']}")
        self._heard = self._now
        del self._sent[message.subject]
        self._sent_bytes -= len(submission.payload)
        if self._unsent:
            self._has_work.set()
        if submission.settle:
            submission.settle(error)

    def _wait_for_room(self, submission: Submission) -> None:
        self._heard, submission.resend_at = self._now, self._now + 2
        if not self._has_warned:
            self._has_warned = True
            log.warning("plimsoll: the cluster's queue is full, so jobs wait here for room")

    async def _resend(self) -> None:
        connection = self._connection
        while True:
            await asyncio.sleep(_TICK)
            self._now += 1
            if not (self._sent or self._unsent):
                self._heard = self._now
            elif connection.revocation:
                self.give_up(connection.revocation)
            elif (self._now - self._heard) * _TICK > connection.settings.patience:
                self.give_up(connection.silence("the jobs stream"))
            for reply, submission in list(self._sent.items()):
                if connection.nats.is_connected and (submission.resend_at or 0) <= self._now:
                    submission.resend_at = self._now + int(ANSWER / _TICK)
                    await self._publish(submission, reply)
            if self._unsent:
                self._has_work.set()

    def give_up(self, error: Error) -> None:
        unconfirmed = UnavailableError(f"{error}. The job may have been stored")
        failures: list[tuple[Submission, Error]] = [(s, unconfirmed) for s in self._sent.values()]
        failures += [(submission, error) for submission in self._unsent]
        self._sent.clear()
        self._unsent.clear()
        self._sent_bytes = 0
        for submission, cause in failures:
            if submission.settle:
                submission.settle(cause)
