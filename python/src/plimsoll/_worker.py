"""The worker that runs an Executor's calls on a node, and the format of what it reads and writes.

    python _worker.py VERSION FOLDER [PATH ...]

It is run as a file and imports nothing of its package, so that it starts quickly and stays small.

A job's stdin is a pickled `Request` in base64. Its stdout, or its file in `RESULTS`, is a pickled
`Reply`.
"""

from __future__ import annotations

import binascii
import faulthandler
import functools
import importlib
import io
import json
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any

    # A pickle or its file's name; the files of its buffers; the pickles of its large parts.
    Packed = tuple[bytes | str, list[str], list["Packed"]]
    # The Executor; the function's digest, and itself; `(rows, keywords)`; the seconds after which
    # no further row is begun; the size from which the reply goes in a file, if it may.
    Request = tuple[str, bytes, Packed, Packed, float, int | None]
    # The row's index, the traceback, the exception as a pickle if that can be, and whether that
    # pickle has only the exception's parts.
    Failure = tuple[int, str, bytes | None, bool]
    # The values up to the first failure, that failure, the rows that ran, and their seconds.
    Reply = tuple[list[Any], Failure | None, int, float]

ARGUMENTS = ".plimsoll-in"
RESULTS = ".plimsoll-out"
# In place of a FOLDER to work in: the worker's own, or each job's.
OWN_FOLDER, JOB_FOLDER = "-", "+"
# Values that plain pickle carries as well as cloudpickle does, and sooner.
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
PROTOCOL = 5

_REQUESTS, _REPLIES = 3, 4
# A longer stdout goes as a file, since a reply's line is limited.
_LONGEST_INLINE = 1 << 20
_FUNCTIONS, _FUNCTION_BYTES = 64, 128 << 20
_EXECUTORS = 1024
_HANDOVER = "PLIMSOLL_HANDED_OVER"


def python_version() -> str:
    """Pickled code runs only where this is the same."""
    return f"{sys.implementation.name}-{sys.version_info[0]}.{sys.version_info[1]}"


class Conversation:
    """The worker's side of descriptors 3 and 4."""

    def __init__(self) -> None:
        self._requests = os.fdopen(_REQUESTS, "rb")
        self._replies = os.fdopen(_REPLIES, "wb")
        self._spill = os.path.join(os.environ.get("TMPDIR", os.getcwd()), "plimsoll-stdout")
        self._has_spilled = False
        for descriptor in (_REQUESTS, _REPLIES):
            os.set_inheritable(descriptor, False)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if handed_over := os.environ.pop(_HANDOVER, None):
            with os.fdopen(int(handed_over)) as file:
                request = json.load(file)
            yield request
        else:
            self._say(b'{"ready":true}\n')
        for line in self._requests:
            if self._has_spilled:
                self._has_spilled = False
                os.remove(self._spill)
            yield json.loads(line.decode())

    def reply(self, request: dict[str, Any], stdout: bytes, exit_code: int) -> None:
        if len(stdout) > _LONGEST_INLINE:
            with open(self._spill, "wb") as file:
                file.write(stdout)
            self._has_spilled = True
            output = b'"stdout_file":%b' % json.dumps(self._spill).encode()
        else:
            output = b'"stdout":{"base64":"%b"}' % binascii.b2a_base64(stdout, newline=False)
        self._say(b'{"id":"%b","exit_code":%d,%b}\n' % (request["id"].encode(), exit_code, output))

    def restart(self, request: dict[str, Any], command: list[str], env: dict[str, str]) -> None:
        """Becomes a new interpreter, which answers this request."""
        import tempfile

        handover, path = tempfile.mkstemp()
        os.remove(path)
        with os.fdopen(handover, "w", closefd=False) as file:
            json.dump(request, file)
        os.lseek(handover, 0, os.SEEK_SET)
        for descriptor in (_REQUESTS, _REPLIES, handover):
            os.set_inheritable(descriptor, True)
        os.execve(command[0], command, {**env, _HANDOVER: str(handover)})

    def _say(self, line: bytes) -> None:
        self._replies.write(line)
        self._replies.flush()


