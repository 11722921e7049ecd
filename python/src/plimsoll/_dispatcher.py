"""Takes each of an Executor's calls from its submit to its future. Runs on the event loop."""

from __future__ import annotations

import asyncio
import binascii
import contextlib
import pickle
import sys
from collections import Counter
from concurrent.futures import InvalidStateError
from typing import TYPE_CHECKING, Any

from . import _outcome
from ._arguments import ArgumentFiles
from ._connection import Connection, encode, log
from ._environment import Environment
from ._errors import Error, JobError, NotFoundError
from ._fields import message
from ._future import Future
from ._output import IncompleteError, whole_stdout
from ._packing import Files
from ._replies import Json, bytes_of, job_info
from ._store import Store
from ._submitter import Submission, Submitter
from ._waiter import Waiter
from ._worker import ARGUMENTS, PROTOCOL, RESULTS

if TYPE_CHECKING:
    from ._worker import Packed

# What a `finished` holds of a job's stdout, and what a job may hold of pickles.
INLINE = 64 << 10
# A job that may leave a file needs a folder, which takes milliseconds. A quicker call than this
# returns even a large result as its stdout, and runs again if that is too large.
_QUICK_SECONDS = 1.0
# So many calls of a kind may leave a file before anything is known of it.
_FIRST_CALLS = 8
# A content-named file stays for an hour.
_RENEWAL = 20 * 60
_CANCELS, _DOWNLOADS = 256, 4


class Call:
    """One job: a function with rows of arguments."""

    __slots__ = (
        "dispatcher",
        "files",
        "future",
        "holds_files",
        "id",
        "is_chunk",
        "is_repeat",
        "is_stored",
        "kind",
        "request",
        "staging",
        "submission",
    )

    def __init__(
        self,
        dispatcher: Dispatcher,
        future: Future[Any],
        kind: str,
        request: tuple[str, int, bytes, Packed, Packed, float],
        files: Files,
        is_chunk: bool,
    ) -> None:
        self.dispatcher, self.future, self.kind = dispatcher, future, kind
        self.request, self.files, self.is_chunk = request, files, is_chunk
        self.id = future.id
        self.staging: asyncio.Task[None] | None = None
        self.submission: Submission | None = None
        self.holds_files = self.is_stored = self.is_repeat = False

    def on_stored(self, error: Error | None) -> None:
        self.dispatcher.stored(self, error)

    def on_ended(self, job: Json | Exception) -> None:
        self.dispatcher.ended(self, job)


