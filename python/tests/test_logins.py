import base64
import json
import os
import socket
import subprocess
import time

import nkeys
import pytest
from harness import PLIMSOLL

import plimsoll


def connects(*server, **options):
    plimsoll.Client(*server, **options).close()
    return True


def refused(words, *server, **options):
    with pytest.raises((plimsoll.Error, ValueError), match=words) as caught:
        plimsoll.Client(*server, **options)
    return "hunter2" not in str(caught.value)


def test_a_password_by_keyword_variable_or_url(own_cluster, monkeypatch):
    url = own_cluster('authorization {user: ann, password: "p@ss,word"}').url
    assert connects(url, user="ann", password="p@ss,word")
    assert connects(url.replace("//", "//ann:p%40ss%2Cword@"))
    assert refused("refused the login", url.replace("//", "//ann:hunter2@"))
    assert refused("refused the login", url)
    for name, value in {"URL": url, "USER": "ann", "PASSWORD": "p@ss,word", "TOKEN": ""}.items():
        monkeypatch.setenv(f"NATS_{name}", value)
    assert connects()
    assert refused("refused the login", password="hunter2")


def test_a_token(own_cluster):
    url = own_cluster("authorization {token: sesame}").url
    assert connects(url, token="sesame") and connects(url, user="sesame")
    assert connects(url.replace("//", "//sesame@"))
    assert refused("refused the login", url, token="hunter2")


def key(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def jwt(issuer, subject, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    body |= {"iat": int(time.time()), "nats": {"version": 2, **claims}}
    parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, body]
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encode(issuer.sign(signed))).decode()


def test_an_nkey(own_cluster, tmp_path):
    user = key(nkeys.PREFIX_BYTE_USER)
    url = own_cluster(f"authorization {{users: [{{nkey: {user.public_key.decode()}}}]}}").url
    (tmp_path / "good").write_text(f"# a comment\r\n{user.seed.decode()}\r\n")
    (tmp_path / "bad").write_bytes(key(nkeys.PREFIX_BYTE_USER).seed)
    assert connects(url, nkey=tmp_path / "good")
    assert refused("refused the login", url, nkey=tmp_path / "bad")
    assert refused("no user's seed", url, nkey=tmp_path / "test.conf")
    assert refused("the `nkey` file: No such", url, nkey=user.seed.decode())


def test_a_creds_file(own_cluster, tmp_path):
    operator, user = key(nkeys.PREFIX_BYTE_OPERATOR), key(nkeys.PREFIX_BYTE_USER)
    system, account = key(nkeys.PREFIX_BYTE_ACCOUNT), key(nkeys.PREFIX_BYTE_ACCOUNT)
    limits = {"subs": -1, "data": -1, "payload": -1}
    accounts = {
        it.public_key.decode(): jwt(operator, it, type="account", limits=limits | {"conn": -1})
        for it in (system, account)
    }
    url = own_cluster(
        f"operator: {jwt(operator, operator, type='operator')}\nresolver: MEMORY\n"
        f"system_account: {system.public_key.decode()}\nresolver_preload: {json.dumps(accounts)}"
    ).url
    (tmp_path / "creds").write_text(
        f"-----BEGIN NATS USER JWT-----\n{jwt(account, user, type='user', **limits)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
    )
    assert connects(url, creds=tmp_path / "creds")
    assert refused("no JWT", url, creds=tmp_path / "test.conf")


@pytest.mark.parametrize("first", [False, True])
def test_tls_with_a_private_authority_and_a_client_certificate(own_cluster, tmp_path, first):
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE "
    signed += "-addext subjectAltName=IP:127.0.0.1"
    for name, signing in {"ca": "", "other": "", "server": signed, "client": signed}.items():
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
        command += f"-subj /CN={name} -keyout {name}.key -out {name}.pem {signing}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    files = "cert_file: server.pem, key_file: server.key, ca_file: ca.pem"
    url = own_cluster(f"tls {{{files}, verify: true, handshake_first: {first}}}").url
    own = {"tlscert": tmp_path / "client.pem", "tlskey": tmp_path / "client.key", "tlsfirst": first}
    assert connects(url, tlsca=tmp_path / "ca.pem", **own)
    assert refused("TLS .* failed", url, tlsca=tmp_path / "other.pem", **own)
    assert refused("go together", url, tlscert=tmp_path / "client.pem")