class Unpickler(pickle.Unpickler):
    """Lets the caller decide what happens when cloudpickle fills in a class that came by value."""

    def __init__(
        self, file: IO[bytes], fill_class: Callable[..., object], buffers: Any = None
    ) -> None:
        super().__init__(file, buffers=buffers)
        self._fill_class = fill_class
        self.parts: list[Any] = []

    def find_class(self, module: str, name: str) -> Any:
        found, fill_class = super().find_class(module, name), self._fill_class
        if name == "_class_setstate" and module.startswith("cloudpickle"):
            return lambda cls, state: fill_class(found, cls, state)
        return found

    def persistent_load(self, index: int) -> Any:
        return self.parts[index]


class _Unpacking:
    """Loads one value from a request and its files."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.size = 0
        self.classes: list[tuple[Callable[..., object], type, Any]] = []

    def load(self, packed: Packed) -> Any:
        source, buffers, parts = packed
        with self._open(source) as file:
            unpickler = Unpickler(file, self._fill_class, map(self._buffer, buffers))
            unpickler.parts = [self.load(part) for part in parts]
            value = unpickler.load()
            self.size += file.tell()
        return value

    def _open(self, source: bytes | str) -> io.BytesIO | io.BufferedReader:
        if isinstance(source, bytes):
            return io.BytesIO(source)
        return open(os.path.join(self._folder, ARGUMENTS, source), "rb")

    def _buffer(self, name: str) -> bytearray:
        with self._open(name) as file:
            buffer = bytearray(os.fstat(file.fileno()).st_size)
            self.size += file.readinto(buffer)
        return buffer

    def _fill_class(self, fill: Callable[..., object], cls: type, state: Any) -> None:
        self.classes.append((fill, cls, state))
        fill(cls, state)


class _Functions:
    """The functions that were used lately, so that each is unpickled once."""

    def __init__(self) -> None:
        self._known: dict[object, tuple[Callable[..., Any], _Unpacking]] = {}
        self._last: object = None

    def get(self, key: object, packed: Packed, folder: str) -> Callable[..., Any]:
        known = self._known
        if key != self._last:
            self._last = None
            if key in known:
                known[key] = known.pop(key)
                # Versions of a function share their classes, which the last one has changed.
                for fill, cls, state in known[key][1].classes:
                    fill(cls, state)
            else:
                while len(known) >= _FUNCTIONS or self._size() > _FUNCTION_BYTES:
                    del known[next(iter(known))]
                unpacking = _Unpacking(folder)
                known[key] = unpacking.load(packed), unpacking
            self._last = key
        return known[key][0]

    def _size(self) -> int:
        return sum(unpacking.size for _, unpacking in self._known.values())


class _Sources:
    """Tells whether a module has changed on disk since this worker imported it."""

    def __init__(self) -> None:
        self._times: dict[str, float | None] = {}
        self._modules = 0

    def note(self, imported_after: float) -> None:
        if len(sys.modules) != self._modules:
            self._modules = len(sys.modules)
            for module in list(sys.modules.values()):
                # Not `getattr`, which would wake a lazy module.
                is_module = issubclass(type(module), type(sys))
                path = is_module and object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(path, str) and path not in self._times:
                    changed = self._changed(path)
                    # It may have changed between its import and now.
                    is_unsure = changed is not None and imported_after <= changed <= time.time()
                    self._times[path] = -1 if is_unsure else changed

    def are_stale(self) -> bool:
        return any(self._changed(path) != then for path, then in self._times.items())

    @staticmethod
    def _changed(path: str) -> float | None:
        try:
            return os.stat(path).st_ctime
        except OSError:
            return None


def _call(request: Request, folder: str, functions: _Functions) -> Reply:
    executor, digest, function, arguments, budget, _ = request
    values: list[Any] = []
    failure = None
    try:
        call = functions.get((executor, digest), function, folder)
        if isinstance(arguments[0], bytes) and not (arguments[1] or arguments[2]):
            rows, keywords = pickle.loads(arguments[0])
        else:
            rows, keywords = _Unpacking(folder).load(arguments)
    except Exception as error:
        return values, _failure(0, error), sys.maxsize, 0.0
    if keywords:
        call = functools.partial(call, **keywords)
    clock = time.perf_counter
    start = clock()
    end = start + budget
    for row in rows:
        try:
            values.append(call(*row))
        except BaseException as error:
            failure = failure or _failure(len(values), error)
            values.append(None)
        if clock() > end:
            break
    return values[: failure[0]] if failure else values, failure, len(values), clock() - start


def _failure(index: int, error: BaseException) -> Failure:
    import traceback

    import cloudpickle

    if isinstance(error, ModuleNotFoundError) and len(error.args) == 1:
        error.msg = (
            f"{error.msg} on the node {os.environ.get('PLIMSOLL_NODE')}: name a package in "
            "Executor(requirements=[...]), or send your own code with Executor(bundle=FOLDER)"
        )
        error.args = (error.msg,)
    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    if isinstance(error, SystemExit):
        # As itself it would end the caller, without a word.
        return index, f"{text}The function called sys.exit({error.code!r})", None, False
    # Many exceptions cannot be made again from their `args`, but can from their parts.
    for is_in_parts, form in enumerate([error, (type(error), error.args, vars(error))]):
        try:
            data = cloudpickle.dumps(form, PROTOCOL)
            copy = Unpickler(io.BytesIO(data), lambda *_: None).load()
            if is_in_parts or (type(copy) is type(error) and str(copy) == str(error)):
                return index, text, data, bool(is_in_parts)
        except Exception:
            continue
    return index, f"{text}This exception cannot be pickled", None, False


def _dump(reply: Reply, file: IO[bytes]) -> Reply:
    """Writes the reply, up to the first value that cannot be pickled."""
    import cloudpickle

    values, _, count, seconds = reply
    try:
        dump = pickle.dump if ATOMS.issuperset(map(type, values)) else cloudpickle.dump
        dump(reply, file, PROTOCOL)
        return reply
    except Exception as error:
        index, cause = 0, error
    for position, value in enumerate(values):
        try:
            cloudpickle.dumps(value, PROTOCOL)
        except Exception as error:
            index, cause = position, error
            break
    unfit = pickle.PicklingError(f"the function's result cannot be pickled: {cause}")
    reply = values[:index], _failure(index, unfit), count, seconds
    file.seek(0)
    file.truncate()
    cloudpickle.dump(reply, file, PROTOCOL)
    return reply


def _answer(request: Request, folder: str, functions: _Functions) -> tuple[bytes, int]:
    """The job's stdout and its exit code."""
    reply, longest = _call(request, folder, functions), request[-1]
    if longest is None:
        buffer = io.BytesIO()
        exit_code = 1 if _dump(reply, buffer)[1] else 0
        return buffer.getvalue(), exit_code
    os.makedirs(os.path.join(folder, RESULTS), exist_ok=True)
    with open(os.path.join(folder, RESULTS, "reply"), "w+b") as file:
        exit_code = 1 if _dump(reply, file)[1] else 0
        if file.tell() > longest:
            return b"", exit_code
        os.remove(file.name)
        file.seek(0)
        return file.read(), exit_code


