"""The joblib back end: `joblib.parallel_config(backend="plimsoll")`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from ._executor import Executor
from ._future import Future
from ._kinds import kind_of


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Further keywords of `parallel_config` go to the `Executor`."""

    supports_retrieve_callback = True
    default_n_jobs = -1

    def __init__(self, nesting_level: int | None = None, **keywords: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        self._keywords = keywords
        self._executor: Executor | None = None
        self._users = self._cpus = 0
        self._futures: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        if not self._cpus:
            self._acquire()
            self.terminate()
        # With 1, joblib would run the calls here.
        return max(2, self._cpus + 1 + (n_jobs or -1))

    def configure(self, n_jobs: int | None = -1, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        self._acquire()
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Any, callback: Callable[[Any], object] | None = None) -> Future[Any]:
        assert self._executor
        pool = self._executor._pool
        # The batch is an argument, so that the data which batches share is stored once.
        parts = [part for f, args, kwargs in func.items for part in (f, *args, *kwargs.values())]
        function = pool.function(type(func).__call__)._replace(kind=kind_of(func.items[0][0]))
        future: Future[Any]
        try:
            future = pool.submit(function, pool.arguments([(func,)], {}, parts))
        except Exception as error:
            # joblib also submits from callbacks, where nobody would see an exception.
            future = Future("", lambda _: None)
            future.set_exception(error)
        self._futures.add(future)
        future.add_done_callback(lambda _: self._futures.discard(future))
        if callback:
            future.add_done_callback(callback)
        return future

    # Its name before joblib 1.5.
    apply_async = submit

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._futures):
            future.cancel()

    def terminate(self) -> None:
        self.reset_batch_stats()
        self._users = max(0, self._users - 1)
        if self._executor and not self._users:
            executor, self._executor = self._executor, None
            executor.shutdown(cancel_futures=True)

    def _acquire(self) -> None:
        """One back end serves every `Parallel` within its `parallel_config`."""
        self._executor = self._executor or Executor(**self._keywords)
        self._users += 1
        self._cpus = self._executor._pool.cpus
