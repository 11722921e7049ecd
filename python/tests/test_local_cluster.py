import os
import socket
from urllib.parse import urlsplit

import pytest
from harness import python, until

import plimsoll


def listens(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def test_it_is_the_default_within_its_block_and_gone_afterwards(monkeypatch):
    monkeypatch.setenv("NATS_CREDS", "/for/another/cluster")
    before = dict(os.environ)
    with plimsoll.local_cluster(nodes=2) as url, plimsoll.Client() as client:
        assert listens(url) and len(client.nodes()) == 2
    assert not listens(url) and os.environ == before


def test_it_does_not_outlive_a_script_that_is_killed(tmp_path):
    source = """
        import plimsoll, time
        with plimsoll.local_cluster() as url:
            print(url, flush=True)
            time.sleep(600)
    """
    with python(tmp_path, source, env=os.environ | {"TMPDIR": str(tmp_path)}) as script:
        url = script.stdout.readline().strip()
        assert listens(url)
        script.kill()
    until(lambda: not listens(url))


def test_a_failure_to_start_is_explained(monkeypatch):
    with pytest.raises(plimsoll.Error, match="--nodes"), plimsoll.local_cluster(nodes=-1):
        pass
    monkeypatch.setenv("PLIMSOLL_BIN", "/absent")
    with pytest.raises(plimsoll.Error, match="PLIMSOLL_BIN"), plimsoll.local_cluster():
        pass
