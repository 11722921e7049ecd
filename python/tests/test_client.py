import asyncio
import hashlib
import inspect
import itertools
import os
import uuid
from datetime import datetime, timedelta, timezone

import pytest
from harness import unfinished, until, until_running

import plimsoll
from plimsoll._replies import job_info


@pytest.fixture
def name():
    return uuid.uuid4().hex


def test_a_job_gives_a_typed_result(client):
    job = client.submit(["factor", "91"], meta={"n": 91}, timeout=timedelta(minutes=5))
    result = job.result()
    assert (result.id, result.state, result.stdout) == (job.id, "succeeded", "91: 7 13\n")
    assert (result.node, result.attempts, result.exit_code, result.meta) == ("n1", 1, 0, {"n": 91})
    assert result.usage.wall_seconds > 0
    assert client.wait(job.id).stdout == client.get(job).stdout == result.stdout


def test_a_failure_is_raised_by_result_and_returned_by_wait(client):
    job = client.submit("echo no luck >&2; exit 3")
    with pytest.raises(plimsoll.JobError, match="failed on n1 with exit code 3\nno luck") as caught:
        job.result()
    assert caught.value.job.exit_code == client.wait(job).exit_code == 3


def test_an_id_makes_submitting_again_harmless(client, name):
    first = client.submit("date +%N", id=name).result()
    assert client.submit("date +%N", id=name).result().stdout == first.stdout


def test_mistakes_are_named(client, tmp_path):
    for mistake, kind, words in [
        (lambda: client.submit("true", priorty=1), TypeError, "did you mean `priority`"),
        (lambda: client.submit(["factor", 91]), TypeError, "list of strings"),
        (lambda: client.submit("true", after="a"), TypeError, "takes a list"),
        (lambda: client.submit("true", id="a.b"), ValueError, "job id"),
        (lambda: client.submit("true", setup="make"), ValueError, "needs a `bundle`"),
        (lambda: client.submit("true", inputs={"a": __file__}), ValueError, r"give Path\("),
        (lambda: client.submit("true", inputs={"a": tmp_path / "x"}), FileNotFoundError, "x"),
        (lambda: client.submit("x" * (2 << 20)), ValueError, "NATS carries at most"),
        (lambda: client.submit("true", timeout="soon").result(), plimsoll.JobError, "rej.*soon"),
        (lambda: client.call("true", batch="b"), ValueError, "batch"),
        (lambda: client.call("true", deadline="soon"), ValueError, "deadline"),
        (lambda: client.wait("unknown"), plimsoll.NotFoundError, "unknown"),
        (lambda: client.wait_batch("unknown"), plimsoll.NotFoundError, "unknown"),
        (lambda: client.read("unknown"), plimsoll.NotFoundError, "unknown"),
    ]:
        with pytest.raises(kind, match=words):
            mistake()
    client.close()
    with pytest.raises(plimsoll.Error, match="closed"):
        client.nodes()


def test_a_wait_may_time_out_and_a_job_may_be_cancelled(client):
    job = client.submit(["sleep", "600"])
    with pytest.raises(TimeoutError):
        job.result(timeout=0.05)
    assert job.cancel().state == client.wait(job).state == "cancelled"


@pytest.mark.parametrize("size", [0, 10, 100_000, 1_500_000])
def test_stdin_and_stdout_are_whole_at_any_size(client, size):
    data = os.urandom(size)
    for result in (client.submit(["cat"], stdin=data).result(), client.call(["cat"], stdin=data)):
        assert (result.stdout_bytes, result.truncated, result.outputs) == (data, False, {})


def test_output_comes_while_the_job_runs(client, tmp_path):
    job = client.submit(f"echo one; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo two")
    pieces = client.output(job)
    assert next(pieces) == b"one\n"
    (tmp_path / "go").touch()
    assert b"".join(pieces) == b"two\n"


@pytest.mark.parametrize(("second", "whole"), [("one", b"one\ntwo\n"), ("1", b"one\n1\ntwo\n")])
def test_output_of_a_second_attempt_is_repeated_only_if_it_differs(client, tmp_path, second, whole):
    first = f"echo one; until [ -e {tmp_path}/go ]; do sleep 0.02; done; exit 1"
    command = f"if [ $PLIMSOLL_ATTEMPT = 1 ]; then {first}; fi; echo {second}; echo two"
    pieces = client.output(client.submit(command, retries=1))
    start = next(pieces)
    (tmp_path / "go").touch()
    assert start + b"".join(pieces) == whole