class Dispatcher:
    def __init__(self, connection: Connection, environment: Environment) -> None:
        self._connection, self._environment = connection, environment
        self._store = Store(connection)
        self._submitter, self._waiter = Submitter(connection), Waiter(connection)
        self._arguments = ArgumentFiles(self._store)
        self._calls: dict[str, Call] = {}
        """By their futures' ids, until their jobs have ended."""
        self._heads: dict[str, bytes] = {}
        self._is_quick: dict[str, bool] = {}
        self._first_calls: Counter[str] = Counter()
        self._cancels, self._downloads = asyncio.Semaphore(_CANCELS), asyncio.Semaphore(_DOWNLOADS)
        self._is_idle = asyncio.Event()
        self._ended = 0

    async def start(self) -> None:
        await self._connection.open()
        self._inline = self._connection.fit(INLINE)
        # Fields that leave no room for a call are refused here, and not at each call.
        message(self._connection, self._environment.fields | {"stdin": " " * 4 * self._inline})
        await self._submitter.start()
        await self._waiter.start()
        await self._environment.renew(self._store)
        self._connection.spawn(self._keep_renewing())

    async def close(self) -> None:
        """Waits for every job to end, but for cancelled ones only while some do."""
        try:
            while self._calls:
                ended, were_cancelled = self._ended, self._are_all_cancelled()
                self._is_idle.clear()
                with contextlib.suppress(asyncio.TimeoutError):
                    patience = self._connection.settings.patience if were_cancelled else 1
                    await asyncio.wait_for(self._is_idle.wait(), patience)
                if were_cancelled and ended == self._ended:
                    left = f"{len(self._calls)} cancelled jobs, such as {next(iter(self._calls))}"
                    log.warning("plimsoll: the cluster has not confirmed the end of %s", left)
                    return
            with contextlib.suppress(Error):
                await self._arguments.remove_all()
        finally:
            self._environment.close()
            await self._connection.close()

    def begin(self, call: Call) -> None:
        self._calls[call.id] = call
        if call.future.cancelled():
            self._forget(call)
        elif call.files:
            self._stage(call, self._may_leave_file(call.kind))
        else:
            self._submit(call, self._may_leave_file(call.kind), {})

    def cancel(self, name: str) -> None:
        """Follows the cancellation of a future."""
        call = self._calls.get(name)
        if call is None:
            return
        if call.staging:
            call.staging.cancel()
        elif call.is_stored:
            self._connection.spawn(self._cancel_job(call))
        elif call.submission and call.submission.withdraw():
            self._waiter.forget(call.id, call.on_ended)
            self._forget(call)

    @property
    def is_idle(self) -> bool:
        """Any thread may ask."""
        return not self._calls

    def calls(self) -> list[Call]:
        """The oldest first. Any thread may ask."""
        return list(self._calls.copy().values())

    def stored(self, call: Call, error: Error | None) -> None:
        self._waiter.stored(call.id)
        if call.submission is None:
            return
        if error:
            self._waiter.forget(call.id, call.on_ended)
            self._fail(call, error)
            return
        call.is_stored, call.submission = True, None
        if call.future.cancelled():
            self._connection.spawn(self._cancel_job(call))

    def ended(self, call: Call, job: Json | Exception) -> None:
        # The acknowledgement may still be on its way.
        if call.submission:
            call.submission.settle = None
            call.submission = None
            self._waiter.stored(call.id)
        call.is_stored = False
        self._release(call)
        if isinstance(job, Exception):
            self._fail(call, job)
        elif job.get("reason") == "input_failed" and not call.is_repeat:
            self._arguments.doubt(call.files)
            self._repeat(call)
        elif job.get("outputs") or job.get("stdout", {}).get("truncated"):
            self._connection.spawn(self._fetch(call, job))
        else:
            self._deliver(call, job, bytes_of(job.get("stdout")))

    def _are_all_cancelled(self) -> bool:
        return all(call.future.cancelled() for call in self._calls.values())

    def _may_leave_file(self, kind: str) -> bool:
        if kind in self._is_quick:
            return not self._is_quick[kind]
        self._first_calls[kind] += 1
        return self._first_calls[kind] <= _FIRST_CALLS

    def _stage(self, call: Call, may_leave_file: bool) -> None:
        async def upload() -> None:
            if call.is_repeat:
                await self._environment.renew(self._store)
            objects = await self._arguments.hold(call.files)
            call.holds_files, call.staging = True, None
            self._submit(call, may_leave_file, objects)

        def check(task: asyncio.Task[None]) -> None:
            if task.cancelled():
                self._forget(call)
            elif error := task.exception():
                self._fail(call, error)

        call.staging = self._connection.spawn(upload())
        call.staging.add_done_callback(check)

    def _submit(self, call: Call, may_leave_file: bool, objects: dict[str, str]) -> None:
        fields = self._environment.fields
        if objects or may_leave_file:
            inputs = {f"{ARGUMENTS}/{name}": stored for name, stored in objects.items()}
            outputs = [*fields.get("outputs", ()), *([RESULTS] if may_leave_file else ())]
            files = {"inputs": fields.get("inputs", {}) | inputs, "outputs": outputs}
            head = encode({"kind": call.kind} | fields | files)[:-1]
        elif not (head := self._heads.get(call.kind, b"")):
            head = self._heads[call.kind] = encode({"kind": call.kind} | fields)[:-1]
        request = pickle.dumps((*call.request, self._inline if may_leave_file else None), PROTOCOL)
        stdin = binascii.b2a_base64(request, newline=False)
        payload = b'%b,"id":"%b","stdin":"%b"}' % (head, call.id.encode(), stdin)
        self._waiter.expect(call.id, call.on_ended)
        call.submission = self._submitter.submit(payload, call.on_stored)

    def _repeat(self, call: Call) -> None:
        """Runs a call once more, under another id, with its files stored anew."""
        if call.future.cancelled():
            self._forget(call)
        else:
            call.id, call.is_repeat = f"{call.id}-again", True
            self._stage(call, may_leave_file=True)

    async def _fetch(self, call: Call, job: Json) -> None:
        stored = job_info(job).outputs.get(f"{RESULTS}/reply")
        try:
            async with self._downloads:
                if call.future.cancelled():
                    data = b""
                elif stored:
                    data = await self._store.get(stored)
                else:
                    data = await whole_stdout(self._connection, job)
                if stored:
                    with contextlib.suppress(Error):
                        await self._store.remove(stored)
        except IncompleteError as error:
            self._is_quick[call.kind] = False
            if call.is_repeat:
                self._fail(call, error)
            else:
                self._repeat(call)
        except Exception as error:
            self._fail(call, error)
        else:
            self._deliver(call, job, data)

    def _deliver(self, call: Call, job: Json, data: bytes) -> None:
        if not data or job.get("reason") or job["state"] not in ("succeeded", "failed"):
            info = job_info(job)
            self._fail(call, JobError(info, self._environment.advice(info)))
            return
        if job.get("stderr", {}).get("bytes"):
            _echo(job)
        try:
            outcome = _outcome.read(data, job)
        except pickle.UnpicklingError as error:
            self._fail(call, error)
            return
        self._is_quick[call.kind] = outcome.seconds < _QUICK_SECONDS and len(data) <= self._inline
        if outcome.error is not None and not call.is_chunk:
            self._fail(call, outcome.error)
            return
        self._forget(call)
        try:  # noqa: SIM105
            call.future.set_result(outcome if call.is_chunk else outcome.values[0])
        except InvalidStateError:
            pass

    def _fail(self, call: Call, error: BaseException) -> None:
        self._forget(call)
        with contextlib.suppress(InvalidStateError):
            call.future.set_exception(error)

    def _forget(self, call: Call) -> None:
        self._release(call)
        call.submission = call.staging = None
        del self._calls[call.future.id]
        self._ended += 1
        if not self._calls:
            self._is_idle.set()

    def _release(self, call: Call) -> None:
        if call.holds_files:
            call.holds_files = False
            self._arguments.release(call.files)

    async def _cancel_job(self, call: Call) -> None:
        """The job's `finished` follows, as for any other."""
        async with self._cancels:
            if call.is_stored:
                try:
                    await self._connection.query(
                        "job.cancel", {"id": call.id}, patience=float("inf")
                    )
                except NotFoundError:
                    pass
                except Error as error:
                    log.warning("plimsoll: cannot cancel job %s: %s", call.id, error)

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEWAL)
            # A job that finds its input gone has it stored again.
            with contextlib.suppress(Error):
                await self._environment.renew(self._store)


def _echo(job: Json) -> None:
    """Shows what the function printed."""
    text = bytes_of(job["stderr"]).decode(errors="replace")
    if job["stderr"].get("truncated"):
        text += f"\n[the middle is left out: see `plimsoll logs {job['id']}`]\n"
    # A closed or missing stderr is no reason to lose the result.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)
