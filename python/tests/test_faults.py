import concurrent.futures
import random
import time

import pytest
from harness import until

import plimsoll


def test_a_map_of_any_appetite_outlasts_a_node_and_then_the_leader(own_cluster, tmp_path):
    cluster = own_cluster()
    cluster.services()
    for name in ("n1", "n2"):
        cluster.node(name, "--memory=512MiB")

    def hold(position, mebibytes):
        # So that there is still work when the leader is killed.
        while position >= 12 and not (tmp_path / "killed").exists():
            time.sleep(0.02)
        held = b"x" * (mebibytes << 20)
        time.sleep(0.1)
        return len(held) >> 20

    sizes = [10, 400, *random.Random(1).choices(range(10, 401), k=22)]
    with plimsoll.Client(cluster.url) as client, plimsoll.Executor(server=cluster.url) as pool:
        until(lambda: len(client.nodes()) == 2)
        cluster.start("standby", "distributor")
        results = pool.map(hold, range(len(sizes)), sizes)
        until(lambda: len(list(client.jobs(state="succeeded"))) >= 3)
        cluster.kill(until(lambda: list(client.jobs(state="running")))[0].node)
        until(lambda: len(client.nodes()) == 1)
        cluster.kill("distributor")
        (tmp_path / "killed").touch()
        assert list(results) == sizes


def test_everything_that_waits_outlasts_the_leader(own_cluster, tmp_path):
    cluster = own_cluster()
    cluster.services()
    cluster.node("n1")
    held = f"echo one; touch {tmp_path}/$0; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo 2"
    with plimsoll.Client(cluster.url) as client, concurrent.futures.ThreadPoolExecutor() as threads:
        job = client.submit(["sh", "-c", held, "job"])
        waits = [
            threads.submit(job.result),
            threads.submit(client.call, ["sh", "-c", held, "call"]),
        ]
        output = threads.submit(lambda: b"".join(client.output(job)))
        until(lambda: (tmp_path / "job").exists() and (tmp_path / "call").exists())
        cluster.kill("distributor")
        later = client.submit(["echo", "later"])
        (tmp_path / "go").touch()
        cluster.start("standby", "distributor")
        assert [wait.result().stdout for wait in waits] == ["one\n2\n"] * 2
        assert (output.result(), later.result().stdout) == (b"one\n2\n", "later\n")


def test_no_call_is_lost_or_doubled_when_nats_restarts(own_cluster):
    cluster = own_cluster()
    cluster.services()
    cluster.node("n1")
    with plimsoll.Client(cluster.url) as client, plimsoll.Executor(server=cluster.url) as pool:
        futures = [pool.submit(abs, -n) for n in range(1500)]
        futures[0].result()
        cluster.processes["nats"].terminate()
        cluster.processes["nats"].wait()
        futures += [pool.submit(abs, -n) for n in range(1500, 2000)]
        cluster.start_nats()
        assert [future.result() for future in futures] == list(range(2000))
        until(lambda: len(list(client.jobs(state="succeeded"))) == 2000)


def test_a_result_whose_event_was_missed_is_asked_for(cluster, monkeypatch):
    async def deaf(*_):
        pass

    monkeypatch.setattr("plimsoll._waiter.Waiter._on_finished", deaf)
    with plimsoll.Executor() as pool:
        assert [f.result() for f in [pool.submit(abs, n) for n in range(200)]] == list(range(200))


def test_calls_wait_for_room_in_a_full_queue(own_cluster, caplog):
    cluster = own_cluster()
    cluster.services("--max-queued=10", "--submit-buffer=1MiB")
    with plimsoll.Executor(server=cluster.url) as pool:
        futures = [pool.submit(len, bytes(30_000)) for _ in range(60)]
        until(lambda: "queue is full" in caplog.text)
        cluster.node("n1")
        assert [future.result() for future in futures] == [30_000] * 60


def test_without_nats_calls_fail_and_leaving_does_not_hang(own_cluster, caplog):
    cluster = own_cluster()
    cluster.services()
    with plimsoll.Client(cluster.url) as client:
        client.nodes()
        pool = plimsoll.Executor(server=cluster.url, patience=2)
        pool.submit(int)
        until(lambda: list(client.jobs()))
    cluster.kill("nats")
    with pytest.raises(plimsoll.UnavailableError, match="lost the connection"):
        pool.submit(int).result()
    pool.shutdown(cancel_futures=True)
    assert "has not confirmed the end of 1 cancelled" in caplog.text
