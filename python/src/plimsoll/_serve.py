"""Making a function a worker, for warm jobs and warm services."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import inspect
import json
import os
import stat
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._errors import BadInputError, Error
from ._worker import Conversation

_FAILED, _BAD_INPUT, _REFUSED = 1, 2, 65


def serve(function: Callable[..., Any]) -> None:
    """Answers each job with `function(**inputs)`, until the node needs this worker no more.

    The inputs are the JSON object in the job's stdin, and the result is its stdout: bytes as they
    are, and anything else as JSON. A job with files is run in its own folder. An exception fails
    the job with exit code 1, a `BadInputError` with 65, and inputs that do not suit the function
    with 2.
    """
    if not callable(function):
        raise TypeError(f"serve takes a function, not {type(function).__name__}")
    if not (_is_pipe(3) and _is_pipe(4)):
        advice = "run it with `plimsoll run --warm`, or as a service with `warm = true`"
        raise Error(f"this program is a worker, which a node must start: {advice}")
    signature = None
    with contextlib.suppress(ValueError):
        signature = inspect.signature(function)
    conversation, home = Conversation(), os.getcwd()
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        for request in conversation:
            try:
                inputs = _inputs(request)
                if signature:
                    signature.bind(**inputs)
            except (ValueError, TypeError) as error:
                print(f"bad inputs: {error}", flush=True)
                conversation.reply(request, b"", _BAD_INPUT)
                continue
            os.chdir(request.get("dir", home))
            try:
                result = function(**inputs)
                if inspect.isawaitable(result):
                    result = loop.run_until_complete(result)
                stdout, exit_code = _stdout(result), 0
            except BadInputError as error:
                print(" ".join(str(error).split()), flush=True)
                stdout, exit_code = b"", _REFUSED
            except Exception:
                traceback.print_exc()
                stdout, exit_code = b"", _FAILED
            os.chdir(home)
            conversation.reply(request, stdout, exit_code)


def _is_pipe(descriptor: int) -> bool:
    try:
        return stat.S_ISFIFO(os.fstat(descriptor).st_mode)
    except OSError:
        return False


def _inputs(request: dict[str, Any]) -> dict[str, Any]:
    stdin = request["stdin"]
    if stdin is None:
        stdin = Path(request["stdin_file"]).read_bytes()
    try:
        inputs = json.loads(stdin or "{}")
    except (ValueError, TypeError):
        inputs = None
    if not isinstance(inputs, dict):
        raise TypeError("stdin must be a JSON object, with a key for each argument")
    return {name: _decoded(value) for name, value in inputs.items()}


def _decoded(value: Any) -> Any:
    """A service's `binary` input becomes bytes."""
    is_binary = isinstance(value, dict) and value.keys() == {"base64"}
    return base64.b64decode(value["base64"]) if is_binary else value


def _stdout(result: Any) -> bytes:
    if isinstance(result, bytes):
        return result
    return json.dumps(result, allow_nan=False, default=_as_list).encode()


def _as_list(value: Any) -> Any:
    """For NumPy's arrays and numbers, and the like."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a result of type {type(value).__name__} cannot be written as JSON")
    return value.tolist()
