"""Following an event stream: each event once and in order, through any outage.

Events are read by sequence, which needs no consumer. A plain subscription only says when to look.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncGenerator

from nats.aio.msg import Msg

from ._connection import FIRST_PAUSE, Connection
from ._errors import UnavailableError
from ._replies import Event, event_info

_LONGEST_PAUSE = 1.0


async def events(connection: Connection, about: str, replay: bool) -> AsyncGenerator[Event, None]:
    """Where the events begin is settled before this returns."""
    stream = connection.store_name(f"{about.upper()}_EVENTS")
    after = 0 if replay else await _last(connection, stream)
    return _follow(connection, stream, f"{connection.namespace}.events.{about}.>", after)


async def _last(connection: Connection, stream: str) -> int:
    return int((await connection.jetstream("STREAM.INFO", stream))["state"]["last_seq"])


async def _follow(
    connection: Connection, stream: str, subject: str, after: int
) -> AsyncGenerator[Event, None]:
    heard, pause = asyncio.Event(), FIRST_PAUSE

    async def hear(_: Msg) -> None:
        heard.set()

    subscription = await connection.subscribe(subject, hear)
    try:
        while True:
            heard.clear()
            query, found = {"seq": after + 1, "next_by_subj": subject}, {}
            with contextlib.suppress(UnavailableError):
                found = await connection.jetstream("STREAM.MSG.GET", stream, query)
                # A stream that was deleted and made again counts from 1.
                is_quiet = not found and pause == _LONGEST_PAUSE
                if is_quiet and await _last(connection, stream) < after:
                    after = 0
            if found:
                after, pause = found["message"]["seq"], FIRST_PAUSE
                if event := _read(found["message"].get("data", "")):
                    yield event
                continue
            # An event is heard just before the stream has it, so look again soon.
            try:
                await asyncio.wait_for(heard.wait(), pause)
                pause = FIRST_PAUSE
            except asyncio.TimeoutError:
                pause = min(2 * pause, _LONGEST_PAUSE)
    finally:
        if not connection.nats.is_closed:
            await subscription.unsubscribe()


def _read(data: str) -> Event | None:
    """None for a message that is no event."""
    try:
        return event_info(json.loads(base64.b64decode(data)))
    except (ValueError, KeyError, TypeError):
        return None
