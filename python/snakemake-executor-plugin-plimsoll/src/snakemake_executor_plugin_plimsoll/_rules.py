"""What a job of Snakemake's says about itself, in Plimsoll's terms."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

# Snakemake's own `Job` or `GroupJob`. Its interface for plug-ins leaves out a job's priority, and
# where its resources come from.
Job = Any

_GPU_NAMES = ("gpu", "gpus", "nvidia_gpu")
# A resource that depends on a file which the same group has yet to make.
_NOT_KNOWN_YET = "<TBD>"
_MEGABYTE = 10**6
_MOST_PRIORITY = 2**31 - 1
_LONGEST_NAME = 200


def workflow_name(snakefile: str) -> str:
    """The same for every run of one Snakefile, wherever it works."""
    folder = Path(snakefile).parent
    project = folder.parent if folder.name == "workflow" else folder
    return f"{_cut(project.name, 40)}-{_digest(snakefile)}"


def kind(workflow: str, job: Job) -> str:
    rules = "+".join(sorted({member.rule.name for member in members(job)}))
    name = f"{workflow}:{rules}"
    if len(name.encode()) <= _LONGEST_NAME:
        return name
    digest = _digest(name)
    return _cut(name, _LONGEST_NAME - len(digest)) + digest


def labels(text: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise WorkflowError(f"--plimsoll-requires is {text!r}: expected KEY=VALUE,KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in pairs}


def members(job: Job) -> list[Job]:
    return list(job.jobs) if job.is_group() else [job]


def input_bytes(job: Job) -> int | None:
    total = 0
    for path in set(job.input):
        # One that stays in its storage has no local copy.
        with contextlib.suppress(OSError):
            total += os.path.getsize(path)
    return total or None


def memory(job: Job, default: Any) -> int:
    """The bytes that its rules declare, or 0. A `mem_mb` that is this `default` does not count."""

    def declared(member: Job) -> int:
        is_own = member.rule.resources.get("mem_mb") != default
        return _number(member, "mem_mb") if is_own else 0

    layers = job.toposorted if job.is_group() else [[job]]
    at_once = max(sum(map(declared, layer)) for layer in layers)
    # Under `--cores` or `--resources`, Snakemake runs only a part of a layer at a time.
    return min(at_once, _number(job, "mem_mb") or at_once) * _MEGABYTE


def gpus(job: Job) -> int:
    return max(_number(job, name) for name in _GPU_NAMES)


def timeout(job: Job) -> int | None:
    # A group's is the sum of those that its rules give, which is too short if one gives none.
    if all(_number(member, "runtime") for member in members(job)):
        return 60 * _number(job, "runtime")
    return None


def priority(job: Job) -> int:
    return int(max(-_MOST_PRIORITY, min(job.priority, _MOST_PRIORITY)))


def _number(job: Job, resource: str) -> int:
    value = job.resources.get(resource) or 0
    if value == _NOT_KNOWN_YET:
        return 0
    if not str(value).isdecimal():
        raise WorkflowError(f"{job.name}: the resource {resource} is {value!r}, not a whole number")
    return int(value)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:6]


def _cut(text: str, most_bytes: int) -> str:
    return text.encode(errors="ignore")[:most_bytes].decode(errors="ignore")
