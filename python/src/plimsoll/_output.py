"""Reading a job's whole output."""

from __future__ import annotations

import zlib
from collections.abc import AsyncGenerator

from ._connection import ANSWER, Connection, interpret, log
from ._errors import Error
from ._replies import Json, bytes_of

# How long one request waits for more. A request that died with its leader costs as much.
_FOLLOW = 2.0


class IncompleteError(Error):
    """Some of the output was not kept."""


async def follow(connection: Connection, job: str, stream: str) -> AsyncGenerator[bytes, None]:
    """Each piece as it is written. A later attempt is given from its start only if it differs."""
    request: Json = {"id": job, "stream": stream, "offset": 0, "timeout": _FOLLOW, "raw": True}

    async def ask() -> tuple[Json, bytes]:
        reply = await connection.ask("job.logs", request, _FOLLOW + ANSWER)
        head, _, data = reply.partition(b"\n")
        return interpret(head), data

    given = given_sum = repeated_sum = 0
    while True:
        piece, data = await connection.persist(ask)
        offset, is_last = piece["offset"], piece.get("end")
        if offset > request["offset"]:
            raise IncompleteError(f"the {stream} of job {job} has made way for newer output")
        request |= {"offset": piece["next"], "log": piece.get("log")}
        if offset < given:
            repeated, data = data[: given - offset], data[given - offset :]
            repeated_sum = zlib.crc32(repeated, repeated_sum if offset else 0)
            if (piece["next"] >= given or is_last) and repeated_sum != given_sum:
                log.warning("plimsoll: job %s ran again, and its %s begins anew", job, stream)
                request["offset"] = given = given_sum = 0
                continue
        if data:
            given, given_sum = given + len(data), zlib.crc32(data, given_sum)
            yield data
        if is_last and piece.get("missing"):
            advice = "the distributor's --max-log-size and --logs-size set the limits"
            lost = f"the last {piece['missing']:,} bytes of the {stream} of job {job}"
            raise IncompleteError(f"{lost} were not kept: {advice}")
        if is_last:
            return


async def whole_stdout(connection: Connection, job: Json) -> bytes:
    """Of a job that has ended."""
    if not job.get("stdout", {}).get("truncated"):
        return bytes_of(job.get("stdout"))
    data = b"".join([piece async for piece in follow(connection, job["id"], "stdout")])
    if len(data) != job["stdout"]["bytes"]:
        raise IncompleteError(f"the stdout of job {job['id']} has made way for newer output")
    return data
