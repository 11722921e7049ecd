"""The client for programs that use asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import os
import secrets
import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import _calls, _events, _output
from ._connection import ANSWER, Connection
from ._errors import Error, JobError, NotFoundError
from ._fields import Command, HasId, JobFields, id_of, message
from ._replies import Event, JobInfo, Json, Kind, Node, has_ended, job_info, kind_info, node_info
from ._settings import Options, StrPath, resolve
from ._store import CONTENT_NAMED, Store
from ._submitter import Submitter
from ._uploads import Uploads
from ._waiter import Waiter

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# The first list in a while makes the distributor read a week of results.
_READING = 120.0
_PAGE = 1000
# Jobs cancelled by one request, and how long a slow store may take over them.
_CANCELS, _CANCEL_ANSWER = 2000, 10.0
# Jobs of one `submit_all` that may be in memory and not yet stored.
_UNCONFIRMED = 4096
_BEHIND_PAUSE = 0.25


@dataclasses.dataclass(frozen=True)
class AsyncJob:
    """A job that is stored. It goes on whatever becomes of this program."""

    id: str
    _client: AsyncClient = dataclasses.field(repr=False, compare=False)

    async def result(self, timeout: float | None = None) -> JobInfo:
        """Waits for it, and raises `JobError` unless it succeeded."""
        return checked(await self._client.wait(self, timeout))

    async def cancel(self) -> JobInfo:
        return await self._client.cancel(self)


class AsyncClient:
    """Runs programs on the cluster. Use it in `async with`, or call `connect` and `close`.

    Keywords are named as the command line's flags, and default to the same variables and context.
    `patience` is how many seconds a request keeps trying while nobody answers.
    """

    def __init__(self, server: str | None = None, **options: Unpack[Options]) -> None:
        self._link = Connection(resolve({"server": server, **options}))
        self._store = Store(self._link)
        self._waiter = Waiter(self._link)
        self._submitter = Submitter(self._link)
        self._has_connected = False

    async def connect(self) -> Self:
        if not self._has_connected:
            await self._link.open()
            self._has_connected = True
            await self._submitter.start()
        return self

    async def close(self) -> None:
        """Jobs go on."""
        if self._has_connected:
            closed = Error("the client was closed")
            self._submitter.give_up(closed)
            self._waiter.give_up(closed)
            await self._link.close()

    async def __aenter__(self) -> Self:
        return await self.connect()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def submit(self, command: Command, **fields: Unpack[JobFields]) -> AsyncJob:
        """Returns once the job is stored. A list is run directly, and a string by `sh -c`."""
        return (await self.submit_all([{"command": command, **fields}]))[0]

    async def submit_all(self, jobs: Iterable[Mapping[str, Any]]) -> list[AsyncJob]:
        """As `submit`, for many jobs at a time. Each is a mapping of `command` and other fields."""
        self._link.check_open()
        uploads, submitted = Uploads(self._link, self._store), []
        settled: asyncio.Queue[Error | None] = asyncio.Queue()
        unconfirmed = 0

        async def confirm(all_but: int) -> None:
            nonlocal unconfirmed
            while unconfirmed > all_but:
                unconfirmed -= 1
                if error := await settled.get():
                    raise error

        for keywords in jobs:
            job = await uploads.job(keywords)
            payload = message(self._link, job)
            # A job that is sent again loses its place, which matters to one with a dependency.
            await confirm(0 if job.get("after") or "after_batch" in job else _UNCONFIRMED)
            self._submitter.submit(payload, settled.put_nowait)
            unconfirmed += 1
            submitted.append(AsyncJob(job["id"], self))
            if "after_batch" in job:
                await confirm(0)
        await confirm(0)
        return submitted

    async def call(self, command: Command, **fields: Unpack[JobFields]) -> JobInfo:
        """Runs an urgent job that leaves no record, and raises `JobError` unless it succeeded."""
        job = await Uploads(self._link, self._store).job({"command": command, **fields})
        info = job_info(await _calls.call(self._link, job))
        if "stdout" in info.outputs and "stdout" not in job.get("outputs", ()):
            outputs = dict(info.outputs)
            stored = outputs.pop("stdout")
            data = await self._store.get(stored)
            await self._store.remove(stored)
            info = dataclasses.replace(info, stdout_bytes=data, truncated=False, outputs=outputs)
        return checked(info)

    async def get(self, job: str | HasId) -> JobInfo:
        """Where a job stands now."""
        return job_info(await self._link.query("job.get", {"id": id_of(job)}))

    async def wait(self, job: str | HasId, timeout: float | None = None) -> JobInfo:
        """The job once it has ended, well or badly, with its whole stdout."""
        async with contextlib.aclosing(self.as_completed([job], timeout)) as ended:
            return await anext(ended)

    async def as_completed(
        self, jobs: Iterable[str | HasId], timeout: float | None = None
    ) -> AsyncGenerator[JobInfo, None]:
        """As `wait`, for each job as it ends."""
        names = dict.fromkeys(map(id_of, jobs))
        end = None if timeout is None else time.monotonic() + timeout
        ended: asyncio.Queue[Json | Exception] = asyncio.Queue()
        await self._waiter.start()
        for name in names:
            self._waiter.watch(name, ended.put_nowait)
        try:
            for count in range(len(names), 0, -1):
                left = None if end is None or not ended.empty() else end - time.monotonic()
                try:
                    job = await asyncio.wait_for(ended.get(), left)
                except asyncio.TimeoutError:
                    late = f"{count} of {len(names)} jobs have not ended after {timeout} s"
                    raise TimeoutError(late) from None
                if isinstance(job, Exception):
                    raise job
                yield await self._with_whole_stdout(job)
        finally:
            for name in names:
                self._waiter.forget(name, ended.put_nowait)

    async def cancel(self, job: str | HasId) -> JobInfo:
        """A job that has already ended keeps its outcome."""
        return job_info(await self._link.query("job.cancel", {"id": id_of(job)}))

    def output(
        self, job: str | HasId, stream: Literal["stdout", "stderr"] = "stdout"
    ) -> AsyncGenerator[bytes, None]:
        """All that a job writes, in pieces as it comes, until the job ends."""
        return _output.follow(self._link, id_of(job), stream)

    async def jobs(
        self, *, batch: str | None = None, kind: str | None = None, state: str | None = None
    ) -> AsyncGenerator[JobInfo, None]:
        """Jobs without their output: the newest first, or a batch's in its own order."""
        async for page in self._pages({"batch": batch, "kind": kind, "state": state}):
            for job in page["jobs"]:
                yield job_info(job)

    async def wait_batch(self, batch: str, timeout: float | None = None) -> list[JobInfo]:
        """A batch's jobs in its order and without their output, once all have ended."""
        end = None if timeout is None else time.monotonic() + timeout
        while True:
            pages = [page async for page in self._pages({"batch": batch})]
            if failures := pages[0].get("forgotten_failures"):
                lost = f"{failures} jobs of the batch {batch!r} did not succeed"
                raise NotFoundError(f"{lost}, and are no longer remembered: use a new batch")
            jobs = [job for page in pages for job in page["jobs"]]
            if not jobs:
                raise NotFoundError(f"no batch is named {batch!r}, or it is no longer remembered")
            unfinished = [job["id"] for job in jobs if not has_ended(job)]
            if not unfinished:
                return [job_info(job) for job in jobs]
            left = None if end is None else max(0, round(end - time.monotonic(), 3))
            async for _ in self.as_completed(unfinished, left):
                pass

    async def cancel_batch(self, batch: str) -> int:
        """Cancels a batch's unfinished jobs, and counts them."""
        request, total = {"batch": batch, "limit": _CANCELS}, 0
        while True:
            count: int = (await self._link.query("job.cancel", request, _CANCEL_ANSWER))["count"]
            total += count
            if count < _CANCELS:
                return total

    async def upload(self, source: StrPath | bytes) -> str:
        """Stores a file, or bytes. Returns the object's name, for the `inputs` of many jobs."""
        return await Uploads(self._link, self._store).upload(source)

    async def read(self, name: str) -> bytes:
        """The contents of a stored object, such as one of a job's `outputs`."""
        return await self._store.get(name)

    async def download(self, name: str, path: StrPath) -> None:
        """As `read`, into a file, which appears whole or not at all."""
        chunks, executable = await self._store.open(name)
        target = Path(path)
        partial = target.with_name(f".plimsoll-{secrets.token_hex(8)}")
        target.parent.mkdir(parents=True, exist_ok=True)
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666
        try:
            with os.fdopen(os.open(partial, flags, mode), "wb") as file:
                async for chunk in chunks:
                    file.write(chunk)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    async def remove(self, name: str) -> None:
        """Frees a stored object's room before it expires. A job that still needs it will fail."""
        if name.startswith(CONTENT_NAMED):
            raise ValueError(f"{name} may be another client's too, so it is left to expire")
        await self._store.remove(name)

    async def nodes(self) -> list[Node]:
        """The nodes that are present, with their measured load."""
        return [node_info(node) for node in (await self._link.query("nodes", {}))["nodes"]]

    async def kinds(self) -> list[Kind]:
        """What has been learned of each kind."""
        kinds: list[Kind] = []
        request: Json = {}
        while True:
            page = await self._link.query("kinds", request)
            kinds += map(kind_info, page["kinds"])
            if not page.get("cursor"):
                return kinds
            request["cursor"] = page["cursor"]

    async def events(
        self, about: Literal["job", "node"] = "job", *, replay: bool = False
    ) -> AsyncGenerator[Event, None]:
        """Events from now on, each once and in order. `replay` begins with the oldest."""
        if about not in ("job", "node"):
            raise ValueError(f"events are about 'job' or 'node', not {about!r}")
        return await _events.events(self._link, about, replay)

    async def _pages(self, filters: Json) -> AsyncGenerator[Json, None]:
        request = filters | {"limit": _PAGE}
        await self._link.query("status", {})
        while True:
            page = await self._link.query("jobs.list", request, 2 * ANSWER, _READING)
            # Some of the batch's jobs may have yet to enter the queue.
            if page.get("behind") and filters.get("batch"):
                await asyncio.sleep(_BEHIND_PAUSE)
                continue
            yield page
            if not page.get("cursor"):
                return
            request["cursor"] = page["cursor"]

    async def _with_whole_stdout(self, job: Json) -> JobInfo:
        info = job_info(job)
        if info.truncated:
            with contextlib.suppress(_output.IncompleteError, NotFoundError):
                data = await _output.whole_stdout(self._link, job)
                return dataclasses.replace(info, stdout_bytes=data, truncated=False)
        return info


def checked(job: JobInfo) -> JobInfo:
    if job.state != "succeeded":
        raise JobError(job)
    return job
