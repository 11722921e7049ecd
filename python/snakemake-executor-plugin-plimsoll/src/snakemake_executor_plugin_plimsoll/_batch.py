"""One run's jobs on the cluster, each followed to its end by a task of its own."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import math
import secrets
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import plimsoll

from ._guesses import Guesses
from ._needs import Declaration, Needs

T = TypeVar("T")

# How often the nodes are asked for. A job that needs one which has left waits this long.
_NODES_SECONDS = 5.0
# How long Ctrl-C waits for jobs to stop. It is well over their grace.
_CANCEL_SECONDS = 30
# Queries in flight when many jobs are reconsidered at once.
_ASKING = 32
# With these reasons, a queued job has no attempt that might still be writing.
_WAITS_FOR_A_NODE = ("no_nodes", "no_labels", "none_suits", "no_room", "capped")


@dataclass(frozen=True, kw_only=True)
class Request:
    declaration: Declaration
    command: Callable[[int], str]
    """Given the most threads that a rule may have."""
    fields: Mapping[str, Any]
    on_submit: Callable[[str], None]
    """Given the id of each job that is submitted for it."""


class Batch:
    """Its methods are called from Snakemake's threads, and all its state is in one of its own."""

    def __init__(self, workflow: str, warn: Callable[[str], None]) -> None:
        self._run = secrets.token_hex(4)
        self.name = f"{workflow}-{self._run}"
        self._warn = warn
        self._numbers = itertools.count(1)
        self._nodes: list[plimsoll.Node] = []
        self._learned: set[str] = set()
        self._too_large: set[str] = set()
        self._guesses: Guesses[asyncio.Future[None]] = Guesses()
        self._held: set[asyncio.Future[None]] = set()
        # Done, and replaced, whenever the nodes or the learned kinds change.
        self._news: asyncio.Future[Any]
        self._asking = asyncio.Semaphore(_ASKING)
        self._unfinished: set[asyncio.Task[plimsoll.JobInfo]] = set()
        self._is_closing = False
        self._client = plimsoll.AsyncClient()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="plimsoll", daemon=True).start()
        try:
            self._start(self._open()).result()
        except BaseException:
            self._start(self._client.close()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            raise

    def run(self, request: Request) -> concurrent.futures.Future[plimsoll.JobInfo]:
        return self._start(self._track(request))

    def close(self) -> None:
        """Cancels what is unfinished, and waits until it has stopped."""
        self._start(self._close()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _start(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _open(self) -> None:
        await self._client.connect()
        self._nodes = await self._client.nodes()
        self._learned = {kind.name for kind in await self._client.kinds() if kind.finished}
        self._news = self._loop.create_future()
        self._watcher = asyncio.create_task(self._watch_nodes())

    async def _close(self) -> None:
        self._is_closing = True
        self._watcher.cancel()
        for turn in self._held:
            turn.cancel()
        try:
            async with asyncio.timeout(_CANCEL_SECONDS):
                # Again and again, since a job may have been on its way to the queue.
                while self._unfinished:
                    await self._client.cancel_batch(self.name)
                    if self._unfinished:
                        await asyncio.wait(self._unfinished, timeout=1)
        except (TimeoutError, plimsoll.Error):
            self._warn(f"Some jobs may go on: see `plimsoll jobs --batch {self.name}`.")
        await self._client.close()
        await asyncio.gather(*self._unfinished, return_exceptions=True)

    async def _watch_nodes(self) -> None:
        def sizes() -> set[object]:
            return {(it.name, it.state, it.cpus.total, it.memory.total) for it in self._nodes}

        while True:
            await asyncio.sleep(_NODES_SECONDS)
            before = sizes()
            with contextlib.suppress(plimsoll.Error):
                self._nodes = await self._client.nodes()
            if sizes() != before:
                self._announce()
                self._release()

    def _announce(self) -> None:
        self._news.set_result(None)
        self._news = self._loop.create_future()

    def _release(self, learned: Iterable[asyncio.Future[None]] = ()) -> None:
        room = sum(node.memory.total for node in self._nodes if node.state != "draining")
        # The next guess goes ahead, and the measured jobs fill the room beside it.
        for turn in [*self._guesses.release(room), *learned]:
            if not turn.done():
                turn.set_result(None)

    def _needs(self, declaration: Declaration) -> Needs:
        return declaration.needs(self._nodes, declaration.kind in self._learned)

    async def _track(self, request: Request) -> plimsoll.JobInfo:
        task = asyncio.create_task(self._run_in_turn(request))
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return await task

    async def _run_in_turn(self, request: Request) -> plimsoll.JobInfo:
        declaration, turn = request.declaration, self._loop.create_future()
        kind = declaration.kind
        try:
            if kind not in self._learned and (guess := declaration.guess(self._nodes)):
                self._warn_if_cut(declaration, guess)
                self._guesses.hold(turn, kind, guess, request.fields["priority"])
                self._held.add(turn)
                self._release()
                await turn
            ended = await self._follow(request)
            if ended.state == "succeeded" and kind not in self._learned:
                self._learned.add(kind)
                self._guesses.ended(turn)
                self._release(self._guesses.learned(kind))
                self._announce()
            return ended
        finally:
            self._held.discard(turn)
            self._guesses.ended(turn)
            self._release()

    def _warn_if_cut(self, declaration: Declaration, guess: int) -> None:
        if guess < declaration.memory and declaration.kind not in self._too_large:
            self._too_large.add(declaration.kind)
            self._warn(
                f"{declaration.kind} declares {declaration.memory / 1e9:.1f} GB, and the largest "
                f"node has {guess / 1e9:.1f}. Its first job waits to have that node to itself."
            )

    async def _follow(self, request: Request) -> plimsoll.JobInfo:
        """A job's `needs` cannot be changed, so one that waits for too much is replaced."""
        declaration = request.declaration
        while True:
            needs = self._needs(declaration)
            job = await self._submit(request, needs)
            end = asyncio.create_task(self._client.wait(job))
            is_withdrawn = False
            while not (end.done() or is_withdrawn):
                news = self._news
                if self._needs(declaration).is_below(needs):
                    is_withdrawn = await self._withdraw(job)
                if not is_withdrawn:
                    await asyncio.wait({news, end}, return_when=asyncio.FIRST_COMPLETED)
            ended = await end
            if not is_withdrawn or ended.state != "cancelled" or self._is_closing:
                return ended

    async def _submit(self, request: Request, needs: Needs) -> str:
        declaration, job = request.declaration, f"smk-{self._run}-{next(self._numbers)}"
        fields = {
            **request.fields,
            "id": job,
            "batch": self.name,
            "command": request.command(max(1, math.ceil(needs.cpus))),
            "kind": declaration.kind,
            "needs": {name: amount for name, amount in needs._asdict().items() if amount},
            "requires": declaration.requires or None,
            "resources": declaration.resources or None,
        }
        while True:
            try:
                await self._client.submit_all([fields])
            except plimsoll.UnavailableError as error:
                if self._is_closing:
                    raise
                # A workflow outlasts an outage. The id makes it safe to send a job again.
                self._warn(f"Still submitting {job}: {error}")
            else:
                request.on_submit(job)
                return job

    async def _withdraw(self, job: str) -> bool:
        async with self._asking:
            try:
                found = await self._client.get(job)
            except plimsoll.Error:
                return False
            if found.state != "queued" or found.reason not in _WAITS_FOR_A_NODE:
                return False
            # Without an answer it may have been cancelled all the same.
            with contextlib.suppress(plimsoll.Error):
                await self._client.cancel(job)
            return True
