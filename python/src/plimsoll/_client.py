"""The client for programs that do not use asyncio. It runs an `AsyncClient` in a thread."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ._async_client import AsyncClient, checked
from ._fields import Command, HasId, JobFields
from ._loop import LoopThread
from ._replies import Event, JobInfo, Kind, Node
from ._settings import Options, StrPath

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Job:
    """A job that is stored. It goes on whatever becomes of this program."""

    id: str
    _client: Client = dataclasses.field(repr=False, compare=False)

    def result(self, timeout: float | None = None) -> JobInfo:
        """Waits for it, and raises `JobError` unless it succeeded."""
        return checked(self._client.wait(self, timeout))

    def cancel(self) -> JobInfo:
        return self._client.cancel(self)


class Client:
    """Runs programs on the cluster. Any number of threads may share one.

    Keywords are named as the command line's flags, and default to the same variables and context.
    `patience` is how many seconds a request keeps trying while nobody answers.
    """

    def __init__(self, server: str | None = None, **options: Unpack[Options]) -> None:
        self._core = AsyncClient(server, **options)
        self._loop = LoopThread()
        self._close = weakref.finalize(self, self._loop.stop_after, self._core.close)
        self._close.atexit = False
        try:
            self._loop.run(self._core.connect)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Jobs go on."""
        if self._loop.is_running:
            self._close()
            self._loop.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, command: Command, **fields: Unpack[JobFields]) -> Job:
        """Returns once the job is stored. A list is run directly, and a string by `sh -c`."""
        return Job(self._loop.run(lambda: self._core.submit(command, **fields)).id, self)

    def submit_all(self, jobs: Iterable[Mapping[str, Any]]) -> list[Job]:
        """As `submit`, for many jobs at a time. Each is a mapping of `command` and other fields."""
        # Read in this thread, since a generator may use this client.
        listed = list(jobs)
        return [Job(job.id, self) for job in self._loop.run(lambda: self._core.submit_all(listed))]

    def call(self, command: Command, **fields: Unpack[JobFields]) -> JobInfo:
        """Runs an urgent job that leaves no record, and raises `JobError` unless it succeeded."""
        return self._loop.run(lambda: self._core.call(command, **fields))

    def get(self, job: str | HasId) -> JobInfo:
        """Where a job stands now."""
        return self._loop.run(lambda: self._core.get(job))

    def wait(self, job: str | HasId, timeout: float | None = None) -> JobInfo:
        """The job once it has ended, well or badly, with its whole stdout."""
        return self._loop.run(lambda: self._core.wait(job, timeout))

    def as_completed(
        self, jobs: Iterable[str | HasId], timeout: float | None = None
    ) -> Generator[JobInfo, None, None]:
        """As `wait`, for each job as it ends."""
        return self._each(self._core.as_completed(list(jobs), timeout))

    def cancel(self, job: str | HasId) -> JobInfo:
        """A job that has already ended keeps its outcome."""
        return self._loop.run(lambda: self._core.cancel(job))

    def output(
        self, job: str | HasId, stream: Literal["stdout", "stderr"] = "stdout"
    ) -> Generator[bytes, None, None]:
        """All that a job writes, in pieces as it comes, until the job ends."""
        return self._each(self._core.output(job, stream))

    def jobs(
        self, *, batch: str | None = None, kind: str | None = None, state: str | None = None
    ) -> Generator[JobInfo, None, None]:
        """Jobs without their output: the newest first, or a batch's in its own order."""
        return self._each(self._core.jobs(batch=batch, kind=kind, state=state))

    def wait_batch(self, batch: str, timeout: float | None = None) -> list[JobInfo]:
        """A batch's jobs in its order and without their output, once all have ended."""
        return self._loop.run(lambda: self._core.wait_batch(batch, timeout))

    def cancel_batch(self, batch: str) -> int:
        """Cancels a batch's unfinished jobs, and counts them."""
        return self._loop.run(lambda: self._core.cancel_batch(batch))

    def upload(self, source: StrPath | bytes) -> str:
        """Stores a file, or bytes. Returns the object's name, for the `inputs` of many jobs."""
        return self._loop.run(lambda: self._core.upload(source))

    def read(self, name: str) -> bytes:
        """The contents of a stored object, such as one of a job's `outputs`."""
        return self._loop.run(lambda: self._core.read(name))

    def download(self, name: str, path: StrPath) -> None:
        """As `read`, into a file, which appears whole or not at all."""
        self._loop.run(lambda: self._core.download(name, path))

    def remove(self, name: str) -> None:
        """Frees a stored object's room before it expires. A job that still needs it will fail."""
        self._loop.run(lambda: self._core.remove(name))

    def nodes(self) -> list[Node]:
        """The nodes that are present, with their measured load."""
        return self._loop.run(self._core.nodes)

    def kinds(self) -> list[Kind]:
        """What has been learned of each kind."""
        return self._loop.run(self._core.kinds)

    def events(
        self, about: Literal["job", "node"] = "job", *, replay: bool = False
    ) -> Generator[Event, None, None]:
        """Events from now on, each once and in order. `replay` begins with the oldest."""
        return self._each(self._loop.run(lambda: self._core.events(about, replay=replay)))

    def _each(self, items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        """The event loop closes `items` once it is dropped."""
        while (item := self._loop.run(lambda: anext(items, None))) is not None:
            yield item
