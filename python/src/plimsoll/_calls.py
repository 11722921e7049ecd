"""Calls: jobs that are sent as requests, and whose replies are their results."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time

from ._connection import Connection
from ._errors import Error, NotFoundError, UnavailableError
from ._fields import message
from ._replies import Json

_DEADLINE = 60.0
# A killed leader never answers, so a call is asked about this often.
_CHECK = 1.0
# Past its deadline a job is stopped, and killed 2 s later. Then its reply has to come back.
_OVERTIME = 8.0
_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}


async def call(connection: Connection, job: Json) -> Json:
    """Sends the job again if its distributor has forgotten it. Cancelling this cancels the job."""
    message(connection, job)
    deadline = _seconds(job.get("deadline", _DEADLINE))
    end = time.monotonic() + deadline

    async def attempt() -> Json:
        left = max(round(end - time.monotonic(), 3), 0.001)
        request = connection.query_once("call", job | {"deadline": left}, left + _OVERTIME)
        reply = asyncio.ensure_future(request)
        try:
            while not (await asyncio.wait([reply], timeout=_CHECK))[0]:
                # A distributor sends the reply before it forgets the call.
                if await _is_forgotten(connection, job["id"]) and not reply.done():
                    raise UnavailableError("the distributor has changed, and forgot the call")
            return reply.result()
        finally:
            reply.cancel()

    try:
        return await connection.persist(attempt, deadline)
    except asyncio.CancelledError:
        # If this fails, the call still ends at its deadline.
        with contextlib.suppress(Error):
            await connection.query_once("job.cancel", {"id": job["id"]})
        raise


async def _is_forgotten(connection: Connection, job: str) -> bool:
    try:
        await connection.query_once("call.get", {"id": job}, _CHECK)
    except (NotFoundError, UnavailableError) as error:
        return isinstance(error, NotFoundError)
    return False


def _seconds(duration: float | str) -> float:
    if not isinstance(duration, str):
        return duration
    part = r"\s*(\d+(?:\.\d+)?)\s*(ms|[smhd]|$)"
    if not re.fullmatch(f"(?:{part})+", duration):
        raise ValueError(f"`deadline` takes seconds, or text such as '90s' or '5m': {duration!r}")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, duration))
