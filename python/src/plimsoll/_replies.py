"""The cluster's replies, as typed values. Fields that a later release adds are ignored."""

from __future__ import annotations

import binascii
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a job's last attempt used. Memory is in bytes."""

    wall_seconds: float
    cpu_seconds: float
    peak_memory: int
    gpu_busy_seconds: float | None = None
    peak_gpu_memory: int | None = None
    """These two are set if it held GPUs that its node can read."""


@dataclass(frozen=True, kw_only=True)
class JobInfo:
    """Where a job stands, and its result once it has ended."""

    id: str
    state: str
    """`queued`, `running`, `succeeded`, `failed`, `cancelled`, `timed_out` or `rejected`."""
    kind: str | None
    batch: str | None
    owner: str
    node: str | None
    waiting: str | None
    """Why it is queued."""
    attempts: int
    exit_code: int | None
    signal: int | None
    reason: str | None
    """Why it failed, where the exit code does not say. `message` is the same for people."""
    message: str | None
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    truncated: bool
    """Whether some of its stdout is missing here."""
    outputs: Mapping[str, str]
    """Each file that was kept, with its object for `Client.download`."""
    usage: Usage | None
    meta: Any

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """Past 64 KiB, its start and its end. `Client.output` has all of it."""
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """What a node offers of one resource, and how much of it is measured to be in use."""

    total: float
    used: float


@dataclass(frozen=True, kw_only=True)
class Node:
    """A machine of the cluster. Memory and disk are in bytes."""

    name: str
    state: str
    version: str
    labels: Mapping[str, str]
    jobs: int
    cpus: Capacity
    memory: Capacity
    disk: Capacity
    resources: Mapping[str, Capacity]
    """Counted ones, such as `gpu`, with how many are held."""
    reserved: Sequence[str] = ()
    """If there are any, it takes only jobs that require one as a label or hold it as a resource."""


@dataclass(frozen=True, kw_only=True)
class Kind:
    """What a job of some kind is expected to use. Memory and disk are in bytes."""

    name: str
    finished: int
    """The attempts that ran to their end, and were learned from."""
    cpus: float
    memory: int
    disk: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened to a job or to a node."""

    type: str
    time: datetime
    job: str | None
    node: str | None
    fields: Mapping[str, Any] = field(repr=False)
    """The whole event, as the protocol has it."""


def has_ended(job: Json) -> bool:
    return job["state"] not in ("queued", "running")


def bytes_of(output: Json | None) -> bytes:
    if not output:
        return b""
    if "base64" in output:
        return binascii.a2b_base64(output["base64"])
    text: str = output.get("text", "")
    return text.encode()


def job_info(job: Json) -> JobInfo:
    usage = job.get("usage")
    return JobInfo(
        id=job["id"],
        state=job["state"],
        kind=job.get("kind"),
        batch=job.get("batch"),
        owner=job.get("owner", "default"),
        node=job.get("node"),
        waiting=job.get("waiting"),
        attempts=job.get("attempts") or job.get("attempt") or 0,
        exit_code=job.get("exit_code"),
        signal=job.get("signal"),
        reason=job.get("reason"),
        message=job.get("message"),
        stdout_bytes=bytes_of(job.get("stdout")),
        stderr_bytes=bytes_of(job.get("stderr")),
        truncated=job.get("stdout", {}).get("truncated", False),
        outputs={output["name"]: output["object"] for output in job.get("outputs", ())},
        usage=Usage(**{name: usage.get(name) for name in Usage.__annotations__}) if usage else None,
        meta=job.get("meta"),
    )


def node_info(node: Json) -> Node:
    def capacity(figures: Json) -> Capacity:
        return Capacity(total=figures["total"], used=figures["used"])

    return Node(
        name=node["name"],
        state=node["state"],
        version=node["version"],
        labels=node.get("labels", {}),
        jobs=node["jobs"],
        cpus=capacity(node["cpus"]),
        memory=capacity(node["memory"]),
        disk=capacity(node["disk"]),
        resources={name: capacity(it) for name, it in node.get("resources", {}).items()},
        reserved=tuple(node.get("reserved", ())),
    )


def kind_info(kind: Json) -> Kind:
    figures = {name: kind[name] for name in Kind.__annotations__ if name != "name"}
    return Kind(name=kind["kind"], **figures)


def event_info(event: Json) -> Event:
    # Python 3.10 reads neither a `Z` nor nanoseconds.
    seconds, _, fraction = event["time"].rstrip("Z").partition(".")
    time = datetime.fromisoformat(f"{seconds}.{fraction[:6]:0<6}").replace(tzinfo=timezone.utc)
    return Event(
        type=event["type"], time=time, job=event.get("id"), node=event.get("node"), fields=event
    )
