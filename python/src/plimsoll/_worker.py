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
    # The Executor, and how often it has been idle; the function's digest, and itself;
    # `(rows, keywords)`; the seconds after which no further row is begun; the size from which the
    # reply goes in a file, if it may.
    Request = tuple[str, int, bytes, Packed, Packed, float, int | None]
    # The row's index, the traceback, the exception as a pickle if that can be, and whether that
    # pickle has only the exception's parts.
    Failure = tuple[int, str, bytes | None, bool]
    # The values up to the first failure, that failure, the rows that ran, their seconds, and
    # whether each value that is no atom is a pickle of its own, in a tuple.
    Reply = tuple[list[Any], Failure | None, int, float, bool]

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
_EXECUTORS, _FOLDERS = 1024, 8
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
        self._own: list[str] = []
        self._standard = os.path.dirname(os.__file__)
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
                    if not path.startswith(self._standard) and "-packages" not in path:
                        self._own.append(path)

    def are_stale(self, only_own: bool) -> bool:
        """The user's own modules are few enough to look at often."""
        paths = self._own if only_own else self._times
        return any(self._changed(path) != self._times[path] for path in paths)

    @staticmethod
    def _changed(path: str) -> float | None:
        try:
            return os.stat(path).st_ctime
        except OSError:
            return None


def _freezer() -> Callable[[Any], tuple[bytes]]:
    """Pickles each result of a chunk at once, since the next call may change the same object."""
    import cloudpickle

    classes: dict[int, tuple[type, Any]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc, unused-ignore]
        def reducer_override(self, value: Any) -> Any:
            if id(value) in classes:
                return classes[id(value)][1]
            reduced = super().reducer_override(value)
            if isinstance(value, type) and reduced is not NotImplemented:
                # After the first time, its name and its id do without its methods.
                classes[id(value)] = value, reduced[:2]
            return reduced

    file = io.BytesIO()
    pickler = Pickler(file, PROTOCOL)

    def freeze(value: Any) -> tuple[bytes]:
        file.seek(0)
        file.truncate()
        pickler.clear_memo()
        try:
            pickler.dump(value)
        except Exception as cause:
            raise _unfit(cause) from None
        return (file.getvalue(),)

    return freeze


def _unfit(cause: Exception) -> Exception:
    return pickle.PicklingError(f"the function's result cannot be pickled: {cause}")


def _call(request: Request, folder: str, functions: _Functions) -> Reply:
    executor, _, digest, function, arguments, budget, _ = request
    values: list[Any] = []
    failure = None
    try:
        call = functions.get((executor, digest), function, folder)
        if isinstance(arguments[0], bytes) and not (arguments[1] or arguments[2]):
            rows, keywords = pickle.loads(arguments[0])
        else:
            rows, keywords = _Unpacking(folder).load(arguments)
    except Exception as error:
        return values, _failure(0, error), sys.maxsize, 0.0, False
    if keywords:
        call = functools.partial(call, **keywords)
    clock = time.perf_counter
    start = clock()
    end = start + budget
    freeze = _freezer() if len(rows) > 1 else None
    for row in rows:
        try:
            value = call(*row)
            values.append(freeze(value) if freeze and type(value) not in ATOMS else value)
        except BaseException as error:
            failure = failure or _failure(len(values), error)
            values.append(None)
        if clock() > end:
            break
    count, seconds = len(values), clock() - start
    return values[: failure[0]] if failure else values, failure, count, seconds, bool(freeze)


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
    """Writes the reply, or else that its one value cannot be pickled."""
    import cloudpickle

    values, _, count, seconds, are_frozen = reply
    try:
        is_plain = are_frozen or ATOMS.issuperset(map(type, values))
        (pickle.dump if is_plain else cloudpickle.dump)(reply, file, PROTOCOL)
        return reply
    except Exception as cause:
        reply = [], _failure(0, _unfit(cause)), count, seconds, False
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


def _enter_own_folder(home: str, executor: str) -> None:
    """Each Executor has one, so that no script finds the files of an earlier one."""
    folder = os.path.join(home, f".executor-{executor}")
    if not os.path.isdir(folder):
        import shutil

        others = [entry for entry in os.scandir(home) if entry.name.startswith(".executor-")]
        for old in sorted(others, key=lambda entry: -entry.stat().st_mtime)[_FOLDERS - 1 :]:
            shutil.rmtree(old, ignore_errors=True)
        os.mkdir(folder)
        if bundle := os.environ.get("PLIMSOLL_BUNDLE"):
            _mirror(bundle, folder)
    os.chdir(folder)


def _mirror(source: str, folder: str) -> None:
    """Only files become links, since `os.walk` and `rglob` do not enter a link to a folder."""
    for entry in os.scandir(source):
        if not entry.name.startswith(".plimsoll"):
            path = os.path.join(folder, entry.name)
            if entry.is_dir(follow_symlinks=False) and not os.path.exists(
                f"{entry.path}/pyvenv.cfg"
            ):
                os.mkdir(path)
                _mirror(entry.path, path)
            else:
                os.symlink(entry.path, path)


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
    if sys.prefix != sys.base_prefix:
        # As if the environment were active, for the programs that a function starts.
        programs = os.path.dirname(sys.executable)
        os.environ.update(VIRTUAL_ENV=sys.prefix, PATH=f"{programs}:{env.get('PATH', os.defpath)}")
    if folder not in (OWN_FOLDER, JOB_FOLDER) and not os.path.isdir(folder):
        sys.exit(f"this node has no folder {folder}, which is the Executor's `cwd`")

    conversation, functions, sources = Conversation(), _Functions(), _Sources()
    sources.note(started)
    executors: dict[str, int] = {}
    for job in conversation:
        request: Request = pickle.loads(binascii.a2b_base64(job["stdin"]))
        executor, pauses = request[:2]
        if executors.get(executor) != pauses:
            # A worker outlives the script, and its user may have edited a module since, or while
            # the Executor was idle.
            is_mute = sys.stdout.closed or sys.stderr.closed
            if executors and (is_mute or sources.are_stale(only_own=executor in executors)):
                os.chdir(home)
                conversation.restart(job, command, env)
            if len(executors) >= _EXECUTORS:
                executors.clear()
            if executor not in executors:
                importlib.invalidate_caches()
            executors[executor] = pauses
        if folder == OWN_FOLDER:
            _enter_own_folder(home, executor)
        else:
            os.chdir(job["dir"] if folder == JOB_FOLDER else folder)
        # A file's time comes from a coarser clock.
        started = time.time() - 0.02
        conversation.reply(job, *_answer(request, job.get("dir", ""), functions))
        sources.note(started)


if __name__ == "__main__":
    _main(*sys.argv[1:])
