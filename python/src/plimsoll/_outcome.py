"""Reading what a worker replied."""

from __future__ import annotations

import functools
import io
import linecache
import pickle
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ._errors import JobError
from ._packing import sent_classes
from ._replies import Json, job_info
from ._worker import Unpickler

if TYPE_CHECKING:
    from ._worker import Failure

_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .+\n(?!    )', re.MULTILINE)


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that was raised on a node."""

    __module__ = "plimsoll"


class Outcome(NamedTuple):
    values: list[Any]
    """Up to the first call that raised."""
    error: BaseException | None
    calls: int
    """How many ran, which may be fewer than were sent."""
    seconds: float
    size: int


def read(data: bytes, job: Json) -> Outcome:
    try:
        values, failure, calls, seconds, are_frozen = _load(data)
        if are_frozen:
            # Later values know their classes only by id, which lasts while the class does.
            kept: list[type] = []
            values = [_load(it[0], kept) if type(it) is tuple else it for it in values]
    except Exception as cause:
        problem = f"the result of job {job['id']} cannot be unpickled here: {cause!r}"
        raise pickle.UnpicklingError(problem) from cause
    return Outcome(values, failure and _exception(failure, job), calls, seconds, len(data))


def _exception(failure: Failure, job: Json) -> BaseException:
    _, text, data, is_in_parts = failure
    text = _FRAME_WITHOUT_SOURCE.sub(_with_source, text)
    if data is None:
        return JobError(job_info(job), text)
    try:
        if is_in_parts:
            cls, args, attributes = _load(data)
            error = cast(BaseException, cls.__new__(cls))
            error.args = args
            vars(error).update(attributes)
        else:
            error = cast(BaseException, _load(data))
    except Exception as cause:
        return JobError(job_info(job), f"{text}This exception cannot be unpickled here: {cause!r}")
    error.__cause__ = RemoteTraceback(f"in job {job['id']} on {job['node']}:\n{text.rstrip()}")
    return error


def _with_source(frame: re.Match[str]) -> str:
    """A node has neither the caller's script nor its notebook."""
    line = linecache.getline(frame[1], int(frame[2])).strip()
    return f"{frame[0]}    {line}\n" if line else frame[0]


def _load(data: bytes, kept: list[type] | None = None) -> Any:
    if b"_class_setstate" not in data:
        return pickle.loads(data)
    return Unpickler(io.BytesIO(data), functools.partial(_fill_if_new, kept)).load()


def _fill_if_new(
    kept: list[type] | None, fill: Callable[..., object], cls: type, state: Any
) -> None:
    """cloudpickle would give the caller's own class the worker's methods, with frozen globals."""
    if kept is not None:
        kept.append(cls)
    if cls not in sent_classes:
        fill(cls, state)
