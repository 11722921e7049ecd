"""How many calls of a `map` go in one job, and how many jobs are under way."""

from __future__ import annotations

# Long enough to hide a job's cost, and short enough to share the work evenly.
_TARGET_SECONDS = 0.1
# A large cluster gets longer chunks, so that it needs no more than this many a second.
_JOBS_A_SECOND = 1000
# A chunk is at most this many times as long as the longest that was measured.
_GROWTH = 16
_LONGEST = 20_000
# Of arguments and results that are under way.
_WINDOW_BYTES = 256 << 20
# Calls that mostly wait get a worker each, but only if the cluster sees them in line.
_SLOW_WINDOW = 1024


class Chunking:
    def __init__(self, fixed: int | None, inline: int) -> None:
        self._fixed = fixed
        self._room = inline * 3 // 4
        self._longest = 0
        # Sums that fade by half with each chunk.
        self._calls = self._seconds = self._result_bytes = 0.0
        self._argument_bytes = 0.0
        """For one call."""

    def sent(self, calls: int, size: int) -> None:
        self._argument_bytes = size / calls

    def measured(self, calls: int, seconds: float, size: int) -> None:
        self._longest = max(self._longest, calls)
        self._calls = self._calls / 2 + calls
        self._seconds = self._seconds / 2 + seconds
        self._result_bytes = self._result_bytes / 2 + size

    def budget(self, cpus: int) -> float:
        """A chunk that has taken this long hands back its other calls, to be cut anew."""
        return float("inf") if self._fixed else 5 * _target(cpus)

    def size(self, cpus: int, left: int | None) -> int:
        if self._fixed or not self._calls:
            return self._fixed or 1
        limits = [
            _LONGEST,
            _GROWTH * self._longest,
            _target(cpus) * self._calls / max(self._seconds, 1e-9),
            self._room / self._bytes(),
        ]
        if left is not None:
            # Shorter towards the end, so that all workers finish together.
            limits.append(max(left / (2 * cpus), limits[2] / 10))
        return max(1, int(min(limits)))

    def window(self, cpus: int) -> int:
        size = self.size(cpus, None)
        if not self._calls:
            jobs = 32 + 4 * cpus
        elif size * self._seconds / self._calls > 2 * _target(cpus) or self._fixed or size == 1:
            jobs = _SLOW_WINDOW + 4 * cpus
        else:
            jobs = 8 + 4 * cpus
        return max(cpus + 1, min(jobs, int(_WINDOW_BYTES / (size * self._bytes()))))

    def _bytes(self) -> float:
        return max(1, self._argument_bytes, self._result_bytes / (self._calls or 1))


def _target(cpus: int) -> float:
    return max(_TARGET_SECONDS, cpus / _JOBS_A_SECOND)