def _main(version: str, folder: str, *paths: str) -> None:
    started, home, env = time.time(), os.getcwd(), dict(os.environ)
    command = [sys.executable, os.path.abspath(__file__), *sys.argv[1:]]
    if version != python_version():
        sys.exit(
            f"{sys.executable} is {python_version()}, and the caller's Python is {version}. "
            "Functions run only on the caller's version: name one with Executor(python=...)"
        )
    # The first entry is this file's folder.
    sys.path[:1] = [os.path.abspath(path) for path in paths]
    importlib.import_module("cloudpickle")
    faulthandler.enable()
    usual_folder = home if folder in (OWN_FOLDER, JOB_FOLDER) else folder
    if not os.path.isdir(usual_folder):
        sys.exit(f"this node has no folder {folder}, which is the Executor's `cwd`")

    conversation, functions, sources = Conversation(), _Functions(), _Sources()
    sources.note(started)
    executors: set[str] = set()
    for job in conversation:
        request: Request = pickle.loads(binascii.a2b_base64(job["stdin"]))
        if request[0] not in executors:
            # A worker outlives the script, and its user may have edited a module since.
            if executors and (sources.are_stale() or sys.stdout.closed or sys.stderr.closed):
                os.chdir(home)
                conversation.restart(job, command, env)
            if len(executors) >= _EXECUTORS:
                executors.clear()
            executors.add(request[0])
            importlib.invalidate_caches()
            os.chdir(usual_folder)
        if folder == JOB_FOLDER:
            os.chdir(job["dir"])
        # A file's time comes from a coarser clock.
        started = time.time() - 0.02
        conversation.reply(job, *_answer(request, job.get("dir", ""), functions))
        sources.note(started)


if __name__ == "__main__":
    _main(*sys.argv[1:])