def test_files_go_in_and_come_out(client, tmp_path):
    program, data = tmp_path / "program", os.urandom(700_000)
    program.write_text("#!/bin/sh\nmkdir out; cat shared small > out/both; cp program out/")
    program.chmod(0o755)
    shared = client.upload(data)
    inputs = {"program": program, "shared": shared, "small": b"!"}
    outputs = client.submit(["./program"], inputs=inputs, outputs=["out"]).result().outputs
    assert client.read(outputs["out/both"]) == data + b"!"
    client.download(outputs["out/program"], tmp_path / "new/copy")
    assert (tmp_path / "new/copy").read_text() == program.read_text()
    assert os.access(tmp_path / "new/copy", os.X_OK)
    client.remove(shared)
    with pytest.raises(plimsoll.NotFoundError):
        client.download(shared, tmp_path / "new/gone")
    assert os.listdir(tmp_path / "new") == ["copy"]
    with pytest.raises(ValueError, match="left to expire"):
        client.remove(f"sha256/{hashlib.sha256().hexdigest()}")


def test_a_batch_with_dependencies(client, name):
    jobs = client.submit_all({"command": ["echo", str(n)], "batch": name} for n in range(50))
    last = client.submit("exit 1", batch=name, after=jobs)
    never = client.submit("true", after_batch=name)
    assert sorted(int(job.stdout) for job in client.as_completed(jobs)) == list(range(50))
    ended = client.wait_batch(name)
    assert [job.id for job in ended] == [job.id for job in [*jobs, last]]
    assert [job.id for job in client.jobs(batch=name, state="failed")] == [last.id]
    assert client.wait(never).reason == "dependency_failed"


def test_a_batch_is_cancelled_whole(client, name):
    client.submit_all([{"command": "true", "batch": name, "requires": {"a": "b"}}] * 2100)
    with pytest.raises(TimeoutError):
        client.wait_batch(name, timeout=0)
    assert client.cancel_batch(name) == 2100
    assert [job.state for job in client.wait_batch(name)] == ["cancelled"] * 2100


def test_nodes_and_events(client):
    (node,) = client.nodes()
    assert (node.name, node.labels["site"]) == ("n1", "here")
    assert 0 < node.memory.total >= node.memory.used
    events, start = client.events(), datetime.now(timezone.utc) - timedelta(seconds=1)
    job = client.submit(["sleep", "600"])
    until_running(client, job)
    job.cancel()
    started, finished = itertools.islice((e for e in events if e.job == job.id), 2)
    assert (started.type, started.node, finished.fields["state"]) == ("started", "n1", "cancelled")
    assert start < started.time <= finished.time
    assert next(client.events("node", replay=True)).type == "joined"


def test_what_a_later_release_adds_is_ignored():
    usage = {"wall_seconds": 1, "cpu_seconds": 1, "peak_memory": 1, "later": 1}
    job = job_info({"id": "a", "state": "failed", "reason": "later", "later": 1, "usage": usage})
    assert (job.reason, job.usage.peak_memory) == ("later", 1)


def test_the_async_client_has_the_same_methods():
    def methods(cls):
        public = {name: m for name, m in vars(cls).items() if not name.startswith("_")}
        return {name: inspect.signature(m).parameters for name, m in public.items()}

    theirs = methods(plimsoll.AsyncClient)
    del theirs["connect"]
    assert theirs == methods(plimsoll.Client)


def test_the_async_client_runs_jobs_at_once_and_cancels_a_dropped_call(client):
    async def main():
        with pytest.raises(plimsoll.Error, match="async with"):
            await plimsoll.AsyncClient().nodes()
        async with plimsoll.AsyncClient() as cluster:
            jobs = await asyncio.gather(*(cluster.submit(["echo", str(n)]) for n in range(10)))
            results = await asyncio.gather(*(job.result() for job in jobs + jobs))
            assert [int(result.stdout) for result in results] == [*range(10)] * 2
            call = asyncio.create_task(cluster.call(["sleep", "600"], deadline="10m"))
            await asyncio.to_thread(until, lambda: client.nodes()[0].jobs)
            call.cancel()
            await asyncio.wait([call])

    asyncio.run(main())
    until(lambda: not client.nodes()[0].jobs)
    assert unfinished(client) == []
