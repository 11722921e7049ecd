"""The future of one call."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable
from typing import NoReturn, TypeVar

T = TypeVar("T")


class Future(concurrent.futures.Future[T]):
    """A standard future, but `cancel` also stops a call that is running.

    So it counts as pending until it is done, and `running` is always false.
    """

    def __init__(self, job: str, stop: Callable[[str], None]) -> None:
        super().__init__()
        self.id = job
        """The id of its job, for `plimsoll logs` or a `Client`."""
        self._stop: Callable[[str], None] | None = stop

    def __reduce__(self) -> NoReturn:
        raise TypeError("a future cannot be sent to a node: pass its result()")

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        with self._condition:
            stop, self._stop = self._stop, None
        if stop:
            # Only this wakes `wait` and `as_completed`.
            self.set_running_or_notify_cancel()
            stop(self.id)
        return True
