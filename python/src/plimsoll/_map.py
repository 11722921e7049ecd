"""One `map`: cuts its input into chunks as they are needed, and gives the results in order."""

from __future__ import annotations

import concurrent.futures
import functools
import heapq
import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sized
from typing import Any

from ._chunking import Chunking
from ._errors import JobError
from ._future import Future
from ._outcome import Outcome
from ._pool import Arguments, Function, Pool

Row = tuple[Any, ...]
Progress = Callable[[int, int | None], object]

# These can be read from any thread, so their chunks are sent while the caller does other things.
_CONTAINERS = (list, tuple, range, str, bytes, dict, set, frozenset)
# Results that wait for the caller, past which nothing new is sent.
_READY_CALLS, _READY_BYTES, _READY_CHUNKS = 200_000, 256 << 20, 4096
# A slow iterable is read for this long, before the results get a turn.
_READING_SECONDS = 0.05


class Map:
    def __init__(
        self,
        pool: Pool,
        function: Function,
        iterables: tuple[Iterable[Any], ...],
        chunksize: int | None,
        buffersize: int | None,
    ) -> None:
        self._pool, self._function, self._buffersize = pool, function, buffersize
        self._chunking, self._is_fixed = Chunking(chunksize, pool.inline), chunksize is not None
        self._total = _length(iterables)
        self._is_in_memory = all(type(iterable) in _CONTAINERS for iterable in iterables)
        # The caller may change its list as soon as `map` returns.
        copies = (list(it) if type(it) in (list, dict, set) else it for it in iterables)
        self._rows = zip(*copies, strict=False)

        self._feeding = threading.Lock()
        """Held to read the input, which may block, and so is apart from the lock of the rest."""
        self._changed = threading.Condition()
        self._changes = 0
        self._read = self._given = self._done = 0
        self._is_exhausted = self._is_begun = self._is_stopped = self._is_draining = False
        self._is_abandoned = False
        self._again: list[tuple[int, list[Row], bool]] = []
        """A heap of rows to send once more: their index, and whether each is to go alone."""
        self._running: dict[int, Future[Outcome]] = {}
        self._ready: dict[int, Outcome] = {}
        self._ready_calls = self._ready_bytes = 0
        self._last_files: set[str] = set()

    @property
    def is_finished(self) -> bool:
        return self._is_exhausted and self._done >= self._read

    def results(self, end: float | None, progress: Progress | None) -> Generator[Any, None, None]:
        self._is_begun = True
        try:
            while outcome := self._next(end, progress):
                yield from outcome.values
                if outcome.error is not None:
                    raise outcome.error
        finally:
            self.stop()

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            running = list(self._running.values())
            self._note_change()
        for future in reversed(running):
            future.cancel()

    def abandon(self) -> None:
        """Nobody will read its results. If nobody has begun to, the calls still run."""
        self._is_draining = self._is_abandoned = True
        if self._is_in_memory:
            self._pool.loop.soon(self.feed)

    def drain(self) -> None:
        """Runs the rest, as a standard `map` would have. But what is being read may be endless."""
        if self._is_begun and self._total is None:
            with self._changed:
                if not self._is_exhausted:
                    late = RuntimeError("the Executor was shut down before this map was read")
                    self._end_input(late)
        self._is_draining = True
        while True:
            changes = self._changes
            self.feed()
            with self._changed:
                if self._is_stopped or self.is_finished:
                    return
                if changes == self._changes:
                    self._changed.wait()

    def feed(self) -> None:
        """Sends chunks while there is room for them."""
        end = time.monotonic() + _READING_SECONDS
        while self._wants_more() and self._feeding.acquire(blocking=False):
            try:
                self._send(*self._cut())
            finally:
                self._feeding.release()
            if not self._is_in_memory and time.monotonic() > end:
                with self._changed:
                    self._note_change()
                return

    def _next(self, end: float | None, progress: Progress | None) -> Outcome | None:
        while True:
            changes = self._changes
            self.feed()
            if progress:
                progress(self._done, self._total)
            with self._changed:
                if outcome := self._ready.pop(self._given, None):
                    self._given += outcome.calls
                    self._ready_calls -= outcome.calls
                    self._ready_bytes -= outcome.size
                    return outcome
                if self._is_exhausted and self._given >= self._read:
                    return None
                if self._is_stopped:
                    raise concurrent.futures.CancelledError
                left = None if end is None else end - time.monotonic()
                if left is not None and left <= 0:
                    raise concurrent.futures.TimeoutError
                if changes == self._changes:
                    self._changed.wait(left)

    def _wants_more(self) -> bool:
        with self._changed:
            running, ready = len(self._running), len(self._ready)
            window = min(self._chunking.window(self._pool.cpus), self._buffersize or 1 << 30)
            if self._is_stopped or running >= window:
                return False
            if self._again or self._is_exhausted or self._is_draining:
                return bool(self._again) or not self._is_exhausted
            if self._buffersize:
                return running + ready < self._buffersize
            most = _READY_CHUNKS if self._is_in_memory else min(_READY_CHUNKS, 4 * window)
            is_full = self._ready_calls >= _READY_CALLS or self._ready_bytes >= _READY_BYTES
            return ready < most and not is_full

    def _cut(self) -> tuple[int, list[Row]]:
        """The next chunk, and the index of its first row."""
        with self._changed:
            left = None if self._total is None else self._total - self._done
            size = self._chunking.size(self._pool.cpus, left)
            if self._again:
                start, rows, are_alone = heapq.heappop(self._again)
                size = 1 if are_alone else size
                if rows[size:]:
                    heapq.heappush(self._again, (start + size, rows[size:], are_alone))
                return start, rows[:size]
        rows, error, is_cut_short = [], None, False
        try:
            if self._is_in_memory or self._is_fixed:
                rows.extend(itertools.islice(self._rows, size))
            else:
                end = time.monotonic() + _READING_SECONDS
                for row in itertools.islice(self._rows, size):
                    rows.append(row)
                    if is_cut_short := time.monotonic() > end:
                        break
        except Exception as cause:
            error = cause
        with self._changed:
            if self._is_exhausted:
                return self._read, []
            start = self._read
            self._read += len(rows)
            if len(rows) < size and not is_cut_short:
                self._end_input(error)
            return start, rows

    def _end_input(self, error: Exception | None) -> None:
        self._is_exhausted = True
        if error:
            self._finish(self._read, _failed(error, 1))
            self._read += 1
        self._note_change()

    def _send(self, start: int, rows: list[Row]) -> None:
        if not rows:
            return
        try:
            arguments = self._pool.arguments(rows, {})
        except Exception as error:
            with self._changed:
                if len(rows) == 1:
                    self._finish(start, _failed(error, 1))
                else:
                    heapq.heappush(self._again, (start, rows, True))
            return
        with self._changed:
            if self._is_stopped:
                return
            self._chunking.sent(len(rows), self._own_size(arguments))
            budget = self._chunking.budget(self._pool.cpus)
            future = self._running[start] = self._pool.submit(self._function, arguments, budget)
        future.add_done_callback(functools.partial(self._on_done, start, rows))

    def _own_size(self, arguments: Arguments) -> int:
        """Without the files that the chunk before had too, since those cost nothing more."""
        new = arguments.files.keys() - self._last_files
        self._last_files = set(arguments.files)
        return len(arguments.packed[0]) + sum(len(arguments.files[name].data) for name in new)

    def _on_done(self, start: int, rows: list[Row], future: concurrent.futures.Future[Any]) -> None:
        with self._changed:
            del self._running[start]
            error = (
                concurrent.futures.CancelledError() if future.cancelled() else future.exception()
            )
            if error is None:
                outcome: Outcome = future.result()
                outcome = outcome._replace(calls=min(outcome.calls, len(rows)))
                self._chunking.measured(outcome.calls, outcome.seconds, outcome.size)
                if rest := rows[outcome.calls :]:
                    heapq.heappush(self._again, (start + outcome.calls, rest, False))
                self._finish(start, outcome)
            elif len(rows) > 1 and not self._is_fixed and _may_be_one_calls_fault(error):
                heapq.heappush(self._again, (start, rows, True))
            else:
                self._finish(start, _failed(error, len(rows)))
            self._note_change()
        if self._is_in_memory and self._pool.loop.is_current:
            # Not at once: this may be inside `feed`.
            self._pool.loop.soon(self.feed)

    def _finish(self, start: int, outcome: Outcome) -> None:
        if not self._is_abandoned:
            self._ready[start] = outcome
        self._done += outcome.calls
        self._ready_calls += outcome.calls
        self._ready_bytes += outcome.size
        self._note_change()

    def _note_change(self) -> None:
        self._changes += 1
        self._changed.notify_all()


def _length(iterables: tuple[Iterable[Any], ...]) -> int | None:
    """None unless each has one."""
    try:
        lengths = [len(iterable) for iterable in iterables if isinstance(iterable, Sized)]
    except (OverflowError, TypeError):
        return None
    return min(lengths, default=0) if len(lengths) == len(iterables) else None


def _failed(error: BaseException, calls: int) -> Outcome:
    return Outcome([], error, calls, 0.0, 0)


def _may_be_one_calls_fault(error: BaseException) -> bool:
    if not isinstance(error, JobError):
        return False
    job = error.job
    is_slow = job.state == "timed_out" and job.reason != "deadline"
    return is_slow or job.reason in ("worker_failed", "too_large", "output_failed")
