"""A `concurrent.futures.Executor` whose calls are durable jobs on warm workers."""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import sys
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeVar

from ._environment import Environment
from ._fields import CommonFields, spell
from ._future import Future
from ._keywords import check_keywords
from ._map import Map, Progress
from ._pool import Pool
from ._progress import ProgressLine
from ._settings import Options, StrPath, resolve

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
T = TypeVar("T")


class _Keywords(Options, CommonFields, total=False):
    server: str | None


class Executor(concurrent.futures.Executor):
    """Runs functions on the cluster.

    Keywords are those of `Client`, and job fields such as `needs`, `retries` or `bundle`.

    Args:
        requirements: Packages, or a requirements file, for an environment that each node builds
            once. Without them, nodes run the path of the caller's own interpreter.
        python: The nodes' interpreter, if it is elsewhere. It must be of the caller's version.
    """

    def __init__(
        self,
        *,
        requirements: Sequence[str] | StrPath | None = None,
        python: StrPath | None = None,
        **keywords: Unpack[_Keywords],
    ) -> None:
        if "max_workers" in keywords:
            advice = "to limit a function, use `plimsoll cap KIND N`"
            raise TypeError(f"there is no `max_workers`, since the cluster decides that: {advice}")
        check_keywords(keywords, [*_Keywords.__annotations__, "requirements", "python"])
        options = {k: v for k, v in keywords.items() if k not in CommonFields.__annotations__}
        fields = spell({k: v for k, v in keywords.items() if k not in options})
        settings = resolve(options)
        self._pool = Pool(settings, Environment(fields, requirements, python))
        self._work = _Work(self._pool)
        # Calls go on after their Executor is dropped, as with the standard ones.
        weakref.finalize(self, self._work.abandon).atexit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Runs `fn(*args, **kwargs)` as one job. All three are pickled before this returns."""
        self._check(fn)
        pool = self._pool
        return pool.submit(pool.function(fn), pool.arguments([args], kwargs))

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
        buffersize: int | None = None,
        progress: bool | Progress = False,
    ) -> Generator[T, None, None]:
        """As the built-in `map`, in order. Closing or dropping it half-way cancels the rest.

        Args:
            timeout: Seconds from now, after which waiting for a result raises `TimeoutError`.
            chunksize: Calls in one job. By default it follows the times that are measured.
            buffersize: The most jobs that may be ahead of the results that were read.
            progress: True for a line on stderr, or a function of the calls done and their total.
        """
        self._check(fn)
        for name, value in (("chunksize", chunksize), ("buffersize", buffersize)):
            if value is not None and (not isinstance(value, int) or value < 1):
                raise ValueError(f"`{name}` must be a whole number from 1, or None")
        end = None if timeout is None else time.monotonic() + timeout
        function = self._pool.function(fn)
        run = Map(self._pool, function, iterables, chunksize, buffersize)
        self._work.add(run)
        run.feed()
        line = ProgressLine(function.kind) if progress is True else None
        results = self._results(run, end, line, progress if callable(progress) else None)
        weakref.finalize(results, run.abandon).atexit = False
        return results

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. `cancel_futures` also stops those that are running."""
        self._work.shut_down(wait, cancel_futures)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.shutdown(cancel_futures=kind is not None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Executor cannot be sent to a node, and the call refers to one")

    def _check(self, fn: object) -> None:
        if self._work.is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if not callable(fn):
            raise TypeError(f"the first argument must be a function, not {type(fn).__name__}")

    def _results(
        self, run: Map, end: float | None, line: ProgressLine | None, progress: Progress | None
    ) -> Generator[Any, None, None]:
        try:
            yield from run.results(end, line or progress)
        finally:
            self._work.discard(run)
            if line:
                line.close()


class _Work:
    """What an Executor has under way, and how that ends."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._maps: dict[Map, None] = {}
        self.is_shut_down = False
        _unfinished.add(self)

    def add(self, run: Map) -> None:
        for finished in [other for other in list(self._maps) if other.is_finished]:
            self.discard(finished)
        self._maps[run] = None

    def discard(self, run: Map) -> None:
        self._maps.pop(run, None)

    def abandon(self) -> None:
        if not self.is_shut_down:
            self.shut_down(wait=False, cancel=False)

    def shut_down(self, wait: bool, cancel: bool) -> None:
        self.is_shut_down = True
        if not self._pool.loop.is_running:
            _unfinished.discard(self)
            return
        if cancel:
            self._cancel()
        if not wait or self._pool.loop.is_current:
            # This fails while the interpreter exits, and `_at_exit` then does the same.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._finish, name="plimsoll", daemon=True).start()
            return
        try:
            self._finish()
        except BaseException:
            # Ctrl-C. A second one leaves at once.
            if not cancel:
                self._cancel()
                self._finish()
            raise

    def _cancel(self) -> None:
        for run in list(self._maps):
            run.stop()
        self._pool.close()
        self._pool.cancel_all()

    def _finish(self) -> None:
        try:
            for run in list(self._maps):
                run.drain()
            self._pool.close()
            self._pool.loop.join()
        finally:
            if not self._pool.loop.is_running:
                _unfinished.discard(self)


_unfinished: set[_Work] = set()


@atexit.register
def _at_exit() -> None:
    """Waits, as the standard executors do, unless the script has died of an exception."""
    for work in list(_unfinished):
        work.shut_down(wait=True, cancel=hasattr(sys, "last_value"))
