"""What can go wrong, other than a bad argument, which is a ValueError or a TypeError."""

from __future__ import annotations

import signal

from ._replies import JobInfo

# From each end of a job's stderr: enough for a traceback, or for pip's reasons.
_QUOTED_LINES = 20


class Error(Exception):
    """The base of this package's errors."""

    __module__ = "plimsoll"


class UnavailableError(Error):
    """The cluster did not answer in time, or has no room. A later try may work."""

    __module__ = "plimsoll"


class NotFoundError(Error):
    """The job, batch or file does not exist, or is no longer remembered."""

    __module__ = "plimsoll"


class BadInputError(Error):
    """Raised by a function under `serve`, to refuse its inputs. The message is for the caller."""

    __module__ = "plimsoll"


class JobError(Error):
    """A job ended without success. `job` has all that is known of it."""

    __module__ = "plimsoll"

    def __init__(self, job: JobInfo, advice: str = "") -> None:
        super().__init__(job, advice)
        self.job = job
        self._advice = advice

    def __str__(self) -> str:
        job = self.job
        verb = {"cancelled": "was cancelled", "rejected": "was rejected"}.get(job.state, job.state)
        text = f"job {job.id} {verb.replace('_', ' ')}"
        if job.node:
            text += f" on {job.node}"
        if job.message:
            text += f": {job.message.strip()}"
        elif job.signal:
            text += f": signal {job.signal} ({signal.strsignal(job.signal)})"
        elif job.exit_code:
            text += f" with exit code {job.exit_code}"
        lines = job.stderr.strip().splitlines()
        if len(lines) > 2 * _QUOTED_LINES:
            lines[_QUOTED_LINES:-_QUOTED_LINES] = ["..."]
        printed = "\n".join(lines)
        return "\n".join(filter(None, [text, "" if printed in text else printed, self._advice]))
