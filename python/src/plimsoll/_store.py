"""The object store of jobs' files.

nats-py reads an object through a consumer, which the `client` role may not create, and cannot
resume a write. So the few steps are taken here, one message at a time.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import hashlib
import io
import json
import os
import re
import secrets
import time
from collections.abc import AsyncIterator
from datetime import datetime, timezone
from typing import IO

from ._connection import ANSWER, FORBIDDEN, OVER_SHARE, BusyError, Connection, encode
from ._errors import Error, NotFoundError, UnavailableError
from ._replies import Json

CONTENT_NAMED = "sha256/"

_CHUNK = 256 << 10
# NATS answers nothing else of JetStream's during a purge, and a large one takes seconds.
_PURGE_SLICE = 512
_CONFIG_SECONDS = 10
_CONFLICTS = (10071, 10164)


class Store:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._bucket = connection.store_name("FILES")
        self._stream = f"OBJ_{self._bucket}"
        self._config: Json = {}
        self._config_expires = 0.0

    async def room(self) -> float:
        """The size of the whole store."""
        size: int = (await self._limits())["max_bytes"]
        return size if size > 0 else float("inf")

    async def put(self, source: IO[bytes], executable: bool = False) -> str:
        """Stores a file under a new name."""
        async with self._upload(source, executable) as info:
            # A job's fingerprint counts a file by this ending, and not by its random name.
            checksum = info["digest"].removeprefix("SHA-256=")[:22]
            name = f"in/{info['nuid']}={checksum}{'x' if executable else ''}"
            await self._seal(info | {"name": name})
        return name

    async def share(self, source: IO[bytes], name: str, executable: bool = False) -> None:
        """Stores a file under its `content_name`, or renews it if it is there."""
        found = await self._describe(name)
        if found is None:
            source.seek(0)
            async with self._upload(source, executable) as info:
                if info["digest"] != _digest(bytes.fromhex(name.removeprefix(CONTENT_NAMED)[:64])):
                    raise Error(f"{source.name} changed while it was in use")
                found = await self._describe(name)
                if found is None:
                    await self._seal(info | {"name": name})
                    return
            await self._purge(self._chunks_of(info))
        # A full store cannot renew it, but still has it.
        with contextlib.suppress(BusyError):
            await self._seal(found)

    async def open(self, name: str) -> tuple[AsyncIterator[bytes], bool]:
        """A file's chunks, which end only if they match its checksum, and whether it may be run."""
        info = await self._describe(name)
        if info is None:
            raise _gone(name)
        mode = (info.get("metadata") or {}).get("mode", "")
        return self._read(info), bool(re.fullmatch(r"[0-7]*[1357][0-7]{2}", mode))

    async def has(self, name: str) -> bool:
        return await self._describe(name) is not None

    async def get(self, name: str) -> bytes:
        chunks, _ = await self.open(name)
        return b"".join([chunk async for chunk in chunks])

    async def remove(self, name: str) -> None:
        """Purges it, which works in a full store and leaves no marker."""
        if info := await self._describe(name):
            await self._purge(self._description_of(name))
            await self._purge(self._chunks_of(info), info.get("chunks", 0))

    @contextlib.asynccontextmanager
    async def _upload(self, source: IO[bytes], executable: bool) -> AsyncIterator[Json]:
        """Stores the chunks, and takes them back unless the block ends well."""
        limits = await self._limits()
        if source.seekable():
            start = source.tell()
            _check_size(source.seek(0, io.SEEK_END) - start, limits)
            source.seek(start)
        info: Json = {"nuid": secrets.token_hex(16), "size": 0, "chunks": 0}
        info["metadata"] = {"mode": "755"} if executable else {}
        subject, digest, after = self._chunks_of(info), hashlib.sha256(), 0
        try:
            while chunk := source.read(self._connection.fit(_CHUNK)):
                info["size"] += len(chunk)
                info["chunks"] += 1
                _check_size(info["size"], limits)
                digest.update(chunk)
                after = await self._append(subject, chunk, after)
            yield info | {"digest": _digest(digest.digest())}
        except BaseException:
            # Should this fail too, the chunks expire by themselves.
            with contextlib.suppress(Error, asyncio.TimeoutError):
                await asyncio.wait_for(self._purge(subject), ANSWER)
            raise

    async def _append(self, subject: str, chunk: bytes, after: int) -> int:
        async def attempt() -> int:
            headers = {"Nats-Expected-Last-Subject-Sequence": str(after)}
            if seq := await self._write(subject, chunk, headers):
                return seq
            # Nobody else writes to this subject, so a later message is our own earlier try.
            last: int = (await self._message({"last_by_subj": subject})).get("seq", 0)
            if last <= after:
                raise UnavailableError(f"{self._bucket} has lost part of an upload")
            return last

        return await self._connection.persist(attempt)

    async def _seal(self, info: Json) -> None:
        now = datetime.now(timezone.utc).isoformat().replace("+00:00", "Z")
        payload = encode(info | {"bucket": self._bucket, "mtime": now})
        subject, headers = self._description_of(info["name"]), {"Nats-Rollup": "sub"}
        await self._connection.persist(lambda: self._write(subject, payload, headers))

    async def _write(self, subject: str, payload: bytes, headers: dict[str, str]) -> int | None:
        """The message's sequence, or None if another write came first."""
        answer = await self._connection.request(self._bucket, subject, payload, headers=headers)
        reply = json.loads(answer.data)
        if "error" not in reply:
            return int(reply["seq"])
        if reply["error"].get("err_code") in _CONFLICTS:
            return None
        cause = reply["error"].get("description", "")
        if kind := {FORBIDDEN: Error, OVER_SHARE: BusyError}.get(reply["error"].get("code")):
            raise kind(cause)
        if re.search("maximum bytes|maximum messages|resource", cause):
            advice = "free room with `plimsoll fetch --remove`, or raise --files-size"
            raise BusyError(f"{self._bucket} is full: {advice}")
        raise UnavailableError(f"{self._bucket}: {cause}")

    async def _read(self, info: Json) -> AsyncIterator[bytes]:
        digest, received, seq = hashlib.sha256(), 0, 0
        while received < info["size"]:
            chunk, seq = await self._chunk(info, seq + 1)
            received += len(chunk)
            digest.update(chunk)
            yield chunk
        # Some clients store no digest, and some leave out the padding.
        stored = (info.get("digest") or "").rstrip("=")
        if received != info["size"] or stored not in ("", _digest(digest.digest()).rstrip("=")):
            raise Error(f"the object {info['name']!r} does not match its checksum")

    async def _chunk(self, info: Json, seq: int) -> tuple[bytes, int]:
        query = {"seq": seq, "next_by_subj": self._chunks_of(info)}
        # A direct get spares the JSON. But any replica answers it, so a miss proves nothing.
        direct = f"{self._connection.settings.api_prefix}.DIRECT.GET.{self._stream}"
        with contextlib.suppress(UnavailableError):
            reply = await self._connection.request(self._bucket, direct, encode(query))
            if reply.headers and "Nats-Sequence" in reply.headers:
                return reply.data, int(reply.headers["Nats-Sequence"])
        found = await self._message(query)
        if not found:
            raise _gone(info["name"])
        return base64.b64decode(found["data"]), found["seq"]

    async def _describe(self, name: str) -> Json | None:
        found = await self._message({"last_by_subj": self._description_of(name)}) if name else {}
        info: Json = json.loads(base64.b64decode(found["data"])) if "data" in found else {}
        # The nuid goes into subjects that are read and purged, so it must be one plain token.
        is_sound = re.fullmatch(r"[\w-]{1,64}", info.get("nuid", ""))
        return {"size": 0} | info if is_sound and not info.get("deleted") else None

    async def _message(self, query: Json) -> Json:
        reply = await self._connection.jetstream("STREAM.MSG.GET", self._stream, query)
        message: Json = reply.get("message", {})
        return message

    async def _purge(self, subject: str, chunks: int = 0) -> None:
        # A user may only purge all, which the distributor then does in slices.
        with contextlib.suppress(Error):
            for keep in range(chunks - _PURGE_SLICE, 0, -_PURGE_SLICE):
                part = {"filter": subject, "keep": keep}
                reply = await self._connection.jetstream("STREAM.PURGE", self._stream, part)
                if not reply.get("purged"):
                    break
        await self._connection.jetstream("STREAM.PURGE", self._stream, {"filter": subject})

    async def _limits(self) -> Json:
        if time.monotonic() >= self._config_expires:
            self._config = (await self._connection.jetstream("STREAM.INFO", self._stream))["config"]
            self._config_expires = time.monotonic() + _CONFIG_SECONDS
        return self._config

    def _chunks_of(self, info: Json) -> str:
        return f"$O.{self._bucket}.C.{info['nuid']}"

    def _description_of(self, name: str) -> str:
        return f"$O.{self._bucket}.M.{base64.urlsafe_b64encode(name.encode()).decode()}"


def content_name(source: IO[bytes]) -> str:
    source.seek(0)
    digest = hashlib.sha256()
    while chunk := source.read(_CHUNK):
        digest.update(chunk)
    return CONTENT_NAMED + digest.hexdigest()


def is_executable(path: str | os.PathLike[str]) -> bool:
    return bool(os.stat(path).st_mode & 0o100)


def _check_size(size: int, limits: Json) -> None:
    """Refuses a file that even an empty store would not take."""
    largest = int(limits.get("metadata", {}).get("plimsoll.max_file_bytes", -1))
    for flag, limit in [("--max-file-size", largest), ("--files-size", limits["max_bytes"])]:
        if 0 <= limit < size:
            advice = f"raise the distributor's {flag}"
            raise ValueError(f"a file is over the limit of {limit:,} bytes: {advice}")


def _digest(sha256: bytes) -> str:
    return f"SHA-256={base64.urlsafe_b64encode(sha256).decode()}"


def _gone(name: str) -> NotFoundError:
    return NotFoundError(f"the store has no object {name!r}: it has expired, or was removed")
