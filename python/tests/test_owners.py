import base64
import json
import os
import socket
import subprocess
from datetime import timedelta

import pytest
from harness import PLIMSOLL, unfinished, until

import plimsoll


def test_jobs_and_calls_belong_to_the_caller_unless_they_name_an_owner(cluster, monkeypatch):
    monkeypatch.setenv("USER", "Zoë A.")
    with plimsoll.Client() as client:
        assert client.submit("true").result().owner == client.call("true").owner == "Zo__A."
        fields = {"resources": {"gpu": 1}, "grace": timedelta(minutes=1), "movable": False}
        job = client.submit("true", owner="lab", checkpoint="state", **fields)
        waiting = until(lambda: [it for it in client.jobs(state="queued") if it.id == job.id])
        assert waiting[0].owner == "lab" and "gpu" in client.get(job).waiting
        client.cancel(job)


def token(text):
    return "plimsoll1_" + base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


PARTS = {"url": "tls://127.0.0.1:1", "ca": "x", "user": "u", "password": "hunter2"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("hunter2", "not a token"),
        ("plimsoll2_hunter2", "later release"),
        (token(json.dumps(PARTS))[:-9], "cut short"),
        (token(json.dumps(PARTS)), "damaged"),
        (token("[]"), "damaged"),
        (token(json.dumps(PARTS | {"namespace": "n"})), "authority is damaged"),
    ],
)
def test_a_bad_token_is_explained_and_not_repeated(text, words):
    with pytest.raises(ValueError, match=words) as caught:
        plimsoll.Client(join=text)
    assert "hunter2" not in str(caught.value) and text not in str(caught.value)


@pytest.fixture
def invite(tmp_path):
    """Starts `plimsoll server` and a node, and gives the function that invites."""
    processes, data = [], f"--data-dir={tmp_path / 'server'}"

    def start(*arguments):
        with (tmp_path / f"{arguments[0]}.log").open("w") as log:
            processes.append(subprocess.Popen([PLIMSOLL, *arguments], stdout=log, stderr=log))

    def invite(*arguments):
        command = [PLIMSOLL, "invite", *arguments, data]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def address():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return f"127.0.0.1:{probe.getsockname()[1]}"

    try:
        start("server", f"--listen={address()}", data)
        log = tmp_path / "server.log"
        until(lambda: "add a machine" in log.read_text() or processes[0].poll() is not None)
        assert processes[0].poll() is None, log.read_text()
        start("agent", f"--join={invite('node', 'n1')}", f"--work-dir={tmp_path / 'n1'}")
        yield invite
    finally:
        for process in reversed(processes):
            process.terminate()
            process.wait()


def test_users_of_a_server_join_by_token(invite, cluster, tmp_path, monkeypatch, caplog):
    ann, bob = invite("user", "ann"), invite("user", "bob")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/note").write_text("shared")
    (tmp_path / "tool").write_text("#!/bin/sh\necho ran")
    (tmp_path / "tool").chmod(0o755)
    fields, data = (
        {"bundle": tmp_path / "src", "inputs": {"tool": tmp_path / "tool"}},
        os.urandom(10**6),
    )

    def work(data):
        with open("note") as note:
            return note.read(), subprocess.check_output("./tool"), data[::-1]

    # Both bring the same bundle and input. A token counts for more than NATS_URL.
    for join in (ann, f" {bob[:50]}\r\n  {bob[50:]}"):
        with plimsoll.Executor(join=join, **fields) as pool:
            assert pool.submit(work, data).result() == ("shared", b"ran\n", data[::-1])

    monkeypatch.setenv("PLIMSOLL_JOIN", ann)
    with plimsoll.Client() as client:
        assert client.submit("true", owner="bob").result().owner == "ann"
        anns = client.upload(b"x")
    with pytest.raises(ValueError, match="the token is for the namespace"):
        plimsoll.Client(namespace="other")

    monkeypatch.setenv("PLIMSOLL_JOIN", "")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    subprocess.run([PLIMSOLL, "login", bob], check=True, capture_output=True)
    with plimsoll.Client() as client:
        assert client.nodes()[0].labels["site"] == "here", "NATS_URL counts for more than that"
    monkeypatch.delenv("NATS_URL")
    with plimsoll.Client() as client:
        assert client.call("true").owner == "bob"
        with pytest.raises(plimsoll.Error, match="is ann's, and not bob's"):
            client.remove(anns)
        assert client.read(anns) == b"x"

    limit = [PLIMSOLL, "owners", "bob", "--max-queued=2", f"--join={invite('admin', 'root')}"]
    subprocess.run(limit, check=True, capture_output=True)
    never = {"resources": {"gpu": 1}}
    with plimsoll.Client() as client, plimsoll.Executor(**never) as pool:
        job, future = client.submit("true", **never), pool.submit(int)
        until(lambda: len(unfinished(client)) == 2)
        with pytest.raises(plimsoll.JobError, match="was rejected"):
            client.submit("true", batch="late").result()
        assert [it.state for it in client.wait_batch("late")] == ["failed"]
        with plimsoll.Executor() as other, pytest.raises(plimsoll.JobError, match="was rejected"):
            list(other.map(abs, range(9)))

        invite("user", "bob", "--revoke")
        for wait in (job.result, future.result, lambda: client.submit("true"), plimsoll.Client):
            with pytest.raises(plimsoll.Error, match="revoked"):
                wait()
    assert "eof_received" not in caplog.text
