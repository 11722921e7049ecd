"""Real clusters, made of processes that a test may kill."""

import asyncio
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import nats

import plimsoll

ROOT = Path(__file__).resolve().parents[2]
PLIMSOLL = os.environ.get("PLIMSOLL_BIN") or str(ROOT / "target/debug/plimsoll")
NATS_SERVER = os.environ.get("PLIMSOLL_NATS_SERVER") or shutil.which("nats-server")


def hide_own_cluster(patch, empty_folder):
    """No test may reach the developer's own cluster."""
    for name in list(os.environ):
        if name.startswith("NATS_") or name in ("PLIMSOLL_NAMESPACE", "PLIMSOLL_JOIN"):
            patch.delenv(name)
    patch.setenv("XDG_CONFIG_HOME", str(empty_folder))
    patch.setenv("PLIMSOLL_BIN", PLIMSOLL)


def until(condition):
    """Its first true value. pytest's timeout ends a wait that is in vain."""
    while not (value := condition()):
        time.sleep(0.02)
    return value


def until_running(client, job):
    def is_running():
        with contextlib.suppress(plimsoll.NotFoundError):
            return client.get(job).state == "running"

    until(is_running)


def unfinished(client):
    return [job for state in ("queued", "running") for job in client.jobs(state=state)]


def python(folder, source, **options):
    """Starts a script in a folder."""
    (folder / "script.py").write_text(textwrap.dedent(source))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "script.py"], cwd=folder, **pipes, **options)


def printed_by(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stdout


class Cluster(contextlib.ExitStack):
    """At first only NATS, with these further settings."""

    def __init__(self, folder, settings=""):
        super().__init__()
        assert NATS_SERVER, "give the path of a nats-server in PLIMSOLL_NATS_SERVER"
        self.folder, self.processes = folder, {}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"nats://127.0.0.1:{self.port}"
        (folder / "test.conf").write_text(settings)
        self.start_nats()

    def start_nats(self):
        flags = ["-c", "test.conf", "-a", "127.0.0.1", "-p", str(self.port), "-js", "-sd", "store"]
        process = self._start("nats", [NATS_SERVER, *flags], {})
        until(lambda: "Server is ready" in self.log("nats") or process.poll() is not None)
        assert process.poll() is None, self.log("nats")

    def start(self, name, *arguments, env=None):
        self._start(name, [PLIMSOLL, *arguments], {"NATS_URL": self.url, **(env or {})})

    def services(self, *flags, env=None):
        self.start("monitor", "monitor", env=env)
        self.start("distributor", "distributor", *flags, env=env)
        until(lambda: self.run("jobs", env=env).returncode == 0)

    def run(self, *arguments, env=None):
        env = os.environ | {"NATS_URL": self.url, **(env or {})}
        return subprocess.run([PLIMSOLL, *arguments], env=env, capture_output=True, check=False)

    def node(self, name, *flags, env=None):
        work = self.folder / name
        self.start(name, "agent", f"--name={name}", f"--work-dir={work}", *flags, env=env)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def stored_files(self):
        """The subjects in the file store: a description and the chunks of each object."""
        return self._files("INFO", {"subjects_filter": ">"})["state"].get("subjects", {})

    def purge(self, subjects):
        for subject in subjects:
            assert self._files("PURGE", {"filter": subject})["purged"]

    def _files(self, call, request):
        async def ask():
            async with await nats.connect(self.url) as connection:
                subject = f"$JS.API.STREAM.{call}.OBJ_PLIMSOLL_FILES"
                return await connection.request(subject, json.dumps(request).encode(), timeout=30)

        return json.loads(asyncio.run(ask()).data)

    def _start(self, name, command, env):
        with (self.folder / f"{name}.log").open("w") as log:
            process = self.processes[name] = subprocess.Popen(
                command, cwd=self.folder, env=os.environ | env, stdout=log, stderr=log
            )
        self.callback(process.wait)
        self.callback(process.terminate)
        return process