def test_the_selected_context_gives_what_nothing_else_does(own_cluster, tmp_path, monkeypatch):
    url = own_cluster("authorization {user: ann, password: secret}").url
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    folder = tmp_path / "nats/context"
    folder.mkdir(parents=True)
    context = {"url": url, "user": "ann", "password": "secret", "creds": ""}
    (folder / "work.json").write_text(json.dumps(context))
    (folder / "proxied.json").write_text('{"socks_proxy": "x"}')
    (tmp_path / "nats/context.txt").write_text("work\n")
    assert connects() and connects(context=folder / "work.json")
    assert refused("refused the login", token="hunter2")
    assert refused("refused the login", url, context=False)
    assert refused("socks_proxy", context="proxied")
    assert refused("absent.json", context="absent")


@pytest.mark.parametrize("url", ["nats://u:1/hunter2@a", "http://u:hunter2@a", "u:h,hunter2@a:1"])
def test_a_bad_url_is_refused_without_its_password(url):
    assert refused("percent-encode", url)


def test_a_missing_server_or_cluster_is_explained(cluster):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"nats://127.0.0.1:{unused.getsockname()[1]}"
        assert refused("cannot reach.*plimsoll dev", dead)
        assert connects(f"{dead}, {cluster.url}")
    with plimsoll.Executor(namespace="other", patience=0.1) as pool:
        assert "check `namespace`" in str(pool.submit(int).exception())


def works_whole(**options):
    with plimsoll.Client(**options) as client, plimsoll.Executor(**options) as pool:
        data = os.urandom(600_000)
        job = client.submit("cp in out; cat in", inputs={"in": data}, outputs=["out"], batch="b")
        stored = job.result().outputs["out"]
        assert client.read(stored) == b"".join(client.output(job)) == data
        client.remove(stored)
        assert client.call(["echo"]).stdout == "\n"
        assert [ended.id for ended in client.wait_batch("b")] == [job.id]
        assert next(client.events(replay=True)).job == job.id
        assert pool.submit(bytes, data).result() == data
    return True


def test_the_client_role_suffices(own_cluster, tmp_path):
    command = [PLIMSOLL, "nats-config", "--namespace=lab", "--nodes=n1", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    cluster = own_cluster('include "accounts.conf"')

    def login(name):
        lines = (tmp_path / f"{name}.env").read_text().splitlines()
        return dict(line.split("=", 1) for line in lines) | {"NATS_URL": cluster.url}

    cluster.services(env=login("service"))
    cluster.node("n1", env=login("node-n1"))
    password = login("client")["NATS_PASSWORD"]
    assert works_whole(server=cluster.url, namespace="lab", user="client", password=password)


def test_a_domain_and_an_inbox_prefix(own_cluster):
    confined = 'publish: {deny: "$JS.API.STREAM.CREATE.>"}, subscribe: ["mine.>", "plimsoll.>"]'
    users = f"{{user: all, password: a}}, {{user: me, password: b, permissions: {{{confined}}}}}"
    cluster = own_cluster(f"jetstream {{domain: hub}}\nauthorization {{users: [{users}]}}")
    login = {"NATS_USER": "all", "NATS_PASSWORD": "a"}
    cluster.services(env=login)
    cluster.node("n1", env=login)
    options = {"server": cluster.url, "user": "me", "password": "b", "inbox_prefix": "mine"}
    assert works_whole(**options, js_domain="hub")
    elsewhere = plimsoll.Client(**options, js_domain="other", patience=0)
    with elsewhere, pytest.raises(plimsoll.UnavailableError, match="js_domain"):
        elsewhere.upload(b"x")
