"""One connection to NATS, and requests that are asked again through an outage."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import nats.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg

from ._errors import Error, NotFoundError, UnavailableError
from ._replies import Json
from ._settings import Settings

T = TypeVar("T")

log = logging.getLogger("plimsoll")

# A request whose reply takes longer is taken as lost.
ANSWER = 3.0
# Between tries: doubling from the first, so that a blip is short and an outage is quiet.
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.5
# NATS's default `max_payload`, which Plimsoll's sizes are chosen for.
_USUAL_PAYLOAD = 1 << 20
_NO_MESSAGE = 10037
# While a server takes up an invitation, it refuses whoever is just logging in.
_RELOAD = 2.0
# So many refusals of a reconnect take longer than that, and mean that the token is revoked.
_REFUSALS = 10
# How the distributor refuses a user's change to the file store.
FORBIDDEN, OVER_SHARE = 403, 507


class BusyError(UnavailableError):
    """A refusal that asking again at once does not mend."""


class _RefusedError(Error):
    """NATS did not take the login."""


class Connection:
    """Comes back by itself for as long as it is open. It owns the tasks that use it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.namespace = settings.namespace
        self.address = ",".join(settings.servers)
        self.owner_header = {"Plimsoll-Owner": settings.owner}
        self.nats = Nats()
        self.gaps = 0
        """Rises whenever messages may have been missed."""
        self.revocation: Error | None = None
        """Set once the server no longer knows the token, which ends the connection."""
        self._failed_tries: int | None = 0
        self._refusals = 0
        self._denial = ""
        self._tasks: set[asyncio.Task[Any]] = set()

    async def open(self) -> None:
        logging.getLogger("asyncio").addFilter(_is_worth_logging)
        end = time.monotonic() + (_RELOAD if self.settings.is_invited else 0)
        while True:
            try:
                return await self._try_each_server()
            except _RefusedError:
                if time.monotonic() >= end:
                    raise
            await asyncio.sleep(LONGEST_PAUSE)

    async def _try_each_server(self) -> None:
        self.nats, self._failed_tries = Nats(), 0
        try:
            await self.nats.connect(
                list(self.settings.servers),
                name=f"plimsoll python {socket.gethostname()}-{os.getpid()}",
                error_cb=self._on_error,
                reconnected_cb=self._on_gap,
                closed_cb=self._on_gap,
                lame_duck_mode_cb=self.nats.force_reconnect,
                connect_timeout=3,
                max_reconnect_attempts=-1,
                reconnect_time_wait=0.25,  # type: ignore[arg-type]
                ping_interval=2,
                max_outstanding_pings=3,
                # Nothing is kept for after a reconnect, when its sender may have given up.
                pending_size=0,
                **self.settings.login,
            )
        except BaseException as error:
            await self.close()
            if isinstance(error, nats.errors.Error | ImportError):
                raise Error(f"cannot connect to NATS at {self.address}: {error}") from None
            raise
        self._failed_tries = None

    async def close(self) -> None:
        # Before Python 3.12, `wait_for` may swallow a cancellation.
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=FIRST_PAUSE)
        try:
            if self.nats.options:
                await asyncio.wait_for(self.nats.close(), ANSWER)
        except (OSError, asyncio.TimeoutError) as error:
            log.debug("the connection did not close cleanly: %r", error)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def fit(self, size: int) -> int:
        """Halves a size that suits NATS's default `max_payload`, until it suits this server's."""
        return size >> ((_USUAL_PAYLOAD - 1) // self.nats.max_payload).bit_length()

    def store_name(self, suffix: str) -> str:
        return f"{self.namespace.upper()}_{suffix}"

    async def subscribe(self, subject: str, callback: Callable[[Msg], Awaitable[None]]) -> Any:
        self.check_open()
        return await self.nats.subscribe(subject, cb=callback)

    def check_open(self) -> None:
        if self._failed_tries is not None:
            raise Error("the client is not connected: use `async with`, or await its `connect()`")
        if self.revocation:
            raise Error(str(self.revocation))
        if self.nats.is_closed:
            cause = f": {self.nats.last_error}" if self.nats.last_error else ""
            raise Error(f"the connection to NATS at {self.address} is closed{cause}")

    def silence(self, responder: str) -> UnavailableError:
        if not self.nats.is_connected:
            return UnavailableError(f"lost the connection to NATS at {self.address}")
        advice = self._denial or "start the services, or check `namespace` and `js_domain`"
        where = f"of `{self.namespace}` at {self.address}"
        return UnavailableError(f"no answer from {responder} {where}: {advice}")

    async def request(
        self,
        responder: str,
        subject: str,
        payload: bytes,
        timeout: float = ANSWER,
        headers: dict[str, str] | None = None,
    ) -> Msg:
        self.check_open()
        if not self.nats.is_connected:
            raise self.silence(responder)
        try:
            return await self.nats.request(subject, payload, timeout, headers=headers)
        except nats.errors.Error:
            raise self.silence(responder) from None

    async def persist(
        self, attempt: Callable[[], Awaitable[T]], patience: float | None = None
    ) -> T:
        """Repeats `attempt` while the cluster is unavailable, until patience runs out."""
        end = time.monotonic() + (self.settings.patience if patience is None else patience)
        pause = FIRST_PAUSE
        while True:
            try:
                return await attempt()
            except UnavailableError as error:
                if isinstance(error, BusyError) or time.monotonic() >= end:
                    raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    async def ask(self, query: str, request: Json, timeout: float = ANSWER) -> bytes:
        subject = f"{self.namespace}.api.{query}"
        headers = self.owner_header if query == "call" else None
        reply = await self.request("the distributor", subject, encode(request), timeout, headers)
        return reply.data

    async def query_once(self, query: str, request: Json, timeout: float = ANSWER) -> Json:
        return interpret(await self.ask(query, request, timeout))

    async def query(
        self, query: str, request: Json, timeout: float = ANSWER, patience: float | None = None
    ) -> Json:
        return await self.persist(lambda: self.query_once(query, request, timeout), patience)

    async def jetstream(self, call: str, stream: str, request: Json | None = None) -> Json:
        """Calls JetStream's API. The reply is empty if the message that was asked for is absent."""
        subject = f"{self.settings.api_prefix}.{call}.{stream}"
        payload = encode(request) if request else b""

        async def attempt() -> Json:
            reply: Json = json.loads((await self.request(stream, subject, payload)).data)
            if "error" not in reply:
                return reply
            if reply["error"].get("err_code") == _NO_MESSAGE:
                return {}
            if reply["error"].get("code") == FORBIDDEN:
                raise Error(reply["error"]["description"])
            advice = "start the services, or check `namespace`"
            raise UnavailableError(f"{stream}: {reply['error'].get('description')}: {advice}")

        return await self.persist(attempt)

    async def _on_gap(self) -> None:
        self._refusals = 0
        self.gaps += 1

    async def _on_error(self, error: Exception) -> None:
        log.debug("NATS: %r", error)
        if self._failed_tries is not None:
            self._failed_tries += 1
            # Nothing else ends nats-py's first connect, if it is to reconnect for ever later.
            if self._failed_tries >= len(self.settings.servers) or _is_refusal(error):
                raise self._explain(error) from None
        elif isinstance(error, nats.errors.SlowConsumerError):
            self.gaps += 1
        elif "permissions violation" in str(error):
            self._denial = f"this login may not be a client's ({error})"
        elif self.settings.is_invited and _is_refusal(error):
            self._refusals += 1
            if self._refusals == _REFUSALS:
                self.revocation = self._explain(error)
                self.spawn(self.nats.close())

    def _explain(self, error: Exception) -> Error:
        where = f"NATS at {self.address}"
        # A server closes the connection as it refuses, and the reset may overtake its reason.
        if _is_refusal(error) or isinstance(error, ConnectionResetError | BrokenPipeError):
            advice = "check `user` and `password`, `token`, `nkey` or `creds`, or their variables"
            if self.settings.is_invited:
                advice = "the token has been revoked or replaced, so ask for a new one"
            return _RefusedError(f"{where} refused the login ({error}): {advice}")
        if isinstance(error, ssl.SSLError | nats.errors.SecureConnWantedError):
            return Error(f"TLS with {where} failed: {error}: check `tlsca`, `tlscert` and `tlskey`")
        if isinstance(error, asyncio.TimeoutError):
            advice = "if its TLS has `handshake_first`, give tlsfirst=True"
            return UnavailableError(f"{where} did not answer: {advice}")
        advice = "set NATS_URL or `server`, use `plimsoll login`, or start one: `plimsoll dev`"
        return UnavailableError(f"cannot reach {where} ({error}): {advice}")


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """nats-py starts TLS in a way that has asyncio warn, needlessly, as each connection ends."""
    return not str(record.msg).startswith("returning true from eof_received()")


def _is_refusal(error: Exception) -> bool:
    return "authorization" in str(error).lower()


def encode(message: Json) -> bytes:
    return json.dumps(message, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode()


def interpret(data: bytes) -> Json:
    """The distributor's reply, or its failure as an exception."""
    reply: Json = json.loads(data)
    if "error" not in reply:
        return reply
    error = reply["error"]
    if error.get("busy") or reply.get("busy"):
        raise BusyError(error["message"])
    kinds = {"not_found": NotFoundError, "bad_request": ValueError, "unavailable": UnavailableError}
    raise kinds.get(error["code"], Error)(error["message"])
