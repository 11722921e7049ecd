"""What an Executor's jobs have in common: the interpreter, the code, and the job's fields."""

from __future__ import annotations

import io
import os
import re
import shlex
import site
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import cloudpickle
import nats

from . import _worker
from ._archive import archive
from ._replies import JobInfo, Json
from ._settings import StrPath
from ._store import Store, content_name, is_executable

# In a bundle: this package and what it imports, the requirements, and their environment.
_OURS = ".plimsoll"
_VENV = ".plimsoll-venv"

_NAMES_A_FILE = re.compile(
    rb"^(-r|-c|--requirement|--constraint)\b[ =]*[^/:\s][^:\r\n]*(?=\r?$)", re.MULTILINE
)

_SETUP = """\
for python in {candidates} ""; do
    "$python" -c 'import sys; v = sys.version_info
sys.exit("%s-%d.%d" % (sys.implementation.name, v[0], v[1]) != "{version}")' 2>/dev/null && break
done
if [ -z "$python" ]; then
    echo "The caller runs {version}, and here none of these is that:" {candidates} >&2
    echo "Install that version, or name it with Executor(python=...)." >&2
    exit 1
fi
set -e
"$python" -I -m venv {venv}
. {venv}/bin/activate
python -I -m pip install --quiet --disable-pip-version-check --no-input -r {requirements}
"""


class Environment:
    def __init__(
        self, fields: Json, requirements: Sequence[str] | StrPath | None, python: StrPath | None
    ) -> None:
        self.fields = fields = dict(fields)
        self._shared: list[tuple[IO[bytes], str, bool]] = []
        folder, setup = fields.pop("bundle", None), fields.pop("setup", None)
        interpreter = os.fspath(python or sys.executable)
        is_bundled = folder is not None or requirements is not None or setup is not None
        # Another interpreter may lack cloudpickle.
        is_bundled |= python is not None
        place = self._working_folder()

        if is_bundled:
            extras = _our_code()
            if requirements is not None:
                listed = _place_requirements(requirements, folder, extras)
                setup = _build_environment(listed, python, setup)
                interpreter = f"{_VENV}/bin/python"
            fields["bundle"] = {"object": self._share(archive(folder, extras))}
            fields["bundle"] |= {"setup": setup} if setup else {}
            script = f"{_OURS}/plimsoll/_worker.py"
            paths = [_OURS, *(_own_paths() if folder is None else _paths_within(folder))]
        else:
            script, paths = os.path.abspath(_worker.__file__), _own_paths()
        fields["command"] = [interpreter, script, _worker.python_version(), place, *paths]
        fields["warm"] = True
        if "inputs" in fields:
            fields["inputs"] = {name: self._input(it) for name, it in fields["inputs"].items()}
        self._needed = [interpreter] if is_bundled else [interpreter, script]
        self._is_built = requirements is not None

    def advice(self, job: JobInfo) -> str:
        """For a job that failed, unless the worker or the setup has given its own."""
        if job.reason != "cannot_start" or self._is_built or "Executor" in job.stderr:
            return ""
        return (
            f"Nodes need {' and '.join(self._needed)}. Where they lack that, give "
            "Executor(requirements=[...]), which builds an environment there, or name their own "
            "interpreter with Executor(python=...)"
        )

    async def renew(self, store: Store) -> None:
        """Has the bundle and the inputs in the store for at least another hour."""
        for file, name, executable in self._shared:
            await store.share(file, name, executable)

    def close(self) -> None:
        for file, _, _ in self._shared:
            file.close()

    def _working_folder(self) -> str:
        has_files = any(self.fields.get(name) for name in ("inputs", "outputs", "checkpoint"))
        if "cwd" not in self.fields:
            return _worker.JOB_FOLDER if has_files else _worker.OWN_FOLDER
        if has_files:
            raise ValueError("`cwd` cannot go with `inputs` or `outputs`, or a `checkpoint`")
        # The worker goes there by itself, since a job with a `cwd` could not bring large arguments.
        self.fields.setdefault("exclusive", True)
        return os.path.abspath(str(self.fields.pop("cwd")))

    def _input(self, source: Any) -> str:
        if isinstance(source, str):
            return source
        if isinstance(source, bytes):
            return self._share(io.BytesIO(source))
        return self._share(Path(source).open("rb"), is_executable(source))

    def _share(self, file: IO[bytes], executable: bool = False) -> str:
        # A node takes an object under its bare content name as bytes alone, and never runs it.
        name = content_name(file) + ("x" if executable else "")
        self._shared.append((file, name, executable))
        return name


def _our_code() -> dict[str, Path | bytes]:
    """Nodes need not have this package, and must have the caller's version of cloudpickle."""
    folders = [Path(file).parent for file in (__file__, cloudpickle.__file__, nats.__file__)]
    return {f"{_OURS}/{folder.name}": folder for folder in folders}


def _own_paths() -> list[str]:
    """Where the caller finds modules, other than in its interpreter's own folders."""
    standard = Path(os.__file__).parent
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    paths = dict.fromkeys(os.path.abspath(path) for path in sys.path)
    return [
        path
        for path in paths
        if path not in installed and not Path(path).is_relative_to(standard)
        if os.path.exists(path)
    ]


def _paths_within(folder: StrPath) -> list[str]:
    """The bundle's top, after those of its folders in which the caller finds modules."""
    root = Path(folder).resolve()
    paths = [Path(path).resolve() for path in _own_paths()]
    inside = [str(path.relative_to(root)) for path in paths if path.is_relative_to(root)]
    return list(dict.fromkeys([*inside, "."]))


def _place_requirements(
    requirements: Sequence[str] | StrPath, folder: StrPath | None, extras: dict[str, Path | bytes]
) -> str:
    """The path of the requirements file in the bundle."""
    if isinstance(requirements, str | os.PathLike):
        path = Path(requirements).resolve()
        if not path.is_file():
            advice = f"for a package, write [{os.fspath(requirements)!r}]"
            raise ValueError(f"there is no requirements file {requirements}: {advice}")
        # In its own place, it can name the files beside it.
        if folder is not None and path.is_relative_to(Path(folder).resolve()):
            return str(path.relative_to(Path(folder).resolve()))
        text = path.read_bytes()
        if line := _NAMES_A_FILE.search(text):
            raise ValueError(
                f"{requirements} names another file, in {line[0].decode(errors='replace')!r}: "
                "put both in the folder that you give as `bundle`"
            )
    else:
        text = "".join(f"{requirement}\n" for requirement in requirements).encode()
    extras[f"{_OURS}/requirements.txt"] = text
    return f"{_OURS}/requirements.txt"


def _build_environment(listed: str, python: StrPath | None, then: str | list[str] | None) -> str:
    versioned = "python{}.{}".format(*sys.version_info)
    usual = [versioned, "python3", os.path.realpath(sys.executable)]
    script = _SETUP.format(
        candidates=shlex.join([os.fspath(python)] if python else usual),
        version=_worker.python_version(),
        venv=_VENV,
        requirements=shlex.quote(listed),
    )
    return script + (then if isinstance(then, str) else shlex.join(then or []))
