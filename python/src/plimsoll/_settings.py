"""Where NATS is and how to log in: a token, or keywords, variables and a NATS context."""

from __future__ import annotations

import getpass
import json
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict
from urllib.parse import unquote, urlsplit

from nats.aio.client import RawCredentials

from . import _invitation
from ._keywords import check_keywords

StrPath = str | os.PathLike[str]

_DEFAULT_SERVER = "nats://127.0.0.1:4222"
# Outlasts a failover, and the election of a stream's leader, which takes up to 9 s.
_PATIENCE = 15.0

VARIABLES = {
    "join": "PLIMSOLL_JOIN",
    "server": "NATS_URL",
    "namespace": "PLIMSOLL_NAMESPACE",
    "user": "NATS_USER",
    "password": "NATS_PASSWORD",
    "token": "NATS_TOKEN",
    "nkey": "NATS_NKEY",
    "creds": "NATS_CREDS",
    "tlsca": "NATS_CA",
    "tlscert": "NATS_CERT",
    "tlskey": "NATS_KEY",
    "context": "NATS_CONTEXT",
}
_CONTEXT_KEYS = {
    "server": "url",
    "tlsca": "ca",
    "tlscert": "cert",
    "tlskey": "key",
    "tlsfirst": "tls_first",
    "inbox_prefix": "inbox_prefix",
}
_PATHS = ("nkey", "creds", "tlsca", "tlscert", "tlskey")
# With one of these, the login that `plimsoll login` has remembered is not meant.
_OWN_CHOICES = ("server", "user", "password", "token", "nkey", "creds", "context")


class Options(TypedDict, total=False):
    """The connection's keywords, which are named as the command line's flags are."""

    join: str | None
    namespace: str | None
    user: str | None
    password: str | None
    token: str | None
    nkey: StrPath | None
    creds: StrPath | None
    tlsca: StrPath | None
    tlscert: StrPath | None
    tlskey: StrPath | None
    tlsfirst: bool
    js_domain: str | None
    js_api_prefix: str | None
    inbox_prefix: str | None
    context: StrPath | Literal[False] | None
    patience: float


@dataclass(frozen=True)
class Settings:
    servers: list[str]
    """Without credentials, so that messages may show them."""
    namespace: str
    api_prefix: str
    patience: float
    owner: str
    """Whose its jobs are, unless they or its login say otherwise."""
    is_invited: bool
    login: dict[str, Any] = field(repr=False)
    """Keywords for nats-py's `connect`."""


def resolve(options: Mapping[str, Any]) -> Settings:
    check_keywords(options, ["server", *Options.__annotations__])
    # Compose and systemd pass an unset variable on as an empty one.
    given: dict[str, Any] = {k: os.environ[v] for k, v in VARIABLES.items() if os.environ.get(v)}
    given |= {key: value for key, value in options.items() if value is not None}
    if invitation := _find_invitation(given):
        if given.get("namespace", "plimsoll") not in ("plimsoll", invitation.namespace):
            raise ValueError(f"the token is for the namespace {invitation.namespace!r}")
        given = {key: given[key] for key in given.keys() & {"patience", "inbox_prefix"}}
        given |= {"server": invitation.url, "namespace": invitation.namespace}
        given |= {"user": invitation.user, "password": invitation.password}
    elif given.get("context") is not False:
        given = _from_context(given) | given

    namespace = given.get("namespace", "plimsoll")
    if not re.fullmatch(r"[a-z0-9-]{1,32}", namespace):
        raise ValueError(f"the namespace {namespace!r} must be 1 to 32 of a-z, 0-9 and -")
    for key in ("js_domain", "js_api_prefix", "inbox_prefix"):
        if key in given and not re.fullmatch(r"[^\s*>.]+(\.[^\s*>.]+)*", given[key]):
            raise ValueError(f"`{key}` takes a name without spaces, wildcards or stray dots")
    api_prefix = given.get("js_api_prefix", "$JS.API")
    if "js_domain" in given:
        api_prefix = f"$JS.{given['js_domain']}.API"

    servers, in_url = _split_servers(given.get("server", _DEFAULT_SERVER))
    login = _login(in_url | given) | (_trust(invitation.ca) if invitation else _tls(given))
    login["inbox_prefix"] = given.get("inbox_prefix", "_INBOX")
    patience, owner = given.get("patience", _PATIENCE), _owner(login.get("user", ""))
    return Settings(servers, namespace, api_prefix, patience, owner, bool(invitation), login)


def _configuration(name: str) -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), name)


def _find_invitation(given: Mapping[str, Any]) -> _invitation.Invitation | None:
    if given.get("join"):
        return _invitation.parse(given["join"], "`join`, or PLIMSOLL_JOIN,")
    remembered = _configuration("plimsoll/login")
    if given.keys() & _OWN_CHOICES or not os.path.isfile(remembered):
        return None
    return _invitation.parse(_read("login", remembered), f"the login in {remembered}")


def _owner(nats_user: str) -> str:
    if person := re.fullmatch(r"(?:user|admin)-(.+)", nats_user):
        name = person[1]
    else:
        try:
            name = os.environ.get("USER") or getpass.getuser()
        except (KeyError, OSError):
            # As in a container that runs under a bare number.
            name = str(os.getuid())
    return re.sub(r"[^A-Za-z0-9_.@-]", "_", name)[:64]


