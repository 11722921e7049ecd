import contextlib

import pytest
from harness import Cluster, hide_own_cluster, until

import plimsoll


@pytest.fixture(scope="session", autouse=True)
def variables(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        hide_own_cluster(patch, tmp_path_factory.mktemp("config"))
        yield


@pytest.fixture(scope="session")
def shared_cluster(variables, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.services()
        cluster.node("n1", "--label=site=here")
        with plimsoll.Client(cluster.url) as client:
            until(client.nodes)
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    """One that tests share, as the default."""
    monkeypatch.setenv("NATS_URL", shared_cluster.url)
    return shared_cluster


@pytest.fixture
def own_cluster(tmp_path):
    """Starts NATS for this test alone."""
    with contextlib.ExitStack() as stack:
        yield lambda settings="": stack.enter_context(Cluster(tmp_path, settings))


@pytest.fixture
def client(cluster):
    with plimsoll.Client() as client:
        yield client


@pytest.fixture
def pool(cluster):
    pool = plimsoll.Executor()
    yield pool
    pool.shutdown(cancel_futures=True)
