"""A job's fields as keywords, and as the protocol spells them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Protocol, TypedDict

from ._connection import Connection, encode
from ._replies import Json
from ._settings import StrPath

Duration = float | str | timedelta
Command = str | Sequence[StrPath]

# The owner's header at its longest, which counts towards NATS's `max_payload`.
_HEADER_BYTES = 96


class HasId(Protocol):
    @property
    def id(self) -> str: ...


class CommonFields(TypedDict, total=False):
    """The fields that suit a function as well as a program."""

    kind: str
    size: float
    needs: Mapping[str, float | str]
    requires: Mapping[str, str]
    resources: Mapping[str, int]
    priority: int
    urgent: bool
    env: Mapping[str, StrPath]
    cwd: StrPath
    inputs: Mapping[str, StrPath | bytes]
    outputs: Sequence[str]
    bundle: StrPath
    setup: Command
    timeout: Duration
    deadline: Duration
    retries: int
    retry_delay: Duration
    max_losses: int
    grace: Duration
    checkpoint: StrPath
    movable: bool
    exclusive: bool
    batch: str
    after: Sequence[str | HasId]
    after_batch: str
    always: bool
    owner: str
    meta: Any


class JobFields(CommonFields, total=False):
    id: str
    warm: bool
    work: str
    stdin: str | bytes
    stdin_file: StrPath


def id_of(job: str | HasId) -> str:
    name = job if isinstance(job, str) else job.id
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"the job id {name!r} must be 1 to 64 letters, digits, _ or -")
    return name


def spell(fields: Mapping[str, Any]) -> Json:
    """Leaves out what is None, and turns Python's values into JSON's. Files are left as given."""
    job = {name: value for name, value in fields.items() if value is not None}
    for name in job.keys() & {"after", "outputs"}:
        if isinstance(job[name], str):
            raise TypeError(f"`{name}` takes a list, such as [{job[name]!r}]")
    if "id" in job:
        id_of(job["id"])
    if "after" in job:
        job["after"] = [id_of(earlier) for earlier in job["after"]]
    if "bundle" in job and "cwd" in job:
        raise ValueError("`bundle` cannot go with `cwd`: a bundle appears in the job's own folder")
    for name in job.keys() - {"inputs", "stdin", "stdin_file", "meta"}:
        job[name] = _plain(job[name])
    return job


def message(connection: Connection, job: Json) -> bytes:
    payload, most = encode(job), connection.nats.max_payload - _HEADER_BYTES
    if len(payload) > most:
        raise ValueError(f"the job is {len(payload):,} bytes, and NATS carries at most {most:,}")
    return payload


def _plain(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value