def _from_context(given: Mapping[str, Any]) -> dict[str, Any]:
    folder = _configuration("nats")
    name = os.fspath(given.get("context", ""))
    if not name and os.path.isfile(folder / "context.txt"):
        name = _read("context", folder / "context.txt").strip()
    if not name:
        return {}
    is_file = name.lower().endswith(".json") and os.path.isfile(name)
    path = name if is_file else folder / "context" / f"{name}.json"
    try:
        context = {key: value for key, value in json.loads(_read("context", path)).items() if value}
    except (json.JSONDecodeError, AttributeError):
        raise ValueError(f"the NATS context {path} is not a JSON object") from None

    keys, unsupported = dict(_CONTEXT_KEYS), ["socks_proxy"]
    # Two logins do not mix.
    if not (given.keys() & {"user", "token", "creds", "nkey"} or "@" in given.get("server", "")):
        keys |= {key: key for key in ("user", "password", "token", "creds", "nkey")}
        unsupported += ["nsc", "user_jwt"]
    if not given.keys() & {"js_domain", "js_api_prefix"}:
        keys |= {"js_domain": "jetstream_domain", "js_api_prefix": "jetstream_api_prefix"}
    for key in context.keys() & unsupported:
        advice = "give another `context`, or context=False"
        raise ValueError(f"`{key}` in the NATS context {name!r} is not supported: {advice}")
    found = {ours: context[theirs] for ours, theirs in keys.items() if theirs in context}
    for key in found.keys() & _PATHS:
        found[key] = os.path.expanduser(os.path.expandvars(found[key].removeprefix("file://")))
    return found


def _split_servers(urls: str) -> tuple[list[str], dict[str, str]]:
    """The servers, and the login that was taken out of their URLs. No error repeats a secret."""
    invalid = ValueError(
        "`server` takes URLs such as nats://host:4222, separated by commas; "
        "percent-encode any punctuation in a password"
    )
    servers: list[str] = []
    login = {}
    for text in map(str.strip, urls.split(",")):
        # A comma in a password cuts its URL in two, of which only the second has the `@`.
        if servers and "@" in text and "://" not in text:
            raise invalid
        try:
            url = urlsplit(text if "://" in text else f"nats://{text}")
            is_sound = url.hostname and url.port != 0 and url.scheme in ("nats", "tls", "ws", "wss")
        except ValueError:
            raise invalid from None
        if not is_sound or len(url.path) > 1 or url.query or url.fragment:
            raise invalid
        if url.username:
            login = {"user": unquote(url.username), "password": unquote(url.password or "")}
        servers.append(f"{url.scheme}://{url.netloc.rpartition('@')[2]}")
    return servers, login


def _login(given: Mapping[str, Any]) -> dict[str, Any]:
    login: dict[str, Any] = {}
    user, password = given.get("user"), given.get("password")
    if user and password:
        login |= {"user": user, "password": password}
    elif password:
        raise ValueError("`password` needs `user`")
    if token := given.get("token") or (None if password else user):
        login["token"] = token
    if "nkey" in given:
        seed = re.search(r"^\s*(SU[A-Z2-7]{56})\s*$", _read("nkey", given["nkey"]), re.MULTILINE)
        if not seed:
            raise ValueError(f"the `nkey` file {given['nkey']} contains no user's seed")
        login["nkeys_seed_str"] = seed[1]
    if "creds" in given:
        # nats-py reads a file without these lines for ever.
        text = _read("creds", given["creds"])
        if "BEGIN NATS USER JWT" not in text or "BEGIN USER NKEY SEED" not in text:
            raise ValueError(f"the `creds` file {given['creds']} contains no JWT and seed")
        login["user_credentials"] = RawCredentials(text)
    return login


def _tls(given: Mapping[str, Any]) -> dict[str, Any]:
    files = [key for key in ("tlsca", "tlscert", "tlskey") if key in given]
    if ("tlscert" in files) != ("tlskey" in files):
        raise ValueError("`tlscert` and `tlskey` go together")
    if not files and not given.get("tlsfirst"):
        return {}
    for key in files:
        _read(key, given[key])
    try:
        context = ssl.create_default_context(cafile=given.get("tlsca"))
        if "tlscert" in files:
            context.load_cert_chain(given["tlscert"], given["tlskey"])
    except ssl.SSLError as error:
        raise ValueError(f"cannot use the files in {', '.join(files)}: {error}") from None
    return {"tls": _lenient(context), "tls_handshake_first": bool(given.get("tlsfirst"))}


def _trust(authority: str) -> dict[str, Any]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=authority)
    except (ssl.SSLError, ValueError, TypeError):
        raise ValueError("the token's authority is damaged: copy the whole token again") from None
    # A token lists its server's addresses with the best first.
    return {"tls": _lenient(context), "dont_randomize": True}


def _lenient(context: ssl.SSLContext) -> ssl.SSLContext:
    # From Python 3.13 this would refuse private authorities that the command line accepts.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _read(key: str, path: StrPath) -> str:
    # A seed or a key is easily given in place of its file's name.
    is_secret = re.search(r"-----|^SU\w{56}$", os.fspath(path))
    shown = "" if is_secret else f" {path}"
    try:
        data = Path(path).read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise ValueError(f"cannot read the `{key}` file{shown}: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"the `{key}` file{shown} is not text") from None
    return text.replace("\r\n", "\n")
