import contextlib
import os
import signal
import subprocess
import sys
import textwrap

import plimsoll
import pytest
from harness import Cluster, hide_own_cluster, until


@pytest.fixture(scope="session", autouse=True)
def variables(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        hide_own_cluster(patch, tmp_path_factory.mktemp("config"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@contextlib.contextmanager
def started(folder, nodes):
    """A cluster with these nodes and their flags, and a client of it."""
    with Cluster(folder) as cluster:
        cluster.services("--exclusive-lease=10s")
        for name, flags in nodes.items():
            cluster.node(name, *flags)
        with plimsoll.Client(cluster.url) as cluster.client:
            until(lambda: len(cluster.client.nodes()) == len(nodes))
            yield cluster


@pytest.fixture(scope="session")
def shared_cluster(variables, tmp_path_factory):
    nodes = {
        "n1": ["--cpus=2", "--memory=1GiB", "--label=site=here"],
        "large": ["--cpus=2", "--memory=2GiB", "--resource=gpu=0,1", "--reserved=gpu"],
    }
    with started(tmp_path_factory.mktemp("cluster"), nodes) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    """One that tests share, as the default."""
    monkeypatch.setenv("NATS_URL", shared_cluster.url)
    return shared_cluster


@pytest.fixture
def two_nodes(tmp_path_factory, monkeypatch):
    """One for this test alone, as the default."""
    with started(tmp_path_factory.mktemp("cluster"), {"n1": [], "n2": []}) as cluster:
        monkeypatch.setenv("NATS_URL", cluster.url)
        yield cluster


class Run(subprocess.Popen):
    """`snakemake --executor plimsoll` in a folder."""

    def __init__(self, folder, flags, env):
        self._log = folder / "snakemake.log"
        command = [sys.executable, "-m", "snakemake", "--executor=plimsoll", "--jobs=unlimited"]
        with self._log.open("w") as log:
            super().__init__(
                [*command, *flags],
                cwd=folder,
                env=os.environ | env,
                stdout=log,
                stderr=log,
                # A shell has what it starts in the background ignore Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def printed(self):
        return self._log.read_text()

    @property
    def batch(self):
        self.until(lambda: "Plimsoll batch: " in self.printed)
        return self.printed.split("Plimsoll batch: ")[1].split("\n")[0]

    def until(self, condition):
        until(lambda: condition() or self.poll() is not None)
        assert condition(), self.printed

    def succeeds(self):
        assert self.wait() == 0, self.printed
        return self


@pytest.fixture
def snakemake(tmp_path):
    """Starts a workflow in the test's folder."""
    with contextlib.ExitStack() as stack:

        def start(*flags, snakefile=None, env=None):
            if snakefile:
                (tmp_path / "Snakefile").write_text(textwrap.dedent(snakefile))
            run = stack.enter_context(Run(tmp_path, flags, env or {}))
            stack.callback(run.kill)
            return run

        yield start
