"""Reading a job's whole output."""

from __future__ import annotations

from collections.abc import AsyncGenerator

from ._connection import ANSWER, Connection, interpret
from ._errors import Error
from ._replies import Json, bytes_of

# How long one request waits for more. A request that died with its leader costs as much.
_FOLLOW = 2.0


class IncompleteError(Error):
    """Some of the output was not kept."""


async def follow(connection: Connection, job: str, stream: str) -> AsyncGenerator[bytes, None]:
    """Each piece as it is written. What a later attempt writes again is not given twice."""
    request: Json = {"id": job, "stream": stream, "offset": 0, "timeout": _FOLLOW, "raw": True}

    async def ask() -> tuple[Json, bytes]:
        head, _, data = (await connection.ask("job.logs", request, _FOLLOW + ANSWER)).partition(
            b"\n"
        )
        return interpret(head), data

    given = 0
    while True:
        piece, data = await connection.persist(ask)
        if piece["offset"] > given:
            raise IncompleteError(f"the {stream} of job {job} has made way for newer output")
        if new := data[given - piece["offset"] :]:
            given += len(new)
            yield new
        if piece.get("end") and piece.get("missing"):
            advice = "the distributor's --max-log-size and --logs-size set the limits"
            lost = f"the last {piece['missing']:,} bytes of the {stream} of job {job}"
            raise IncompleteError(f"{lost} were not kept: {advice}")
        if piece.get("end"):
            return
        request |= {"offset": piece["next"], "log": piece.get("log")}


async def whole_stdout(connection: Connection, job: Json) -> bytes:
    """Of a job that has ended."""
    if not job.get("stdout", {}).get("truncated"):
        return bytes_of(job.get("stdout"))
    data = b"".join([piece async for piece in follow(connection, job["id"], "stdout")])
    if len(data) != job["stdout"]["bytes"]:
        raise IncompleteError(f"the stdout of job {job['id']} has made way for newer output")
    return data
