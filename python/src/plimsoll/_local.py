"""A whole cluster on this machine, for a script or a test."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from ._errors import Error
from ._settings import VARIABLES

# The cluster stops when its stdin ends, so it does not outlive a script that is killed.
_UNTIL_STDIN_ENDS = 'exec 3<&0; (read -r _ <&3; kill $$) >/dev/null 2>&1 & exec "$@" 3<&-'
_POLL = 0.02
# Another program may take a free port before the cluster does.
_TRIES = 3


@contextlib.contextmanager
def local_cluster(nodes: int = 1) -> Iterator[str]:
    """Runs `plimsoll dev` on free ports, and gives its URL. Nothing of it is left afterwards.

    Within the block it is the default cluster, also for child processes. The program is
    `PLIMSOLL_BIN`, or else the `plimsoll` in `PATH`.
    """
    name = os.environ.get("PLIMSOLL_BIN") or "plimsoll"
    program = shutil.which(name)
    if program is None:
        raise Error(f"cannot find the program {name}: put it in PATH, or its path in PLIMSOLL_BIN")
    with tempfile.TemporaryDirectory(prefix="plimsoll-", ignore_cleanup_errors=True) as folder:
        # An empty context hides the one that the user has selected.
        context, log = Path(folder, "context.json"), Path(folder, "log")
        context.write_text("{}")
        for _ in range(_TRIES):
            port = _free_port()
            url = f"nats://127.0.0.1:{port}"
            flags = [f"--nodes={nodes}", f"--port={port}", f"--data-dir={folder}"]
            with (
                _variables({"NATS_URL": url, "NATS_CONTEXT": str(context)}),
                _running([program, "dev", *flags], log) as process,
            ):
                while process.poll() is None:
                    if b"ready: " in log.read_bytes():
                        yield url
                        return
                    time.sleep(_POLL)
        raise Error(f"`plimsoll dev` did not start:\n{log.read_text(errors='replace').strip()}")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    """Also hides the logins, which are for some other cluster."""
    before = {name: os.environ.pop(name) for name in VARIABLES.values() if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextlib.contextmanager
def _running(command: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, so that after Ctrl-C it is still there to cancel jobs.
    with (
        log.open("wb") as file,
        subprocess.Popen(
            ["sh", "-c", _UNTIL_STDIN_ENDS, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()
